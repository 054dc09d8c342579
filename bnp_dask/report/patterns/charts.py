"""The figures of a patterns run."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bnp_dask.patterns.results import schema
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import FAINT, MUTED, Chart, Panel
from bnp_dask.report.common.marks import BLUE, name_axes
from bnp_dask.report.common.names import key_to, labels
from bnp_dask.report.common.ratios import ratio_chart
from bnp_dask.report.common.sites import shown_sites
from bnp_dask.runs.run import table_of
from bnp_dask.runs.schema import Variable
from bnp_dask.wording import natural_key, percent, short

NO_PATTERN = "No pattern recurs in other children, so there is none to draw."
UNLISTED, NO_AREA = "Not in the syllabus", "No area"
MAX_TRACE_POINTS, MAX_CHAINS, MAX_SITES = 300, 7, 30


def task_areas(tree: xr.DataTree, syllabus: Syllabus | None) -> pd.Series:
    """Each task's area, in the order of the figures: areas as the syllabus first meets them."""
    tasks = sorted(schema.TASK_AXIS.read(tree).tolist(), key=natural_key)
    if syllabus is None:
        return pd.Series("", tasks)
    areas = pd.Series(syllabus.areas)
    areas = areas[areas.index.isin(tasks)]
    if areas.any():
        areas = areas.replace("", NO_AREA)
    areas = areas.iloc[np.argsort(areas.factorize()[0], kind="stable")]
    return areas.reindex([*areas.index, *(t for t in tasks if t not in syllabus.areas)], fill_value=UNLISTED)


def heat_map(tree: xr.DataTree, syllabus: Syllabus | None = None) -> Chart:
    areas = task_areas(tree, syllabus)
    extra = schema.MEAN.labelled(tree).to_pandas().T.loc[areas.index]
    if extra.empty:
        return Chart(NO_PATTERN)
    scale = PowerNorm(0.5, 0, 4 * np.ceil(extra.to_numpy().max() / 4))
    order = "in syllabus order" if syllabus else "in order of name"
    crowded = " There are too many to name; components.csv lists them all." * (len(extra) > marks.MAX_LABELLED)
    return Chart(
        "The extra learn units that each pattern adds to each task, for a child who has it at average "
        f"strength. Darker is harder, on a square-root scale. Tasks are {order}.{crowded}{key_to(tree)}",
        marks.heat_panels(extra, "Pattern", "Extra learn units", scale, "{:,.0f}".format, areas.tolist()),
    )


def prevalence(tree: xr.DataTree) -> Chart:
    fields = (schema.PREVALENCE_MEAN, schema.PREVALENCE_LOWER, schema.PREVALENCE_UPPER)
    rows = pd.DataFrame({field.name: field.labelled(tree).to_series() for field in fields}).rename(index=labels(tree))
    if rows.empty:
        return Chart(NO_PATTERN)
    return Chart(
        "The share of children who have each pattern, with its 95% interval. A child can have several, or none.",
        [marks.share_panel("Prevalence", "Share of children", rows)],
    )


def subgroups(tree: xr.DataTree) -> Chart:
    sizes, ids = schema.SUBGROUP_SIZES.read(tree), schema.IDS.read(tree)

    def draw(axes: Axes) -> None:
        places = np.arange(len(sizes))
        axes.bar_label(axes.barh(places, sizes, color=BLUE), fmt="{:,.0f}", padding=3, size=8)
        name_axes(axes, "Subgroups", "Children")
        held = ["+".join(map(str, ids[has])) or "none" for has in schema.COMBINATIONS.read(tree)]
        numbers = schema.SUBGROUP_IDS.read(tree)
        axes.set_yticks(places, [f"{n} (has {short(label, 9)})" for n, label in zip(numbers, held, strict=True)])
        axes.set(ylim=(len(sizes) - 0.4, -0.6), xlim=(0, 1.25 * sizes.max()))

    panel = Panel("Children in each subgroup", draw, height=1.0 + 0.2 * len(sizes), left=1.45)
    return Chart(f"Each subgroup's size, with its patterns in brackets.{key_to(tree)}", [panel])


def missing_shares(tree: xr.DataTree, sites: list[str] | None = None) -> pd.DataFrame:
    """(task, site): the share of children with no count. Without `sites`, one column for the cohort."""
    observed, subjects = (
        counted.sel(site=sites) if sites else counted.sum("site").expand_dims(site=["all"])
        for counted in (schema.OBSERVED.labelled(tree), schema.SUBJECTS.labelled(tree))
    )
    shares = 1 - observed / subjects
    return pd.DataFrame(shares.to_numpy().T, schema.TASK_AXIS.read(tree), shares["site"].to_numpy())


