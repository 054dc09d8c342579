"""Dask clients: for the user's own cluster, and the performance report of any."""

import contextlib
import logging
import time
from collections.abc import Iterator

from distributed import Client, Scheduler, Security, default_client
from distributed.utils import silence_logging_cmgr

from bnp_dask.engine.cluster import ClusterError
from bnp_storage.errors import InputError
from bnp_storage.io import files

BATCH_SECONDS = 0
"""Dask gathers messages for up to 10 ms, which a round that waits on every one of them pays in full."""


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
