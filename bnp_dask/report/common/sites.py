"""Shares by site, for either model."""

import xarray as xr
from matplotlib.colors import Normalize

from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Item, Section
from bnp_dask.report.common.marks import heat_panels
from bnp_dask.report.common.pages import pages_of
from bnp_dask.runs.summary import model_of, summary_in
from bnp_dask.wording import counted, natural_key, percent

MAX_ANNOTATED = 400


def shown_sites(tree: xr.DataTree) -> list[str]:
    """Those whose shares are stored, which have enough subjects with data."""
    if not summary_in(tree)["sites"]:
        return []
    return sorted(set(pages_of(tree).site_shares(tree)["site"]), key=natural_key)


def site_shares(tree: xr.DataTree) -> Chart:
    model, sites = model_of(tree), shown_sites(tree)
    if not sites:
        return Chart(f"There is no site of at least {MIN_GROUP_SIZE} subjects with a {model.noun} to show.")
    shares = pages_of(tree).site_shares(tree).pivot(index="site", columns="component", values="share").loc[sites]
    scale = Normalize(0, min(1, round(shares.to_numpy().max() + 0.05, 1)))
    annotate = shares.size <= MAX_ANNOTATED
    return Chart(
        f"The share of each site's subjects {'in' if model.exclusive else 'with'} each {model.noun}.",
        heat_panels(shares, model.noun.capitalize(), "Share of the site", scale, percent, annotate=annotate),
    )


def site_sections(tree: xr.DataTree, title: str = "Sites") -> list[Section]:
    summary, sites = summary_in(tree), shown_sites(tree)
    if len(summary["sites"]) < 2 or not summary["n_components"]:
        return []
    if model_of(tree).exclusive and summary["n_components"] == 1:
        return [Section(title, [f"The one class holds everyone at all {len(summary['sites'])} sites."])]
    items: list[Item] = [site_shares(tree)]
    if hidden := len(summary["sites"]) - len(sites):
        items.append(f"Left out for having fewer than {MIN_GROUP_SIZE} subjects: {counted(hidden, 'site')}.")
    if sites:
        items += pages_of(tree).site_tables(tree, sites)
    return [Section(title, items)]
