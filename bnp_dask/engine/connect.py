"""Dask clients: for a cluster that we start on loopback, and for the user's own."""

import contextlib
import logging
import socket
import time
from collections.abc import Iterator
from typing import Any

import dask
from distributed import Client, LocalCluster, Scheduler, Security, default_client

from bnp_dask.engine.cluster import ClusterError
from bnp_storage import files

LOOPBACK = "127.0.0.1"
DASHBOARD_PORT = 8787
BATCH_SECONDS = 0.0005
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
    quiet: dict[str, Any] = {
        "distributed.worker.profile.enabled": False,
        "distributed.worker.memory.target": False,  # shards are resident, so there is nothing to spill
        "distributed.worker.memory.spill": False,
    }
    with (
        dask.config.set(quiet),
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
        for comm in (
            client.scheduler_comm,
            *scheduler.client_comms.values(),
            *scheduler.stream_comms.values(),
        ):
            comm.interval = BATCH_SECONDS
        yield client


@contextlib.contextmanager
def remote_cluster(address: str, tls: tuple[str, str, str] | None = None) -> Iterator[Client]:
    """`tls` is the authority's certificate, then our own certificate and key."""
    security = None
    if tls:
        ca, cert, key = tls
        security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key, require_encryption=True)
    try:
        client = Client(address, security=security, set_as_default=False, timeout=10)
    except (OSError, ValueError, RuntimeError):
        raise ClusterError(
            f"No Dask scheduler answers at {address}. Check that it runs, and its address and certificates."
        ) from None
    try:
        client.scheduler_comm.interval = BATCH_SECONDS
        yield client
    finally:
        with contextlib.suppress(OSError, TimeoutError):
            client.close(timeout=5)


def active_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


@contextlib.contextmanager
def reporting_performance(client: Client, address: str | None) -> Iterator[None]:
    """Dask's own `performance_report` writes only local files, and asks even a scheduler that has died."""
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
