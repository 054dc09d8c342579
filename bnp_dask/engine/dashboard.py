"""A live page of the fit, served by the scheduler beside Dask's own. It shows aggregates only."""

import asyncio
import contextlib
import secrets
from functools import cache
from typing import Any

from distributed import Client, Scheduler
from jinja2 import Environment, PackageLoader, Template
from tornado.httputil import HTTPHeaders, HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, OutputTransform, RedirectHandler, RequestHandler

from bnp_dask.engine.dask_internals import menu_of, web_applications

TOPIC = "bnp-dask"
PAGE = "fit"
POLLS, POLL_SECONDS = 400, 0.05


class TokenGate(Router):
    """Passes only requests whose path starts with the token. A cookie would be sent to every port of this host."""

    def __init__(self, pages: Application, token: str) -> None:
        self._pages, self._token = pages, token.encode()
        self._refusal = Application(default_handler_class=Refusal)
        pages.add_handlers(".*", [(f"/{token}/?", RedirectHandler, {"url": f"/{token}/status", "permanent": False})])
        pages.add_transform(OwnFilesOnly)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate:
        given = request.path.removeprefix("/").partition("/")[0].encode()
        pages = self._pages if secrets.compare_digest(given, self._token) else self._refusal
        return pages.find_handler(request, **options)


class OwnFilesOnly(OutputTransform):
    """Dask's info pages would fetch a style sheet from the internet."""

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers["Content-Security-Policy"] = "default-src 'self' 'unsafe-inline'"
        return status_code, headers, chunk


class Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("Open the whole address that bnp-dask printed. It holds this run's token.")


class FitPage(RequestHandler):
    def initialize(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    async def get(self) -> None:
        """With `after`, it waits for a later event than that."""
        seen = self.get_query_argument("after", None)
        for _ in range(POLLS):
            events = [event for _, event in self.scheduler.get_events(TOPIC)]
            if seen != str(events[-1]["sent"] if events else 0):
                break
            await asyncio.sleep(POLL_SECONDS)
        self.write(render([event for event in events if event["fit"] == events[-1]["fit"]]))


def render(events: list[dict[str, Any]]) -> str:
    names = dict.fromkeys(name for event in events for name in event["figures"])
    traces = {
        name: _trace([(event["round"], event["figures"][name]) for event in events if name in event["figures"]])
        for name in names
    }
    return _template().render(now=events[-1] if events else None, traces=traces)


@cache
def _template() -> Template:
    return Environment(loader=PackageLoader("bnp_dask.engine", "."), autoescape=True).get_template("dashboard.html")


def _trace(points: list[tuple[float, float]]) -> dict[str, Any]:
    """A line in a box of 100 by 100."""
    rounds, values = zip(*points, strict=True)
    low, high, first, last = min(values), max(values), rounds[0], rounds[-1]
    line = " ".join(
        f"{100 * (x - first) / (last - first or 1):.2f},{100 - 100 * (y - low) / (high - low or 1):.2f}"
        for x, y in points
    )
    return {"line": line, "low": low, "high": high, "first": first, "last": last, "now": values[-1]}


def _install(dask_scheduler: Scheduler) -> None:
    applications = web_applications(dask_scheduler)
    if any(application.settings.get(TOPIC) for application in applications):
        return
    page = Application([(f"(?:/.*)?/{PAGE}", FitPage, {"scheduler": dask_scheduler})])
    page.settings[TOPIC] = True
    applications.insert(0, page)
    menu_of(dask_scheduler).insert(0, PAGE)


def add_fit_page(client: Client) -> str | None:
    """Returns the dashboard's address. A scheduler that cannot serve the page must not stop the fit."""
    with contextlib.suppress(Exception):
        client.run_on_scheduler(_install)
        return client.dashboard_link or None
    return None
