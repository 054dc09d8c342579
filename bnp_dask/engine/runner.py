"""Where steps run. The interface, its implementation inside this process, and the choice between the two."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from bnp_dask.engine.resident import PartialSums, ResidentShards, RoundRequest, combine
from bnp_dask.engine.shards import PACKED, SMALL_SAMPLE, Site
from bnp_dask.engine.sizing import room_here


class WorkerLostError(Exception):
    """Resident state is gone, so the fit must go back to its last checkpoint."""


class Runner(Protocol):
    dashboard: str | None

    def reserve(self, memory: int) -> float:
        """Make room for shards of so many bytes. Returns the share of them that memory can hold."""

    def open(self, sites: dict[str, Site], workspace: str, code: str) -> None:
        """Start with no resident state, and the module `code` imported."""

    def start(self, request: RoundRequest) -> Callable[[], PartialSums]:
        """Begin a round. The result waits for it."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run one function beside the data."""

    def announce(self, figures: dict[str, Any]) -> None:
        """Show the fit's progress on the dashboard, if there is one."""

    def close(self) -> None:
        """Free the resident state."""


class InProcess:
    dashboard: str | None = None

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._shards: ResidentShards | None = None

    def reserve(self, memory: int) -> float:
        threads, held = room_here(memory, self._threads)
        if self._shards and threads < self._threads:
            self._shards.use_threads(threads)
        self._threads = threads
        return held

    def open(self, sites: dict[str, Site], workspace: str, code: str) -> None:
        self.close()
        self._shards = ResidentShards(sites, workspace, self._threads)

    def start(self, request: RoundRequest) -> Callable[[], PartialSums]:
        shards = self._shards
        assert shards is not None
        return lambda: shards.run(request)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def announce(self, figures: dict[str, Any]) -> None:
        """There is no dashboard."""

    def close(self) -> None:
        if self._shards:
            self._shards.close()
            self._shards = None


class SamplesInProcess:
    """A cluster for the cohort, and this process for its small samples, which take most of a fit's rounds.

    Only for rows that this process may read.
    """

    def __init__(self, cluster: Runner, threads: int) -> None:
        self._cluster, self._here = cluster, InProcess(threads)
        self._max_sizes: dict[str, float] = {}
        self.dashboard = cluster.dashboard

    def reserve(self, memory: int) -> float:
        return self._cluster.reserve(memory)

    def open(self, sites: dict[str, Site], workspace: str, code: str) -> None:
        share = SMALL_SAMPLE / sum(site.n_subjects for name, site in sites.items() if name != PACKED)
        self._max_sizes = {name: min(share * site.n_subjects, site.n_subjects - 1) for name, site in sites.items()}
        self._cluster.open(sites, workspace, code)
        self._here.open(sites, workspace, code)

    def start(self, request: RoundRequest) -> Callable[[], PartialSums]:
        waits = [
            runner.start(replace(request, shards=shards))
            for runner, small in ((self._here, True), (self._cluster, False))
            if (shards := [shard for shard in request.shards if (shard.size <= self._max_sizes[shard.site]) == small])
        ]
        return lambda: combine([wait() for wait in waits], request.shards)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._cluster.call(function, *args)

    def announce(self, figures: dict[str, Any]) -> None:
        self._cluster.announce(figures)

    def close(self) -> None:
        self._here.close()
        self._cluster.close()
