"""Where the pooled sites' shards run: threads in this process, a local cluster, or the user's own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bnp_dask.engine.progress import Progress
from bnp_dask.engine.runner import PROCESS_BYTES, InProcess, Runner, SamplesAtHome
from bnp_dask.settings import Compute
from bnp_storage import files
from bnp_storage.errors import InputError
from bnp_storage.threads import cores


@contextmanager
def pooled_runner(compute: Compute, memory: int, out: str, progress: Progress) -> Iterator[Runner]:
    """Threads in this process are quickest while the cohort fits there, since a round costs them nothing."""
    with ExitStack() as stack:
        client = None
        wanted = compute.workers or (cores() if memory > PROCESS_BYTES else 1)
        if compute.scheduler or wanted > 1 or "distributed" in sys.modules:
            from bnp_dask.engine import cluster, connect

            if compute.scheduler:
                client = stack.enter_context(connect.remote_cluster(compute.scheduler))
            elif compute.workers is None:
                client = connect.active_client()
            if client is None and wanted > 1:
                client = stack.enter_context(connect.local_cluster(wanted))
        if client is None:
            yield InProcess(compute.workers or cores())
            return
        runner = SamplesAtHome(cluster.OnCluster(client), min(compute.workers or cores(), cores()))
        if runner.dashboard:
            progress.say(f"Dask dashboard: {runner.dashboard} (this fit: {runner.dashboard.rsplit('/', 1)[0]}/fit)")
        if not runner.call(files.exists, out):
            raise InputError(f"The Dask workers cannot see {out}. Put the run where they can, such as on S3.")
        if compute.performance_report:
            stack.enter_context(connect.reporting_performance(client, files.join(out, "performance.html")))
        yield runner
