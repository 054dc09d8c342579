"""A live page of the fit, served by the scheduler beside Dask's own. It shows aggregates only."""

import contextlib
from typing import Any

from distributed import Client, Scheduler
from jinja2 import Environment, PackageLoader
from tornado.web import Application, RequestHandler

TOPIC = "bnp-dask"
PAGE = "fit"


class FitPage(RequestHandler):
    def initialize(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def get(self) -> None:
        events = [event for _, event in self.scheduler.get_events(TOPIC)]
        self.write(render([event for event in events if event["fit"] == events[-1]["fit"]]))


def render(events: list[dict[str, Any]]) -> str:
    names = dict.fromkeys(name for event in events for name in event["figures"])
    traces = {
        name: _trace([(event["round"], event["figures"][name]) for event in events if name in event["figures"]])
        for name in names
    }
    pages = Environment(loader=PackageLoader("bnp_dask.engine", "."), autoescape=True)
    return pages.get_template("dashboard.html").render(now=events[-1] if events else None, traces=traces)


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
    applications = dask_scheduler.http_application.applications
    if any(application.settings.get(TOPIC) for application in applications):
        return
    page = Application([(f"/{PAGE}", FitPage, {"scheduler": dask_scheduler})])
    page.settings[TOPIC] = True
    applications.insert(0, page)


def add_fit_page(client: Client) -> str | None:
    """Returns the dashboard's address. A scheduler that cannot serve the page must not stop the fit."""
    with contextlib.suppress(Exception):
        client.run_on_scheduler(_install)
        return client.dashboard_link or None
    return None
