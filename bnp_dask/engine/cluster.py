"""Rounds on a Dask cluster: state stays resident, and each round is one task for each worker."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import dask
from dask.task_spec import Task as DaskTask
from dask.task_spec import TaskRef
from distributed import Client, Future, KilledWorker

from bnp_dask.engine import adaptive, dashboard, dask_internals, sizing, worker
from bnp_dask.engine.resident import PartialSums, RoundRequest, combine
from bnp_dask.engine.runner import WorkerLostError
from bnp_dask.engine.shards import Shard, Site
from bnp_storage.errors import InputError, UserError

WAIT_SECONDS = 60
"""Seconds to wait for the next worker, or for one that has paused for lack of memory."""

Pending = concurrent.futures.Future
"""A round in flight, as against one of Dask's own futures."""
Task = tuple[str, Callable[..., Any], tuple]
"""The name that the dashboard shows, a function and its arguments."""


class ClusterError(UserError, ConnectionError):
    """The cluster cannot be reached or cannot do the work. It may be back later."""


class OnCluster:
    """`private` is for a site that keeps its rows: only whole-site sums and clean errors come back.

    `may_grow` says that missing workers are worth waiting for, as when nannies restart them.
    """

    def __init__(self, client: Client, private: bool = False, may_grow: bool = False) -> None:
        self._client = client
        self._private = private
        self._name = uuid.uuid4().hex[:8]
        self._serial = itertools.count()
        self._tokens: dict[str, str] = {}
        self._rounds_done: dict[str, int] = {}
        self._locations: dict[Shard, str] = {}
        self._pending: Pending = Pending()
        self._memory = 0
        self._held: set[str] = set()
        # A scheduler does not say whether it adapts. One that starts with no worker is taken to.
        self._may_grow = may_grow or dask_internals.is_adaptive(client)
        self.dashboard = dashboard.add_fit_page(client)

    def _workers(self) -> dict[str, dict[str, Any]]:
        if self._client.status == "running":
            with contextlib.suppress(OSError, TimeoutError):
                return dask_internals.workers_of(self._client)
        raise ClusterError("The Dask scheduler has gone. Once it is back, the same command resumes.")

    def _await_workers(self, count: int = 1) -> dict[str, dict[str, Any]]:
        """Fewer than `count` if no more arrive. They are kept from retiring until we close."""
        if len(workers := self._workers()) < count:
            self._may_grow = True
            threads = max((info["nthreads"] for info in workers.values()), default=1)
            with adaptive.asking_for(self._client, count * threads):
                arrived, deadline = len(workers), time.monotonic() + WAIT_SECONDS
                while len(workers := self._workers()) < count and time.monotonic() < deadline:
                    if len(workers) > arrived:
                        arrived, deadline = len(workers), time.monotonic() + WAIT_SECONDS
                    time.sleep(0.2)
                self._hold(set(workers))
        if not workers:
            raise ClusterError(f"The Dask cluster has had no worker for {WAIT_SECONDS} s. Start one.")
        self._hold(set(workers))
        return dict(sorted(workers.items()))

    def _hold(self, addresses: set[str]) -> None:
        if addresses == self._held:
            return
        self._held, name = addresses, f"bnp-dask-{self._name}"
        # A scheduler that has gone, or that has other code, is reported by the next task.
        with contextlib.suppress(Exception):
            adaptive.hold(self._client, name, addresses)

    def reserve(self, memory: int) -> float:
        self._memory, workers = memory, self._await_workers()
        if (limit := min(map(_limit, workers.values()))) < (least := sizing.worker_limit(0, 1)):
            raise InputError(
                f"Each Dask worker needs a memory limit of at least {least / 1e9:.2f} GB, and one has "
                f"{limit / 1e9:.2f} GB. Raise the limit. Where workers divide one machine's memory, use fewer."
            )
        if self._may_grow and len(workers) < (enough := sizing.workers_needed(memory, limit) or 0):
            workers = self._await_workers(enough)
        return sizing.room_within(limit * sizing.USABLE_MEMORY, memory / len(workers), 1).held

    def open(self, sites: dict[str, Site], workspace: str, code: str) -> None:
        self._close_shards()
        workers = self._await_workers()
        self._tokens = {address: f"{self._name}-{next(self._serial)}" for address in workers}
        self._rounds_done = dict.fromkeys(workers, 0)
        self._locations = {}
        tasks: dict[str, Task] = {}
        for at, info in workers.items():
            room = _limit(info) * sizing.USABLE_MEMORY
            threads = sizing.room_within(room, self._memory / len(workers), info["nthreads"]).threads
            tasks[at] = ("open", worker.open_shards, (self._tokens[at], sites, workspace, code, threads))
        self._results(self._launch(tasks), list(tasks))

    def _assign(self, shards: Sequence[Shard]) -> dict[str, list[Shard]]:
        """Neighbouring shards go to one worker, which can then add them before it answers."""
        addresses, total, passed = list(self._tokens), sum(shard.n_subjects for shard in shards), 0
        held = defaultdict(list)
        for shard in shards:
            place = int((passed + shard.n_subjects / 2) / total * len(addresses))
            held[self._locations.setdefault(shard, addresses[place])].append(shard)
            passed += shard.n_subjects
        return held

    def start(self, request: RoundRequest) -> Callable[[], PartialSums]:
        tasks, adding = {}, None
        for address, shards in self._assign(request.shards).items():
            args = (self._tokens[address], self._rounds_done[address], replace(request, shards=shards))
            tasks[address] = (request.step.__name__, worker.run_round, args)
            self._rounds_done[address] += 1
        if self._private and len(tasks) > 1:
            adding = ("add_at_site", worker.add_at_site, (list(request.shards),))
        pending = self._launch(tasks, adding)
        return lambda: combine(self._results(pending, list(tasks)), request.shards)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        address = next(iter(self._await_workers()))
        return self._results(self._launch({address: (function.__name__, function, args)}), [address])[0]

    def _launch(self, tasks: dict[str, Task], then: Task | None = None) -> Pending:
        """A task for each worker named. With `then`, their results go to that task, and not to us.

        Dask's futures stay on the client's thread, since a Ctrl-C in one's finaliser would be lost.
        """

        async def run() -> list[Any]:
            futures = self._submit(tasks, then)
            # Dask's own `gather` leaves tracebacks behind when it is cancelled while it waits.
            return await asyncio.gather(*futures)

        if self._client.status != "running":
            self._workers()
        self._pending = asyncio.run_coroutine_threadsafe(run(), dask_internals.event_loop(self._client))
        return self._pending

    def _submit(self, tasks: dict[str, Task], then: Task | None) -> list[Future]:
        """As one graph, since Dask spends longer on taking in a graph than on a task."""
        graph, places = {}, {}

        def add(address: str, task: Task, *inputs: TaskRef) -> str:
            name, function, args = task
            key = f"{name.strip('_')}-{self._name}{next(self._serial):08x}"
            graph[key], places[key] = DaskTask(key, worker.Call(function, args, self._private), *inputs), [address]
            return key

        keys = [add(address, task) for address, task in tasks.items()]
        keys = [add(next(iter(tasks)), then, *map(TaskRef, keys))] if then else keys
        with (
            dask.annotate(workers=places.get),
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}),  # Parameters must be sent.
        ):
            return self._client.get(graph, keys, sync=False)

    def _results(self, pending: Pending, addresses: list[str]) -> list[Any]:
        """A task pinned to a dead worker would wait for ever, so look at the workers while waiting."""
        paused_for = 0
        try:
            while not concurrent.futures.wait([pending], timeout=1).done and not pending.cancelled():
                workers = self._workers()
                if not set(addresses) <= set(workers):
                    raise WorkerLostError
                paused = any(workers[address].get("status") == "paused" for address in addresses)
                paused_for = paused_for + 1 if paused else 0
                if paused_for > WAIT_SECONDS:
                    raise ClusterError("A Dask worker is out of memory. Raise its limit: on one machine, use fewer.")
        finally:
            pending.cancel()
        # Tasks never raise, so this is Dask reporting a loss, or that it could not load one.
        if fault := concurrent.futures.CancelledError() if pending.cancelled() else pending.exception():
            self._workers()
            if isinstance(fault, concurrent.futures.CancelledError | KilledWorker | OSError):
                raise WorkerLostError
            raise worker.cannot_load(fault)
        results = pending.result()
        for result in results:
            if isinstance(result, worker.Failure):
                result.throw()
        return results

    def announce(self, figures: dict[str, Any]) -> None:
        if self.dashboard and self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.log_event(dashboard.TOPIC, figures)

    def close(self) -> None:
        self._close_shards()
        if self._client.status == "running":
            self._hold(set())

    def _close_shards(self) -> None:
        self._pending.cancel()  # Another site may have failed first, so that nobody waited for this round.
        if self._tokens and self._client.status == "running":
            with contextlib.suppress(OSError, TimeoutError):
                self._client.run(worker.close_shards, self._name, on_error="ignore", callback_timeout=10)
        self._tokens = {}


def _limit(worker_info: dict[str, Any]) -> int:
    return worker_info["memory_limit"] or sys.maxsize
