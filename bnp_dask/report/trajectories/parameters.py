"""A trajectories report's estimates: coefficients and their ratios, noise, random effects and learned links."""

import re
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import MUTED, Chart, Panel
from bnp_dask.report.common.document import Item, Table, wide_tables
from bnp_dask.report.common.names import labels
from bnp_dask.report.trajectories.charts import MAX_TARGETS
from bnp_dask.runs.run import table_of
from bnp_dask.settings import NONE
from bnp_dask.trajectories.families.monotone import Monotone
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_dask.trajectories.results.statements import normal_instead
from bnp_dask.wording import estimate, estimates, joined, number, percent

MAX_TERMS = 30
INTERCEPT, BASIS = "Intercept", re.compile(r"\b(bs|ns|poly)\(")
SHAPES = {
    "dispersion": ("Dispersion", "A count with the mean μ has the variance μ + dispersion × μ².", number),
    "zero_inflation": ("Extra zeros", "The chance that a visit's count is 0 whatever its rate.", percent),
}
THRESHOLDS = (
    "In log odds. A rating is as likely above a threshold as below it where the coefficients add up to that "
    "threshold. One is fixed at 0."
)


def _by_class(tree: xr.DataTree, rows: pd.DataFrame, across: str) -> pd.DataFrame:
    """The `text` of each class, or of all if the rows name none."""
    classes = rows["component"].map(lambda one: "All" if pd.isna(one) else labels(tree)[int(one)])
    cells = rows.assign(Class=classes).pivot(index="Class", columns=across, values="text")
    return cells.loc[classes.unique(), rows[across].unique()].fillna("")


def _ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """Without an intercept, terms can be levels and not contrasts. A column of a basis means nothing alone."""
    has_intercept = rows["name"].eq(INTERCEPT).any()
    rows = rows[[has_intercept and name != INTERCEPT and not BASIS.search(name) for name in rows["name"]]]
    figures = np.exp(np.minimum(rows[["mean", "lower", "upper"]].to_numpy(float), 700))
    return rows.assign(
        text=[estimate(mid, low, high, number if high > 2 * low else None) for mid, low, high in figures]
    )


def _coefficients(tree: xr.DataTree) -> list[Item]:
    table, recipe = pd.DataFrame(table_of(tree, "components")), read_recipe(tree)
    shared, summary, families = schema.SHARED.labelled(tree).to_series(), schema.summary_of(tree), recipe.families
    table = table[table["term"].isin(shared.index[:MAX_TERMS])]
    headings = [term + " (shared)" * bool(shared[term]) for term in table["term"]]
    table = table.assign(text=estimates(table, "mean"), name=table["term"], term=headings)
    units = "Posterior means with 95% intervals, in the data's own units unless a table names others."
    items: list[Item] = [" ".join([units, *normal_instead(summary, recipe)])]
    if len(families) > MAX_TARGETS or len(shared) > MAX_TERMS:
        items.append(f"Up to {MAX_TARGETS} targets and {MAX_TERMS} terms are shown. All are in components.csv.")
    for target, family in list(families.items())[:MAX_TARGETS]:
        rows, scale = table[table["target"] == target], family.coefficient_scale
        items += wide_tables(f"{target}, in {scale}" if scale else target, _by_class(tree, rows, "term"))
        if family.ratio and len(ratios := _ratios(rows)):
            held = " and the subject's random effects" * (summary["random"][target] != NONE)
            note = f"For one unit more of a term, with the other terms{held} held."
            items += wide_tables(f"{target}, as {family.ratio}s", _by_class(tree, ratios, "term"), note)
    return items


def _noise(tree: xr.DataTree, table: pd.DataFrame, pooled: str) -> list[Item]:
    families, items = read_recipe(tree).families, list[Item]()
    if len(spreads := table[table["parameter"] == "residual_sd"]):
        linked = [name for name in spreads["target"].unique() if families[name].coefficient_scale]
        note = f"For {joined(linked)}, on the scale of the coefficients. " * bool(linked) + pooled
        items += wide_tables("Residual standard deviations", _by_class(tree, spreads, "target"), note.strip())
    for parameter, (caption, note, show) in SHAPES.items():
        if len(rows := table[table["parameter"] == parameter]):
            items += wide_tables(
                caption, _by_class(tree, rows.assign(text=estimates(rows, "mean", show)), "target"), note
            )
    for target, rows in table[table["parameter"] == "threshold"].groupby("target", sort=False):
        texts = rows["text"].mask(rows["lower"] == rows["upper"], "0")
        items.append(
            Table(f"Thresholds of {target}", {"Between": rows["term"], "Estimate": texts}, ["Between"], THRESHOLDS)
        )
    return items


def _effects(tree: xr.DataTree, table: pd.DataFrame, pooled: str) -> list[Item]:
    effects, several = table[table["parameter"].str.startswith("random_")], schema.summary_of(tree)["n_components"] > 1
    if effects.empty:
        return []
    pairs = zip(effects["term"], effects["other_term"], strict=True)
    columns = {
        "Target": effects["target"],
        "Parameter": [f"Variance of {a}" if a == b else f"Covariance of {a} and {b}" for a, b in pairs],
        "Estimate": effects["text"],
    }
    caption = "Random effects" + ", common to all classes" * several
    if several and effects["component"].notna().any():
        caption, columns = "Random effects by class", {"Class": effects["component"].map(labels(tree)), **columns}
    return [Table(caption, columns, ["Target", "Parameter"], f"On the scale of the coefficients. {pooled}".strip())]


def links(tree: xr.DataTree) -> Chart:
    def draw(target: str, family: Monotone, axes: Axes) -> None:
        values = family.grid(200)
        axes.plot(values, family.working(values), color=marks.BLUE)
        axes.set_autoscale_on(False)
        axes.set(xlim=axes.dataLim.intervalx, ylim=axes.dataLim.padded(0.04 * axes.dataLim.height).intervaly)
        axes.axline((family.anchor, family.anchor), slope=1, color=MUTED, linewidth=0.8, linestyle=":")
        marks.name_axes(axes, f"{target}: learned link", target, "On the scale of the link")

    learned = [(name, one) for name, one in read_recipe(tree).families.items() if isinstance(one, Monotone)]
    panels = [Panel(f"The link of {name}", partial(draw, name, one), height=2.3) for name, one in learned[:MAX_TARGETS]]
    caption = (
        "The link takes a measured value to the scale of the coefficients, on which noise is normal. The dotted line "
        "leaves values as they are, and touches the link at the cohort's mean."
    )
    return Chart(caption, panels) if panels else Chart("No target has a learned link.")


def about_parameters(tree: xr.DataTree) -> list[Item]:
    table, summary, chart = pd.DataFrame(table_of(tree, "variances")), schema.summary_of(tree), links(tree)
    table, has_bands = table.assign(text=estimates(table, "mean")), summary["n_bands"] > summary["n_components"]
    pooled = "Of the whole class, with the differences between its bands." * has_bands
    drawn = [chart] if chart.panels else []
    return [*_coefficients(tree), *drawn, *_noise(tree, table, pooled), *_effects(tree, table, pooled)]
