"""The trajectories' part of every page: see `report.common.pages.Pages`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Item, Opening, Page, Section, Table, wide_tables
from bnp_dask.report.trajectories.sections import TITLE, opening, sections, subtitle
from bnp_dask.runs.run import Run, table_of
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import estimates, number, percent, whole
from bnp_storage.stores.block import Block


def run_page(tree: xr.DataTree, syllabus: object, at: Mapping[str, Any] | None, time: str | None) -> Page:
    return Page(TITLE, subtitle(schema.summary_of(tree)), [opening(tree)], {"": sections(tree, at, time)})


def describe_subject(run: Run, child: Block, syllabus: object, time: str | None) -> tuple[Opening, list[Section]]:
    from bnp_dask.report.trajectories.subject import describe_course  # It loads the kernels, which a report can spare.

    return describe_course(run, child, time)


def site_shares(tree: xr.DataTree) -> pd.DataFrame:
    return table_of(tree, "sites")


def site_tables(tree: xr.DataTree, sites: list[str]) -> list[Item]:
    shares = site_shares(tree)
    shares = shares.assign(text=estimates(shares, "share", percent))
    cells = shares.pivot(index="site", columns="component", values="text").loc[sites]
    tables = wide_tables("Class shares by site, with 95% intervals", cells.add_prefix("Class ").rename_axis("Site"))
    if (checked := table_of(tree, "validation")) is not None:
        tables.append(_validation(checked.set_index("site").loc[sites]))
    return [*tables]


def _validation(checked: pd.DataFrame) -> Table:
    columns = {
        "Site": checked.index,
        "Subjects": checked["subjects"].map(whole),
        "Gain": checked["gain_over_one_class"].map(number),
        "Agreement": checked["agreement"].map(percent),
        "Holds": checked["holds"].map({True: "yes", False: "no"}),
    }
    note = (
        "Each site is left out in turn. Gain is the log density per subject that the other sites' "
        "classes add over one class. Agreement is the share of its subjects whom those classes and the "
        "site's own put in the same class."
    )
    return Table("Do the classes hold at each site?", columns, ["Site"], note)