def missing(tree: xr.DataTree, syllabus: Syllabus | None = None) -> Chart:
    areas, sites = task_areas(tree, syllabus), shown_sites(tree)[:MAX_SITES]
    edges = np.arange(len(areas) + 1) + 0.5
    across = f"Task, in {'syllabus order' if syllabus else 'order of name'}"

    def overall(axes: Axes) -> None:
        axes.stairs(missing_shares(tree)["all"][areas.index], edges, fill=True, color=BLUE)
        name_axes(axes, "Missing, by task", across, "Children with no count")
        axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
        marks.as_percent(axes.yaxis)
        marks.as_whole(axes.xaxis)

    def by_site(axes: Axes) -> None:
        cells, box = (missing_shares(tree, sites).loc[areas.index].T, (edges[0], edges[-1], len(sites) - 0.5, -0.5))
        axes.imshow(cells, cmap="Blues", norm=Normalize(0, 1), aspect="auto", interpolation="none", extent=box)
        name_axes(axes, "Missing, by site", across)
        axes.set_yticks(range(len(sites)), [short(site, 12) for site in sites])
        marks.as_whole(axes.xaxis)

    panels, caption = ([Panel("Missing counts by task", overall)], "The share of children with no count for each task.")
    if len(sites) > 1:
        panels.append(Panel("Missing counts by site", by_site, height=max(2.8, 0.8 + 0.16 * len(sites)), left=1))
        caption += " By site, white is none missing and the darkest blue is all."
        caption += f" The first {MAX_SITES} sites are shown." * (len(shown_sites(tree)) > MAX_SITES)
    return Chart(caption, panels)


def _predicted(tree: xr.DataTree, axes: Axes) -> None:
    cells, predicted, observed, squares = schema.BINS.read(tree)
    predicted, observed = predicted / cells, observed / cells
    error = 2 * np.sqrt(np.maximum(squares / cells - observed**2, 0) / cells)
    ends = predicted.min() / 2.3, max(predicted.max(), observed.max()) * 2.3
    name_axes(axes, "Predicted against observed", "Predicted count", "Mean observed count")
    axes.plot(ends, ends, color=MUTED, linewidth=0.8, linestyle="--")
    axes.errorbar(predicted, observed, error, fmt="o", color=BLUE, linewidth=1)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 200 * ends[0] else (1,)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _coverage(tree: xr.DataTree, axes: Axes) -> None:
    covered = schema.COVERED.labelled(tree).to_series()
    axes.plot([0.4, 1], [0.4, 1], color=MUTED, linewidth=0.8, linestyle="--")
    axes.plot(covered.index, covered, "o-", color=BLUE, clip_on=False)
    for stated, found in covered.items():
        axes.annotate(percent(found), (stated, found), (-3, 6), textcoords="offset points", ha="center", size=8)
    name_axes(axes, "Calibration", "Stated coverage of the interval", "Counts inside it")
    axes.set(xlim=(0.4, 1), ylim=(min(0.4, covered.min()), 1.08))
    marks.as_percent(axes.xaxis)
    marks.as_percent(axes.yaxis)


def calibration(tree: xr.DataTree) -> Chart:
    cells = schema.HELD_OUT_CELLS.read(tree)
    if not schema.BINS.read(tree).size:
        return Chart("There are too few counts to check the forecasts.")
    return Chart(
        f"{cells:,} counts were hidden and forecast from the same child's other counts. Points are groups "
        "of similar forecasts, with two standard errors; the dashed lines are perfect agreement. Intervals "
        "of whole counts are conservative: they include both ends, so they cover more than they state, "
        "most of all when counts are small. The patterns themselves were learned with these counts, so new "
        "data may do worse.",
        [
            Panel("Predicted against observed counts", partial(_predicted, tree)),
            Panel("Stated against actual coverage", partial(_coverage, tree)),
        ],
    )


def traces(tree: xr.DataTree) -> Chart:
    def draw(trace: Variable, title: str, unit: str, axes: Axes) -> None:
        chains = trace.read(tree)
        draws = np.arange(0, chains.shape[1], -(-chains.shape[1] // MAX_TRACE_POINTS))
        for number, chain in enumerate(chains):
            shade = marks.colour(number) if number < MAX_CHAINS else FAINT
            axes.plot(1 + draws, chain[draws], color=shade, linewidth=0.9, linestyle=marks.DASHES[number % 4])
        name_axes(axes, title, "Kept draw", unit)
        if trace is schema.PATTERNS_TRACE:
            marks.as_whole(axes.yaxis)
        ends = [(1 + draws[-1], c[draws[-1]], str(n + 1), marks.colour(n)) for n, c in enumerate(chains)]
        marks.label_ends(axes, ends[:MAX_CHAINS])

    return Chart(
        "One numbered line for each chain. Chains that agree overlap, with no drift. The count of patterns "
        "includes those too small, faint or short-lived to report.",
        [
            Panel(
                "Log density by draw",
                partial(draw, schema.LOG_DENSITY_TRACE, "Fit", "Log density per count"),
                left=0.85,
            ),
            Panel("Patterns by draw", partial(draw, schema.PATTERNS_TRACE, "Patterns in a draw", "Patterns")),
        ],
    )


def pace(tree: xr.DataTree) -> Chart:
    if (table := table_of(tree, "pace")) is None:
        return Chart("Nothing was fitted to the pace. Fit with --covariates.")
    caption = "What one unit of each covariate multiplies a child's learn units by, on every task."
    return ratio_chart(caption, "Ratio of learn units", {"Pace": table})
