"""The patterns' part of every page: see `report.common.pages.Pages`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bnp_dask.numerics.normal import Z95
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Page
from bnp_dask.report.common.pages import Portrait, Reading
from bnp_dask.report.patterns.names import names as names
from bnp_dask.report.patterns.opening import opening
from bnp_dask.report.patterns.sections import TITLE, pattern_table, sections, subtitle
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block


def run_page(tree: xr.DataTree, syllabus: Syllabus | None, at: Mapping[str, Any] | None, time: str | None) -> Page:
    if at or time:
        raise InputError("--at and --time apply to trajectories, and this is a run of patterns.")
    return Page(TITLE, subtitle(schema.summary_of(tree)), [opening(tree, syllabus)], {"": sections(tree, syllabus)})


def describe_subjects(run: Run, tree: xr.DataTree, children: Block, reading: Reading) -> Iterator[Portrait]:
    from bnp_dask.report.patterns import subject  # It loads the kernels, which a report can spare.

    return subject.describe_subjects(run, tree, children, reading)


def site_shares(tree: xr.DataTree) -> pd.DataFrame:
    """With Wilson's intervals."""
    summary = schema.summary_of(tree)
    index = pd.MultiIndex.from_product([schema.SITES.read(tree), summary["components"]], names=["site", "component"])
    rows = pd.DataFrame({"share": schema.SITE_SHARES.read(tree).ravel()}, index).reset_index()
    share, pull = rows["share"], Z95**2 / rows["site"].map(summary["sites"]).astype(float)
    middle, reach = share + pull / 2, (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return rows.assign(lower=(middle - reach).clip(0) / (1 + pull), upper=(middle + reach) / (1 + pull))


def cohort_shares(tree: xr.DataTree) -> pd.DataFrame:
    return pattern_table(tree).set_index("component").rename(columns={"prevalence": "share"})


def site_tables(tree: xr.DataTree, sites: list[str]) -> list[Item]:
    return []
