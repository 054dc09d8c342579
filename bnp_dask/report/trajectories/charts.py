"""The figures that judge a trajectories run: classification and residuals."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import INK, MUTED, Chart, Panel
from bnp_dask.report.common.marks import BLUE, name_axes
from bnp_dask.report.trajectories.curves import Setting, binned
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_dask.trajectories.results.statements import groups_bands
from bnp_dask.wording import joined

MAX_TARGETS = 12


def stored_setting(tree: xr.DataTree) -> Setting:
    return Setting.of(read_recipe(tree), tree)


def classification(tree: xr.DataTree) -> Chart:
    subjects = schema.CERTAINTY.read(tree)

    def draw(axes: Axes) -> None:
        axes.stairs(subjects, np.linspace(0, 1, len(subjects) + 1), fill=True, color=BLUE)
        name_axes(axes, "Certainty of classification", "Probability of the likeliest class", "Subjects")
        axes.set_xlim(0, 1)
        marks.as_percent(axes.xaxis)
        marks.as_whole(axes.yaxis)

    caption = "How probable each subject's likeliest class is. Well-separated classes pile up at the right."
    return Chart(caption, [Panel("Histogram of each subject's largest probability", draw)])


def residuals(tree: xr.DataTree) -> Chart:
    setting = stored_setting(tree)
    targets, families = setting.recipe.targets, setting.recipe.families
    by_row = [name for name, family in families.items() if not family.summation.is_conjugate]
    # Format 1 kept a binary target's Pearson residuals, which are not normal.
    quantile, pearson = (by_row, []) if schema.summary_of(tree)["format"] > 1 else ([], by_row)
    spread_out = [name for name in targets if name not in pearson]
    names = [f"{'Quantile' if name in quantile else 'Standardised'} residual" for name in targets]

    def over_time(d: int, axes: Axes) -> None:
        when, mean, sd, visits = binned(schema.RESIDUALS.read(tree)[:, d])
        axes.fill_between(when, mean - sd, mean + sd, color=BLUE, alpha=0.15, linewidth=0)
        for level in (-1, 0, 1):
            axes.axhline(level, color=MUTED, linewidth=0.7, linestyle=":" if level else "-")
        axes.vlines(when, mean - 2 * sd / np.sqrt(visits), mean + 2 * sd / np.sqrt(visits), color=BLUE, linewidth=1)
        axes.plot(when, mean, "o", color=BLUE, markersize=3)
        name_axes(axes, f"{targets[d]}: over time", setting.label, names[d])

    def shape(d: int, axes: Axes) -> None:
        middles, visits = schema.RESIDUAL_BINS.read(tree), schema.HISTOGRAM.read(tree)[d]
        step, smooth = middles[1] - middles[0], np.linspace(-5, 5, 101)
        axes.stairs(visits, np.append(middles, middles[-1] + step) - step / 2, fill=True, color=BLUE, alpha=0.5)
        axes.plot(smooth, visits.sum() * step * np.exp(-(smooth**2) / 2) / np.sqrt(2 * np.pi), color=INK, linewidth=1)
        name_axes(axes, f"{targets[d]}: distribution", names[d], "Visits")

    panels = []
    for d, target in enumerate(targets[:MAX_TARGETS]):
        if setting.time:
            panels.append(Panel(f"Residuals of {target} over time", partial(over_time, d), height=2.3))
        if target in spread_out:
            panels.append(Panel(f"Histogram of the residuals of {target}", partial(shape, d), height=2.3))
    if not panels:
        return Chart("Binary targets with no time axis have no residual figure.")
    part = "band" if groups_bands(tree) else "class"
    caption = f"Residuals under each subject's likeliest {part} and own effects."
    if quantile:
        caption += (
            f" Those of {joined(quantile)} are randomised quantile residuals, given the subject's other visits: they "
            "are standard normal if the family holds."
        )
    if setting.time:
        caption += (
            " Over time, the means (with two standard errors) should stay near 0, and the shaded standard "
            "deviation near the dotted lines. A bend asks for a more flexible formula."
        )
    if spread_out:
        caption += " A histogram should follow its normal curve: skew or heavy tails "
        caption += "call for more bands, or another family." if groups_bands(tree) else "can pass for extra classes."
    caption += f" The first {MAX_TARGETS} targets are drawn." * (len(targets) > MAX_TARGETS)
    return Chart(caption, panels)
