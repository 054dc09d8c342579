"""What each model's report offers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pandas as pd
import xarray as xr

from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Opening, Page, Section
from bnp_dask.runs.run import Run
from bnp_dask.runs.summary import model_of
from bnp_storage.stores.block import Block


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How runs are to be shown: the flags of `report`, and what a study adds."""

    syllabus: Syllabus | None = None
    source: Any = None
    """The syllabus's file, which no output may replace."""
    at: Mapping[str, Any] | None = None
    time: str | None = None
    names: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    """By model, and then by id."""
    limit: int | None = None
    publication: str | None = None


class Portrait(NamedTuple):
    """One model's part of a subject's page, and their cells in a list of subjects."""

    opening: Opening
    sections: Sequence[Section]
    brief: dict[str, str]
    is_urgent: bool = False


class Pages(Protocol):
    def run_page(
        self, tree: xr.DataTree, syllabus: Syllabus | None, at: Mapping[str, Any] | None, time: str | None
    ) -> Page:
        """With one opening and one part, which ends with the methods and has nothing on sites."""

    def names(self, tree: xr.DataTree, syllabus: Syllabus | None) -> dict[int, str]:
        """A few words for each component."""

    def describe_subjects(self, run: Run, tree: xr.DataTree, children: Block, reading: Reading) -> Iterator[Portrait]:
        """`tree` is the run's, with its names."""

    def site_shares(self, tree: xr.DataTree) -> pd.DataFrame:
        """`site`, `component`, `share`, `lower` and `upper`, for the sites that have enough subjects with data."""

    def cohort_shares(self, tree: xr.DataTree) -> pd.DataFrame:
        """`share`, `lower` and `upper`, by component."""

    def site_tables(self, tree: xr.DataTree, sites: list[str]) -> list[Item]:
        """What follows the table of those shares."""


def pages_of(tree: xr.DataTree) -> Pages:
    return model_of(tree).load("pages")
