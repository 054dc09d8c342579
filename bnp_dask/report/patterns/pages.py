"""The patterns' part of every page: see `report.common.pages.Pages`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bnp_dask.patterns.results import schema
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Opening, Page, Section
from bnp_dask.report.patterns.sections import TITLE, opening, sections, subtitle
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block


def run_page(tree: xr.DataTree, syllabus: Syllabus | None, at: Mapping[str, Any] | None, time: str | None) -> Page:
    if at or time:
        raise InputError("--at and --time apply to trajectories, and this is a run of patterns.")
    return Page(TITLE, subtitle(schema.summary_of(tree)), [opening(tree)], {"": sections(tree, syllabus)})


def describe_subject(
    run: Run, child: Block, syllabus: Syllabus | None, time: str | None
) -> tuple[Opening, list[Section]]:
    from bnp_dask.report.patterns.subject import describe_patterns  # It loads the kernels, which a report can spare.

    return describe_patterns(run, child, syllabus)


def site_shares(tree: xr.DataTree) -> pd.DataFrame:
    keys = [schema.SITES.read(tree), schema.summary_of(tree)["components"]]
    index = pd.MultiIndex.from_product(keys, names=["site", "component"])
    return pd.DataFrame({"share": schema.SITE_SHARES.read(tree).ravel()}, index).reset_index()


def site_tables(tree: xr.DataTree, sites: list[str]) -> list[Item]:
    """These shares have no intervals, so the chart says all."""
    return []
