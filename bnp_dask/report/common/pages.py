"""What each model's report offers."""

from collections.abc import Mapping
from typing import Any, Protocol

import pandas as pd
import xarray as xr

from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Opening, Page, Section
from bnp_dask.runs.run import Run
from bnp_dask.runs.summary import model_of
from bnp_storage.stores.block import Block


class Pages(Protocol):
    def run_page(
        self, tree: xr.DataTree, syllabus: Syllabus | None, at: Mapping[str, Any] | None, time: str | None
    ) -> Page:
        """With one opening and one part, which ends with the methods and has nothing on sites."""

    def describe_subject(
        self, run: Run, child: Block, syllabus: Syllabus | None, time: str | None
    ) -> tuple[Opening, list[Section]]: ...

    def site_shares(self, tree: xr.DataTree) -> pd.DataFrame:
        """`site`, `component` and `share`, for the sites that have enough subjects with data."""

    def site_tables(self, tree: xr.DataTree, sites: list[str]) -> list[Item]:
        """What follows the chart of those shares."""


def pages_of(tree: xr.DataTree) -> Pages:
    return model_of(tree).load("pages")
