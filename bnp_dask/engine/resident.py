"""Shards held in one process's memory between rounds, and the running of a round's steps on them."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bnp_dask.engine.parking import Parked, Parking
from bnp_dask.engine.shards import SMALL_SAMPLE, Shard, Site
from bnp_dask.engine.summary import Spans, add_spans
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged

Step = Callable[..., Any]


class Resident:
    """One shard. `state` goes into checkpoints; what `derive` caches can be made again from the store."""

    def __init__(
        self, shard: Shard, site: Site, stores: Callable[[str], Ragged], workspace: str, parking: Parking
    ) -> None:
        self.shard = shard
        self.site = site
        self.workspace = workspace
        self._stores = stores
        self._state: dict[str, np.ndarray] | None = {}
        self._parking = parking
        self._parked: dict[Hashable, tuple[int, Parked]] = {}
        self._parked_state: Parked | None = None
        self._derived: dict[Hashable, tuple[int, Any]] = {}
        self._lock = threading.RLock()

    @property
    def state(self) -> dict[str, np.ndarray]:
        if self._state is None:
            assert self._parked_state
            self._state = self._parking.fetch(self._parked_state)
        return self._state

    @state.setter
    def state(self, state: dict[str, np.ndarray]) -> None:
        self._state = state

    def read(self, columns: Sequence[str] | None = None, ids: bool = False, traits: Sequence[str] = ()) -> Block:
        """Subjects are known by their positions alone, but for an error that must name one."""
        site, subjects = self.site, self.shard.subjects(self.site)
        if not site.parts:
            return self._stores(site.store).read(subjects, columns, ids, traits)
        positions, blocks = np.r_[subjects], []
        for store, start, stop in site.parts:
            if len(mine := positions[(positions >= 0) & (positions < stop - start)]):
                blocks.append(self._stores(store).read(start + mine, columns, ids, traits))
            positions = positions - (stop - start)
        return Block.join(blocks)

    def error(self, position: int, problem: str, public: str) -> InputError:
        """`Block.error`, for which alone the ids are read."""
        return self.read((), ids=True).error(position, problem, public)

    def derive[T](self, key: Hashable, make: Callable[[], T], version: int = 0) -> T:
        """Another `version` takes the place of the one held."""
        with self._lock:
            if key not in self._derived or self._derived[key][0] != version:
                self._derived.pop(key, None)
                held, parked = self._parked.get(key, (None, None))
                self._derived[key] = version, self._parking.fetch(parked) if parked and held == version else make()
            return self._derived[key][1]

    def forget(self) -> None:
        self._derived.clear()
        self._parked.clear()
        self._state = {}

    def park(self) -> None:
        """Free its memory. What was derived never changes, and so is written once."""
        for key, (version, value) in self._derived.items():
            held, parked = self._parked.get(key, (None, None))
            if held != version:
                self._parked[key] = version, self._parking.park(value, parked)
        self._derived.clear()
        if self._state:
            self._parked_state, self._state = self._parking.park(self._state, self._parked_state), None


@dataclass(frozen=True)
class RoundRequest:
    """Call `step(resident, *job)` for each job on each shard."""

    step: Step
    jobs: Sequence[tuple]
    shards: Sequence[Shard]
    held: float = 1.0
    """The share of the subjects that may stay in memory after it."""


@dataclass
class PartialSums:
    """Partial sums by job and site, and the seconds that each site's steps took."""

    sums: dict[tuple[int, str], Spans] = field(default_factory=lambda: defaultdict(dict))
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def combine(parts: Sequence[PartialSums], shards: Sequence[Shard]) -> PartialSums:
    whole = PartialSums()
    for part in parts:
        for key, spans in part.sums.items():
            whole.sums[key].update(spans)
        for site, seconds in part.seconds.items():
            whole.seconds[site] += seconds
    counts = {shard.site: shard.count for shard in shards}
    sums = {(job, site): add_spans(spans, 0, counts[site]) for (job, site), spans in whole.sums.items()}
    return PartialSums(sums, dict(whole.seconds))


class ResidentShards:
    """All of one fit's shards in this process."""

    def __init__(self, sites: dict[str, Site], workspace: str, threads: int) -> None:
        self._sites = sites
        self._workspace = workspace
        self._stores, self._parking = cache(Ragged), Parking()
        self._residents: dict[Shard, Resident] = {}
        self._pool: ThreadPoolExecutor | None = None
        self.use_threads(threads)
        # A threaded matrix product adds in an order that depends on the machine's load.
        self._limits = threadpool_limits(1, user_api="blas")

    def use_threads(self, threads: int) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    def _resident(self, shard: Shard) -> Resident:
        if shard not in self._residents:
            self._residents[shard] = Resident(
                shard, self._sites[shard.site], self._stores, self._workspace, self._parking
            )
        return self._residents[shard]

    def _overflow(self, request: RoundRequest) -> set[Shard]:
        """Evenly spread. A small sample takes many rounds and little room, so it stays."""
        found, credit = set(), 0.0
        for shard in request.shards if request.held < 1 else ():
            if shard.size > min(SMALL_SAMPLE, self._sites[shard.site].n_subjects - 1):
                credit += request.held * shard.n_subjects
                found |= {shard} if credit < shard.n_subjects else set()
                credit -= shard.n_subjects * (shard not in found)
        return found

    def run(self, request: RoundRequest) -> PartialSums:
        def call(unit: tuple[Sequence[int], Resident]) -> tuple[list[Any], float]:
            (jobs, resident), start = unit, time.perf_counter()
            summaries = [request.step(resident, *request.jobs[job]) for job in jobs]
            if resident.shard in overflow:
                resident.park()
            return summaries, time.perf_counter() - start

        overflow, every = self._overflow(request), range(len(request.jobs))
        residents = [self._resident(shard) for shard in request.shards]
        units: list[tuple[Sequence[int], Resident]] = [(every, one) for one in residents if one.shard in overflow]
        units += [([job], one) for job in every for one in residents if one.shard not in overflow]
        results = self._pool.map(call, units) if self._pool and len(units) > 1 else map(call, units)
        part = PartialSums()
        for (jobs, resident), (summaries, seconds) in zip(units, results, strict=True):
            shard = resident.shard
            for job, summary in zip(jobs, summaries, strict=True):
                part.sums[job, shard.site][shard.index, shard.index + 1] = summary
            part.seconds[shard.site] += seconds
        return combine([part], request.shards)

    def close(self) -> None:
        self.use_threads(1)
        self._residents.clear()
        self._parking.close()
        self._limits.restore_original_limits()
