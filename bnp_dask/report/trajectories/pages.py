"""The trajectories' part of every page: see `report.common.pages.Pages`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Item, Page, Table
from bnp_dask.report.common.names import called
from bnp_dask.report.common.pages import Portrait, Reading
from bnp_dask.report.common.sites import site_comparison
from bnp_dask.report.trajectories.names import names as names
from bnp_dask.report.trajectories.opening import opening
from bnp_dask.report.trajectories.sections import TITLE, sections, subtitle
from bnp_dask.runs.run import Run, table_of
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import number, percent, whole
from bnp_storage.stores.block import Block


def run_page(tree: xr.DataTree, syllabus: object, at: Mapping[str, Any] | None, time: str | None) -> Page:
    return Page(TITLE, subtitle(schema.summary_of(tree)), [opening(tree)], {"": sections(tree, at, time)})


def describe_subjects(run: Run, tree: xr.DataTree, children: Block, reading: Reading) -> Iterator[Portrait]:
    from bnp_dask.report.trajectories import subject  # It loads the kernels, which a report can spare.

    return subject.describe_subjects(run, tree, children, reading)


def site_shares(tree: xr.DataTree) -> pd.DataFrame:
    return table_of(tree, "sites")


def cohort_shares(tree: xr.DataTree) -> pd.DataFrame:
    return pd.DataFrame(table_of(tree, "classes")).set_index("component")


def site_tables(tree: xr.DataTree, sites: list[str]) -> list[Item]:
    if (checked := table_of(tree, "validation")) is None:
        return []
    checked, lacking = checked.set_index("site").loc[sites], site_comparison(tree).query("lacking")
    but = lacking.groupby("site")["component"].agg(lambda ids: f", but it lacks {called(tree, ids)}")
    columns = {
        "Site": checked.index,
        "Subjects": checked["subjects"].map(whole),
        "Gain": checked["gain_over_one_class"].map(number),
        "Agreement": checked["agreement"].map(percent),
        "Holds": [f"yes{but.get(site, '')}" if holds else "no" for site, holds in checked["holds"].items()],
    }
    note = (
        "Each site is left out in turn. Gain is the log density per subject that the other sites' "
        "classes add over one class. Agreement is the share of its subjects whom those classes and the "
        "site's own put in the same class."
    )
    return [Table("Do the classes hold at each site?", columns, ["Site", "Holds"], note)]
