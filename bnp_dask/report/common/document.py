"""A page as plain data, and its HTML."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd

from bnp_dask.report.common.canvas import Chart

MAX_ROWS, MAX_COLUMNS, MAX_GROUPS = 300, 6, 8
AGGREGATES_ONLY = "This page holds summaries of groups, and no subject's id."


@dataclass(frozen=True)
class Table:
    """Cells are shown as text; what follows a line break is set smaller. `prose` columns hold words."""

    caption: str
    columns: dict[str, Iterable[Any]]
    prose: Sequence[str] = ()
    note: str = ""
    marked: Sequence[bool] = ()
    links: Sequence[str] = ()
    """Where each row's first cell leads. Such a table is a list of pages, and is never cut short."""

    @property
    def rows(self) -> list[tuple]:
        return list(zip(*self.columns.values(), strict=True))


def wide_tables(caption: str, cells: pd.DataFrame, note: str = "") -> list[Table]:
    """A table with its index first, cut into as many as it takes to fit a printed page."""
    starts = range(0, cells.shape[1], MAX_COLUMNS)
    first = f"{cells.index.name} "  # the space keeps it apart from a user's column of the same name
    return [
        Table(
            caption + " (continued)" * bool(start),
            {first: cells.index, **cells.iloc[:, start : start + MAX_COLUMNS].to_dict("list")},
            [first],
            note if start == starts[-1] else "",
        )
        for start in starts
    ]


@dataclass(frozen=True)
class SideBySide:
    tables: Sequence[Table]


Item = str | Table | SideBySide | Chart


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item]


@dataclass(frozen=True)
class Group:
    """A pattern or a class in one line, beside a small figure, which is SVG of our own making."""

    name: str
    share: str
    meaning: str
    figure: str
    is_doubtful: bool = False


@dataclass(frozen=True)
class Opening:
    """What to do, what was found, how sure that is, and what to be careful of."""

    found: str
    sure: str = ""
    cautions: Sequence[str] = ()
    title: str = ""
    actions: dict[str, str] = field(default_factory=dict)
    """Under their headings, before all else."""
    groups: Sequence[Group] = ()
    advice: str = ""
    sites: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    openings: Sequence[Opening]
    parts: Mapping[str, Sequence[Section]] = field(default_factory=dict)
    """Sections under headings. An empty heading is not shown."""
    footer: str = AGGREGATES_ONLY
    dated: str = field(default_factory=lambda: f"Page written on {date.today()}")

    def html(self) -> str:
        return _template().render(page=self)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bnp_dask.report.common", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda item: type(item).__name__
    environment.globals.update(version=version("bnp-dask"), most_rows=MAX_ROWS, most_groups=MAX_GROUPS)
    return environment.get_template("page.html")
