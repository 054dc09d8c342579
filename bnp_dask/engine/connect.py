"""Dask clients: for a cluster that we start on loopback, and for the user's own."""

import contextlib
import logging
import signal
import socket
import time
from collections.abc import Iterator
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, Security, Worker, WorkerPlugin, default_client
from distributed.utils import silence_logging_cmgr

from bnp_dask.engine.cluster import ClusterError
from bnp_dask.machine import LOOPBACK
from bnp_storage import files
from bnp_storage.errors import InputError

DASHBOARD_PORT = 8787
BATCH_SECONDS = 0
"""Dask gathers messages for up to 10 ms, which a round that waits on every one of them pays in full."""


def _dashboard_address() -> str:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, DASHBOARD_PORT))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return f"{LOOPBACK}:{probe.getsockname()[1]}"


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    settings: dict[str, Any] = {
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.work-stealing": False,  # every task is pinned
        "distributed.worker.memory.target": False,  # shards are resident, so there is nothing to spill
        "distributed.worker.memory.spill": False,
        # Dask has glibc hand back every large array's pages at once, and faulting them in again halves a step's speed.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
        "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            protocol="tcp",
            host=LOOPBACK,
            dashboard_address=_dashboard_address(),
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        scheduler = cluster.scheduler
        for comm in (client.scheduler_comm, *scheduler.client_comms.values(), *scheduler.stream_comms.values()):
            comm.interval = BATCH_SECONDS
        client.register_plugin(_OwnWorker())
        yield client


class _OwnWorker(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        worker.batched_stream.interval = BATCH_SECONDS
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which then stops the cluster.


@contextlib.contextmanager
def remote_cluster(address: str, tls: dict[str, str] | None = None) -> Iterator[Client]:
    """`tls` names the authority's certificate `ca`, and our own `cert` and `key`."""
    # Dask logs a traceback for each try at a lost scheduler, which we report in one line.
    with silence_logging_cmgr(logging.CRITICAL):
        client = _connect(address, tls)
        try:
            client.scheduler_comm.interval = BATCH_SECONDS
            yield client
        finally:
            with contextlib.suppress(OSError, TimeoutError):
                client.close(timeout=5)


def _connect(address: str, tls: dict[str, str] | None) -> Client:
    security = None
    if tls:
        for path in tls.values():
            if not files.exists(path):
                raise InputError(f"The certificate or key {path} does not exist. Check `tls`.")
        security = Security(
            tls_ca_file=tls["ca"], tls_client_cert=tls["cert"], tls_client_key=tls["key"], require_encryption=True
        )
    try:
        return Client(address, security=security, set_as_default=False, timeout=10)
    except (OSError, ValueError, RuntimeError):
        raise ClusterError(
            f"No Dask scheduler answers at {address}. Check that it runs, and its address and certificates."
        ) from None


def active_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


@contextlib.contextmanager
def reporting_performance(client: Client, address: str | None) -> Iterator[None]:
    """Dask's own `performance_report` needs a default client, and asks even a scheduler that has died."""
    if address is None:
        yield
        return
    start = client.run_on_scheduler(_clock)
    yield
    scheduler, (since, count) = client.scheduler, start
    page = client.sync(scheduler.performance_report, start=since, last_count=count, code="", mode="inline")
    files.write_bytes(address, page.encode())


def _clock(dask_scheduler: Scheduler) -> tuple[float, int]:
    dask_scheduler.get_task_stream(start=0, stop=0)  # The first request starts the recording.
    return time.time(), dask_scheduler.monitor.count
