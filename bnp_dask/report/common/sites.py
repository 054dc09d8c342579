"""Shares by site, for either model."""

import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize

from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Item, Section, Table, wide_tables
from bnp_dask.report.common.marks import heat_panels
from bnp_dask.report.common.wording import counted, estimates, natural_key, number, percent, whole
from bnp_dask.runs.run import table_of

NOUNS = {"patterns": "pattern", "trajectories": "class"}
MAX_ANNOTATED = 400


def shown_sites(tree: xr.DataTree) -> list[str]:
    """Those whose shares are stored, which have enough subjects with data."""
    if not tree.attrs["summary"]["sites"]:
        return []
    table = table_of(tree, "sites")
    return sorted(set(tree["sites"]["site"].to_numpy() if table is None else table["site"]), key=natural_key)


def _by_site(tree: xr.DataTree, rows: pd.DataFrame, values: str) -> pd.DataFrame:
    return rows.pivot(index="site", columns="component", values=values).loc[shown_sites(tree)]


def _rows(tree: xr.DataTree) -> pd.DataFrame:
    if (table := table_of(tree, "sites")) is not None:
        return table.assign(text=estimates(table, "share", percent))
    shares = tree["sites"]["shares"].assign_coords(component=tree.attrs["summary"]["components"])
    table = shares.to_dataframe("share").reset_index()
    return table.assign(text=table["share"].map(percent))


def site_shares(tree: xr.DataTree) -> Chart:
    summary = tree.attrs["summary"]
    noun = NOUNS[summary["model"]]
    if not shown_sites(tree) or not summary["n_components"]:
        return Chart(f"There is no site of at least {MIN_GROUP_SIZE} subjects with a {noun} to show.")
    shares = _by_site(tree, _rows(tree), "share")
    scale = Normalize(0, min(1, round(shares.to_numpy().max() + 0.05, 1)))
    annotate = shares.size <= MAX_ANNOTATED
    return Chart(
        f"The share of each site's subjects {'with' if noun == 'pattern' else 'in'} each {noun}.",
        heat_panels(shares, noun.capitalize(), "Share of the site", scale, percent, annotate=annotate),
    )


def site_sections(tree: xr.DataTree, title: str = "Sites") -> list[Section]:
    summary, sites = tree.attrs["summary"], shown_sites(tree)
    if len(summary["sites"]) < 2 or not summary["n_components"]:
        return []
    items: list[Item] = [site_shares(tree)]
    if hidden := len(summary["sites"]) - len(sites):
        items.append(f"Left out for having fewer than {MIN_GROUP_SIZE} subjects: {counted(hidden, 'site')}.")
    if sites and summary["model"] == "trajectories":
        cells = _by_site(tree, _rows(tree), "text").add_prefix("Class ").rename_axis("Site")
        items += wide_tables("Class shares by site, with 95% intervals", cells)
    if sites and (checked := table_of(tree, "validation")) is not None:
        checked = checked.set_index("site").loc[sites]
        columns = {
            "Site": sites,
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
        items.append(Table("Do the classes hold at each site?", columns, ["Site"], note))
    return [Section(title, items)]
