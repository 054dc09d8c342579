"""Every use of what Dask does not promise to keep. `tests/test_internals.py` names whatever a new version moves."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from distributed import Client, Scheduler, Worker, system, utils
from tornado.routing import Router
from tornado.web import Application

from bnp_dask.engine.tls import isolate_failures

isolate_failures()  # Here, since the driver, the scheduler and a local worker all load this.


def memory_limit() -> int:
    """Of this machine, within its container's quota."""
    return system.MEMORY_LIMIT


def silenced_logs() -> AbstractContextManager[None]:
    return utils.silence_logging_cmgr(logging.CRITICAL)


def is_adaptive(client: Client) -> bool:
    """Known only of a cluster that this process started."""
    return getattr(client.cluster, "_adaptive", None) is not None


def event_loop(client: Client) -> asyncio.AbstractEventLoop:
    loop: Any = client.loop
    return loop.asyncio_loop


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """Each one's "nthreads", "memory_limit" and "status", by address. `scheduler_info` hides a lost scheduler."""
    return client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=30)["workers"]


def send_without_batching(member: Client | Scheduler | Worker) -> None:
    """Dask gathers messages for up to 10 ms, which a round that waits on every one of them pays in full."""
    if isinstance(member, Scheduler):
        streams = [*member.client_comms.values(), *member.stream_comms.values()]
    else:
        streams = [member.scheduler_comm if isinstance(member, Client) else member.batched_stream]
    for stream in streams:
        stream.interval = 0


def record_performance(client: Client) -> Callable[[], str]:
    """Starts the recording, and gives the function that makes its HTML.

    Dask's own `performance_report` needs a default client, and asks even a scheduler that has died.
    """
    start, count = client.run_on_scheduler(_start_recording)
    return lambda: client.sync(
        client.scheduler.performance_report, start=start, last_count=count, code="", mode="inline"
    )


def _start_recording(dask_scheduler: Scheduler) -> tuple[float, int]:
    dask_scheduler.get_task_stream(start=0, stop=0)  # The first request starts it.
    return time.time(), dask_scheduler.monitor.count


def web_applications(scheduler: Scheduler) -> list[Application]:
    """The list itself, in the order in which they are offered a request."""
    return scheduler.http_application.applications


def menu_of(scheduler: Scheduler) -> list[str]:
    """The list itself, of the pages to which Dask's own pages link."""
    from distributed.dashboard.scheduler import template_variables

    return template_variables(scheduler)["pages"]


class GatedScheduler(Scheduler):
    """Passes every HTTP request through `gate(pages)`."""

    def __init__(self, gate: Callable[[Application], Router], **options: Any) -> None:
        super().__init__(**options)
        # This runs on the server's own loop, so no request is served before the gate is in place.
        self.http_server.request_callback = gate(self.http_application)


class WorkerWithoutPages(Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask has no setting that leaves a worker's HTTP port shut. Nannies open none."""
