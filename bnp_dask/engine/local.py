"""The cluster that we start on loopback. Loopback is open to every local user, so each port asks for a secret."""

import contextlib
import logging
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
from distributed import Client, Nanny, SpecCluster, Worker, WorkerPlugin

from bnp_dask.engine import dask_internals
from bnp_dask.engine.dashboard import TokenGate
from bnp_dask.engine.keys import fresh_keys
from bnp_dask.machine import LOOPBACK, MALLOC

DASHBOARD_PORT = 8787
START_SECONDS = 30
SETTINGS: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,  # every task is pinned
    "distributed.worker.memory.target": False,  # shards are resident, so there is nothing to spill
    "distributed.worker.memory.spill": False,
    **{f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in MALLOC.items()},
    # What the pages need, and no proxy, API or metrics.
    "distributed.scheduler.http.routes": ["distributed.http.scheduler.info", "distributed.http.statics"],
    "distributed.worker.http.routes": [],
}


@contextlib.contextmanager
def local_cluster(workers: int, threads: int = 1) -> Iterator[Client]:
    with (
        # Workers import from their scratch folder, whose usual parent is shared between users.
        tempfile.TemporaryDirectory(prefix="bnp-dask-", ignore_cleanup_errors=True) as scratch,
        dask.config.set(SETTINGS | {"temporary-directory": scratch}),
        _OwnCluster(workers, threads) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # A worker that dies as it starts may never return, and the fit can do without it.
        with contextlib.suppress(TimeoutError):
            client.wait_for_workers(workers, START_SECONDS)
        client.wait_for_workers(1, START_SECONDS)
        dask_internals.send_without_batching(client)
        dask_internals.send_without_batching(cluster.scheduler)
        client.register_plugin(_WorkerSetup())
        yield client


class _OwnCluster(SpecCluster):
    """`LocalCluster`, which takes no class for its scheduler or for its nannies' workers."""

    def __init__(self, workers: int, threads: int) -> None:
        self._token, keys = secrets.token_hex(16), fresh_keys()
        link = {"host": LOOPBACK, "protocol": "tls://", "security": keys}
        pages = {"http_prefix": f"/{self._token}", "gate": partial(TokenGate, token=self._token)}
        scheduler = link | pages | {"port": 0, "dashboard_address": _dashboard_address()}
        nanny = link | {
            "worker_class": dask_internals.WorkerWithoutPages,
            "nthreads": threads,
            "memory_limit": dask_internals.memory_limit() // workers,
            "silence_logs": logging.CRITICAL,
        }
        super().__init__(
            scheduler={"cls": dask_internals.GatedScheduler, "options": scheduler},
            workers={index: {"cls": Nanny, "options": nanny} for index in range(workers)},
            security=keys,
            silence_logs=logging.CRITICAL,
        )

    @property
    def dashboard_link(self) -> str:
        return f"{super().dashboard_link.removesuffix('/status')}/{self._token}/status"


class _WorkerSetup(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        dask_internals.send_without_batching(worker)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver, which then stops the cluster.


def _dashboard_address() -> str:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, DASHBOARD_PORT))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return f"{LOOPBACK}:{probe.getsockname()[1]}"
