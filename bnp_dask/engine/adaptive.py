"""An adaptive cluster goes by its tasks, and sees neither a fit that waits for workers nor the shards they hold."""

import contextlib
from collections.abc import Collection, Iterator

from distributed import Client, Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

TASKS_PER_THREAD = 10
"""Dask takes an unknown task to need 0.5 s, and wants a thread for each 5 s of them."""
MAX_TASKS = 10_000


@contextlib.contextmanager
def asking_for(client: Client, threads: int) -> Iterator[None]:
    """By tasks that no worker can run, so that the demand lasts until we withdraw it."""
    count = min(TASKS_PER_THREAD * threads, MAX_TASKS)
    tasks = client.map(int, range(count), pure=False, key="wait-for-workers", resources={"bnp-dask-wait": 1})
    try:
        yield
    finally:
        for task in tasks:
            task.release()


def hold(client: Client, name: str, addresses: Collection[str]) -> None:
    """In place of those held under this name before."""
    client.run_on_scheduler(_replace, _Hold(name, client.id, addresses), callback_timeout=10)


class _Hold(SchedulerPlugin):
    """Keeps these workers from being retired as idle, at the longest until the client has gone."""

    def __init__(self, name: str, client: str, addresses: Collection[str]) -> None:
        self.name, self._client, self.addresses = name, client, set(addresses)

    def valid_workers_downscaling(self, scheduler: Scheduler, workers: list[WorkerState]) -> list[WorkerState]:
        return [worker for worker in workers if worker.address not in self.addresses]

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)


def _replace(held: _Hold, dask_scheduler: Scheduler) -> None:
    if held.name in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(held.name)
    if held.addresses:
        dask_scheduler.add_plugin(held)
