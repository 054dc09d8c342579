"""Shares by site, for either model, and whether the sites differ by more than chance."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize
from scipy.special import ndtr

from bnp_dask.numerics.normal import FALSE_ALARMS, Z95
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Item, Section, wide_tables
from bnp_dask.report.common.marks import heat_panels
from bnp_dask.report.common.names import called, key_to, labels
from bnp_dask.report.common.pages import pages_of
from bnp_dask.runs.summary import model_of, summary_in
from bnp_dask.wording import counted, estimates, natural_key, percent

MAX_ANNOTATED, MAX_TOLD = 400, 4


def shown_sites(tree: xr.DataTree) -> list[str]:
    """Those whose shares are stored, which have enough subjects with data."""
    if not summary_in(tree)["sites"]:
        return []
    return sorted(set(pages_of(tree).site_shares(tree)["site"]), key=natural_key)


def compared(shares: pd.DataFrame, sizes: pd.Series, cohort: pd.DataFrame) -> pd.DataFrame:
    """`shares` by site and component, with each one's share `elsewhere`, and whether it `differs` or is `lacking`.

    `cohort` has each component's share and bounds. Their width tells what uncertain membership adds to the error.
    """
    size = shares["site"].map(sizes).astype(float)
    total, held = (of.groupby(shares["component"]).transform("sum") for of in (size, size * shares["share"]))
    overall, elsewhere = held / total, (held - size * shares["share"]) / (total - size)
    counted_as = cohort["share"] * (1 - cohort["share"]) / ((cohort["upper"] - cohort["lower"]) / (2 * Z95)) ** 2
    worth = shares["component"].map(counted_as / sizes.sum()).clip(upper=1).fillna(1)
    scarcity = (1 / size + 1 / (total - size)) / worth
    gap = (shares["share"] - elsewhere).abs() - scarcity / 2  # Yates's correction
    p = 2 * ndtr(-gap / np.sqrt(overall * (1 - overall) * scarcity + 1e-12))
    differs = p < FALSE_ALARMS / len(shares)
    return shares.assign(elsewhere=elsewhere, differs=differs, lacking=differs & (shares["share"] * size < 1))


def site_comparison(tree: xr.DataTree) -> pd.DataFrame:
    pages = pages_of(tree)
    return compared(pages.site_shares(tree), pd.Series(summary_in(tree)["sites"]), pages.cohort_shares(tree))


def site_verdict(tree: xr.DataTree) -> str:
    model, sites = model_of(tree), shown_sites(tree)
    if len(sites) < 2 or summary_in(tree)["n_components"] <= model.exclusive:
        return ""
    rows = site_comparison(tree).query("differs")
    if rows.empty:
        return f"The {len(sites)} sites have these {model.plural} in shares that differ by no more than chance."
    rows = rows.assign(gap=(rows["share"] - rows["elsewhere"]).abs()).sort_values(["lacking", "gap"], ascending=False)
    told = [
        f"{row.site} has {'nobody' if row.lacking else percent(row.share)} {'in' if model.exclusive else 'with'} "
        f"{called(tree, [row.component])}, against {percent(row.elsewhere)} elsewhere"
        for row in rows.head(MAX_TOLD).itertuples()
    ]
    more = f" {counted(len(rows) - MAX_TOLD, 'more difference')} can be seen in the table." * (len(rows) > MAX_TOLD)
    return f"The sites differ by more than chance: {'; '.join(told)}.{more}"


def site_shares(tree: xr.DataTree) -> Chart:
    model, sites = model_of(tree), shown_sites(tree)
    if not sites:
        return Chart(f"There is no site of at least {MIN_GROUP_SIZE} subjects with a {model.noun} to show.")
    shares = pages_of(tree).site_shares(tree).pivot(index="site", columns="component", values="share").loc[sites]
    scale = Normalize(0, min(1, round(shares.to_numpy().max() + 0.05, 1)))
    annotate = shares.size <= MAX_ANNOTATED
    return Chart(
        f"The share of each site's subjects {'in' if model.exclusive else 'with'} each {model.noun}.{key_to(tree)}",
        heat_panels(shares, model.noun.capitalize(), "Share of the site", scale, percent, annotate=annotate),
    )


def _share_tables(tree: xr.DataTree, sites: list[str]) -> list[Item]:
    rows = site_comparison(tree)
    starred = zip(estimates(rows, "share", percent), rows["differs"], strict=True)
    rows = rows.assign(text=[text.replace("\n", " *\n" if differs else "\n") for text, differs in starred])
    cells = rows.pivot(index="site", columns="component", values="text").loc[sites].rename(columns=labels(tree))
    note = f"A star marks a share unlike the other sites', at the {FALSE_ALARMS:.0%} level for the whole table."
    caption = f"{model_of(tree).noun.capitalize()} shares by site, with 95% intervals"
    return [*wide_tables(caption, cells.rename_axis("Site"), note)]


def site_sections(tree: xr.DataTree, title: str = "Sites") -> list[Section]:
    summary, sites = summary_in(tree), shown_sites(tree)
    if len(summary["sites"]) < 2 or not summary["n_components"]:
        return []
    if model_of(tree).exclusive and summary["n_components"] == 1:
        return [Section(title, [f"The one class holds everyone at all {len(summary['sites'])} sites."])]
    items: list[Item] = [*filter(None, [site_verdict(tree)])]
    if hidden := len(summary["sites"]) - len(sites):
        items.append(f"Left out for having fewer than {MIN_GROUP_SIZE} subjects: {counted(hidden, 'site')}.")
    if sites:
        items += [*_share_tables(tree, sites), *pages_of(tree).site_tables(tree, sites)]
    if len(sites) > 1 and site_comparison(tree)["differs"].any():  # Shades of chance would look like findings.
        items.append(site_shares(tree))
    return [Section(title, items)]
