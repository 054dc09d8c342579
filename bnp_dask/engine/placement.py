"""Where the pooled sites' shards run: threads in this process, a local cluster, or the user's own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from bnp_dask.engine import sizing
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.resident import PartialSums, RoundRequest
from bnp_dask.engine.runner import InProcess, Runner, SamplesInProcess
from bnp_dask.engine.shards import Site
from bnp_dask.settings import Compute
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.io.threads import cores

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def pooled_runner(compute: Compute, memory: int, out: str, progress: Progress) -> Iterator[Runner]:
    with ExitStack() as stack:
        client = None
        if compute.scheduler or (compute.workers is None and "distributed" in sys.modules):
            from bnp_dask.engine import connect

            if compute.scheduler:
                client = stack.enter_context(connect.remote_cluster(compute.scheduler))
            else:
                client = connect.active_client()
        if client is None:
            yield OnThisMachine(compute, memory, out, progress, stack)
        else:
            yield stack.enter_context(_on_cluster(client, None, compute, out, progress))


@contextmanager
def _on_cluster(
    client: Client, spare: float | None, compute: Compute, out: str, progress: Progress
) -> Iterator[Runner]:
    """`spare` is the memory left for this process, if the workers share its machine."""
    from bnp_dask.engine import cluster, connect

    threads = sizing.threads_within(spare or sizing.machine_memory(), 0, min(compute.workers or cores(), cores()))
    with closing(SamplesInProcess(cluster.OnCluster(client, may_grow=spare is not None), threads)) as runner:
        if runner.dashboard:
            progress.say(f"Dask dashboard: {runner.dashboard} (this fit: {runner.dashboard.rsplit('/', 1)[0]}/fit)")
        if not runner.call(files.exists, out):
            raise InputError(f"The Dask workers cannot see {out}. Put the run where they can, such as on S3.")
        report = files.join(out, "performance.html") if compute.performance_report else None
        with connect.reporting_performance(client, report):
            yield runner


class OnThisMachine:
    """Threads or a local cluster, sized by memory, and sized anew if the fit turns out to need more.

    Threads in this process are quickest while the cohort fits there, since a round costs them nothing.
    """

    def __init__(self, compute: Compute, memory: int, out: str, progress: Progress, stack: ExitStack) -> None:
        self._compute, self._out, self._progress = compute, out, progress
        self._stack = stack.enter_context(ExitStack())
        self._opened: tuple[dict[str, Site], str, str] | None = None
        self._place(memory)

    def _place(self, memory: int) -> None:
        asked, max_cores = self._compute.workers, self._compute.workers or cores()
        threads = sizing.room_here(memory, max_cores).threads
        wanted = max_cores > 1 and (asked or memory > sizing.PROCESS_BYTES)
        self._size = size = sizing.cluster_size(memory, max_cores) if wanted else None
        if asked and asked > (size.workers if size else 1):
            self._progress.say(
                f"{asked} workers would not fit in this machine's {sizing.machine_memory() / 1e9:.1f} GB. Using "
                + (f"{size.workers} workers of {size.threads} thread(s) each." if size else "this process alone.")
            )
        self._runner: Runner = InProcess(threads)
        if size:
            from bnp_dask.engine.local import local_cluster

            client = self._stack.enter_context(local_cluster(size.workers, size.threads))
            using = _on_cluster(client, size.spare(memory), self._compute, self._out, self._progress)
            self._runner = self._stack.enter_context(using)
        self.dashboard = self._runner.dashboard

    def reserve(self, memory: int) -> float:
        """A fit reserves more only outside its loop, where no step depends on resident state."""
        if self._size and not self._size.holds(memory):
            self._stack.close()
            self._place(memory)
            if self._opened:
                self._runner.open(*self._opened)
        return self._runner.reserve(memory)

    def open(self, sites: dict[str, Site], workspace: str, code: str) -> None:
        self._opened = sites, workspace, code
        self._runner.open(*self._opened)

    def start(self, request: RoundRequest) -> Callable[[], PartialSums]:
        return self._runner.start(request)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._runner.call(function, *args)

    def announce(self, figures: dict[str, Any]) -> None:
        self._runner.announce(figures)

    def close(self) -> None:
        self._opened = None
        self._runner.close()
