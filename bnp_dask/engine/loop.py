"""The one loop that both models run: rounds, checkpoints, and recovery from a lost worker."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from bnp_dask.engine.progress import Progress
from bnp_dask.engine.resident import Resident, RoundRequest
from bnp_dask.engine.runner import Runner, WorkerLostError
from bnp_dask.engine.shards import PACKED, POOLED, Cohort, Shard, Site
from bnp_dask.engine.summary import add_all
from bnp_storage.errors import StoreError
from bnp_storage.io import files, records
from bnp_storage.io.records import Record
from bnp_storage.stores import checkpoints

MAX_LOSSES = 5
"""Workers lost in a row, with no checkpoint between, before the fit gives up."""
WORK = ".work"


class State(Protocol):
    @property
    def finished(self) -> bool: ...


@dataclass(frozen=True)
class Home:
    """Workers, and the run folder in which they write what is about single subjects."""

    runner: Runner
    run: str


@dataclass(frozen=True)
class Checkpoint(Record):
    state: Any
    round: int
    shards: list[Shard]

    def name(self, identity: str) -> str:
        """Of the folder that holds its shards' state, which another fit's checkpoint must not overwrite."""
        return f"{identity}-{self.round}"


class Engine:
    """Runs a step on shards and adds the results. The pooled home's run folder is the centre's too."""

    def __init__(
        self,
        cohort: Cohort,
        homes: dict[str, Home],
        model: str = "",
        progress: Progress | None = None,
        code: str = __name__,
    ) -> None:
        """Workers import the module `code` before the first round."""
        self.cohort = cohort
        self.homes = homes
        self.progress = progress or Progress(shown=False)
        self.round = 0
        self.resumed_from_round = 0
        self.seconds: Counter[str] = Counter()
        self.round_seconds = 0.0
        self._memory, self._model, self._code = 0, model, code
        self._started, self._announced, self._step = time.time(), 0.0, 0
        self.stages: Sequence[str] = ()
        self._held: dict[str, float] = {}
        self._live: dict[Shard, None] = {}
        self._looping = self._is_open = False
        self._losses = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.progress.close()
        self.release_all()

    def release_all(self) -> None:
        """Free every shard."""
        for home in self.homes.values():
            home.runner.close()
        self._is_open = False
        self._live.clear()

    def total[T](self, step: Callable[..., T], shards: Sequence[Shard], *args: Any) -> T:
        """The sum of `step(resident, *args)` over the shards."""
        return self.totals(step, shards, [args])[0]

    def totals[T](self, step: Callable[..., T], shards: Sequence[Shard], jobs: Sequence[tuple]) -> list[T]:
        """Several jobs in one round, since a round has a fixed cost."""
        return [add_all(list(sums.values())) for sums in self.by_site(step, shards, jobs)]

    def by_site[T](self, step: Callable[..., T], shards: Sequence[Shard], jobs: Sequence[tuple]) -> list[dict[str, T]]:
        while True:
            try:
                return self._round(step, shards, jobs)
            except WorkerLostError:
                if self._looping:
                    raise
                self._note_loss()  # outside the loop no step depends on resident state

    def call[T](self, home: str, function: Callable[..., T], *args: Any) -> T:
        """Run one function beside a home's data. It must be safe to repeat."""
        while True:
            try:
                return self.homes[home].runner.call(function, *args)
            except WorkerLostError:
                self._note_loss()

    def _round[T](self, step: Callable[..., T], shards: Sequence[Shard], jobs: Sequence[tuple]) -> list[dict]:
        self._open()
        start, waits, sums = time.perf_counter(), [], {}
        for name, home in self.homes.items():
            if mine := [shard for shard in shards if self.cohort.ranges[shard.site].home == name]:
                waits.append(home.runner.start(RoundRequest(step, jobs, mine, self._held.get(name, 1.0))))
        for part in [wait() for wait in waits]:
            sums.update({key: next(iter(spans.values())) for key, spans in part.sums.items()})
            self.seconds.update(part.seconds)
        self._live.update(dict.fromkeys(shards))
        self.round += 1
        self.round_seconds += time.perf_counter() - start
        sites = sorted({shard.site for shard in shards})
        return [{site: sums[job, site] for site in sites} for job in range(len(jobs))]

    def release(self, shards: Sequence[Shard]) -> None:
        """Free these shards' state and cached data."""
        self.total(release_shards, shards)
        for shard in shards:
            del self._live[shard]

    def reserve(self, memory: int) -> None:
        """The bytes that all the shards will need. What workers cannot hold waits on their disks."""
        self._memory = memory
        for name, sites in self._homes_in_use():
            rows = sum(site.n_rows for site in sites.values() if site.name != PACKED)
            held = self.homes[name].runner.reserve(memory * rows // self.cohort.n_rows)
            if held < self._held.get(name, 1.0):
                self.progress.say(f"Memory holds {held:.0%} of {name or 'the cohort'}. The rest is read from disk.")
            self._held[name] = held

    def _homes_in_use(self) -> Iterator[tuple[str, dict[str, Site]]]:
        for name in self.homes:
            if sites := {key: site for key, site in self.cohort.ranges.items() if site.home == name}:
                yield name, sites

    def _open(self) -> None:
        if self._is_open:
            return
        self.reserve(self._memory)
        for name, sites in self._homes_in_use():
            self.homes[name].runner.open(sites, files.join(self.homes[name].run, WORK), self._code)
        self._is_open = True

    def _note_loss(self) -> None:
        self._is_open = False
        self._live.clear()
        self._losses += 1
        if self._losses > MAX_LOSSES:
            raise StoreError("Dask workers keep dying. Check their memory limits; the same command resumes.")
        self.progress.say("A worker was lost. Its shards go to the others, from the last checkpoint.")

    def run[S: State](
        self, advance: Callable[[S], S], start: Callable[[], S], identity: str, checkpoint_seconds: float
    ) -> S:
        """Advance to the end, from the checkpoint with this identity if there is one."""
        saved = checkpoints.latest(self.homes[POOLED].run, identity)
        if saved:
            self.resumed_from_round = saved.round
            self.progress.say(f"Resuming from round {saved.round}.")
        saved = saved or Checkpoint(start(), self.round, [])
        self._looping = True
        try:
            while True:
                try:
                    state, due = self._restore(saved, identity), time.monotonic() + checkpoint_seconds
                    while not state.finished:
                        state = advance(state)
                        if time.monotonic() >= due and not state.finished:
                            saved = self._save(state, identity)
                            self._drop_older(saved, identity)
                            due = time.monotonic() + checkpoint_seconds
                    return state
                except WorkerLostError:
                    self._note_loss()
        finally:
            self._looping = False

    def _restore(self, saved: Checkpoint, identity: str) -> Any:
        for shards in _by_sample(saved.shards):
            self.total(restore_shards, shards, saved.name(identity))
        self.round = saved.round
        return saved.state

    def _save(self, state: Any, identity: str) -> Checkpoint:
        saved = Checkpoint(state, self.round, list(self._live))
        for shards in _by_sample(saved.shards):
            self.total(checkpoint_shards, shards, saved.name(identity))
        checkpoints.write(self.homes[POOLED].run, identity, saved.round, saved)
        self.round, self._losses = saved.round, 0
        return saved

    def _drop_older(self, saved: Checkpoint, identity: str) -> None:
        """Apart from saving, since a worker lost here must send the fit back to the new checkpoint."""
        for name, home in self.homes.items():
            if any(self.cohort.ranges[shard.site].home == name for shard in saved.shards):
                home.runner.call(drop_old_checkpoints, files.join(home.run, WORK), saved.name(identity))

    def report(self, stage: str, done: float = 0.0, **figures: float) -> None:
        """`stage` begins with the first word of one of the `stages`, and `done` is the share of it, if known."""
        numbers = "".join(f", {name.replace('_', ' ')} {value:.6g}" for name, value in figures.items())
        self.progress.update(f"{self._model}, {stage}", f"round {self.round}{numbers}")
        words = [name.split()[0] for name in self.stages]
        step = max(self._step, words.index(word) if (word := stage.split()[0]) in words else 0)
        if time.monotonic() - self._announced >= 0.25 or step > self._step:
            self._step, self._announced = step, time.monotonic()
            self._announce(stage, step, done, {name.replace("_", " "): float(n) for name, n in figures.items()})

    def conclude(self, result: str) -> None:
        self.progress.update(f"{self._model}, finished", f"round {self.round}")
        self._announce("finished", len(self.stages), 0.0, {}, result)

    def _announce(self, stage: str, step: int, done: float, shown: dict[str, float], result: str = "") -> None:
        event = {"fit": self._started, "sent": time.time_ns(), "model": self._model, "round": self.round}
        event |= {"stages": list(self.stages), "stage": stage, "step": step, "done": done, "result": result}
        for name, home in self.homes.items():
            sites = [site.name for site in self.cohort.ranges.values() if name in (POOLED, site.home)]
            home.runner.announce({**event, "figures": shown, "seconds": {s: self.seconds[s] for s in sites}})


def _by_sample(shards: list[Shard]) -> list[list[Shard]]:
    """Groups that each hold at most one division of a site, as a round must."""
    divisions: dict[str, dict[int, int]] = {}
    groups: dict[int, list[Shard]] = {}
    for shard in shards:
        seen = divisions.setdefault(shard.site, {})
        groups.setdefault(seen.setdefault(shard.size, len(seen)), []).append(shard)
    return list(groups.values())


def _shard_file(resident: Resident, name: str) -> str:
    return files.join(resident.workspace, "shards", name, f"{resident.shard.key}.npz")


def checkpoint_shards(resident: Resident, name: str) -> None:
    records.save(_shard_file(resident, name), resident.state)


def restore_shards(resident: Resident, name: str) -> None:
    resident.state = records.load(_shard_file(resident, name))


def release_shards(resident: Resident) -> None:
    resident.forget()


def drop_old_checkpoints(workspace: str, newest: str) -> None:
    for name in set(files.names(files.join(workspace, "shards"))) - {newest}:
        files.remove(files.join(workspace, "shards", name))
