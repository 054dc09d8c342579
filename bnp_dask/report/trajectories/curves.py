"""Each class's curves over a summary of the data, at stated values of the other predictors."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import FAINT, Chart, Panel
from bnp_dask.report.common.names import key_to
from bnp_dask.settings import NONE
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.trajectories.results.setting import Setting as StatedSetting
from bnp_dask.trajectories.results.statements import effects_by_target
from bnp_dask.wording import joined, number

MAX_PANELS, MAX_LABELS = 24, 11
MARGIN = 0.04
CLASSES_IN_PANEL = len(marks.COLOURS)
UNADJUSTED = " Points are not adjusted for other predictors or for who drops out, so they can stray from the line."


class Setting(StatedSetting):
    """With the words for it."""

    @property
    def label(self) -> str:
        if self.time not in self.recipe.dates:
            return self.time or ""
        return f"{self.recipe.time_unit.capitalize()} since {self.recipe.time_origin or 'the first visit'}"

    @property
    def has_intervals(self) -> bool:
        """Whether any target's new values have an interval worth drawing."""
        return not all(family.is_probability for family in self.recipe.families.values())

    @property
    def statement(self) -> str:
        values = [f"{name} = {v if isinstance(v, str) else number(v)}" for name, v in self.held.items()]
        outside = [
            name
            for name, value in self.held.items()
            if name in self.ranges and not self.ranges[name]["low"] <= float(value) <= self.ranges[name]["high"]
        ]
        warning = f" That is outside the data's range of {joined(outside)}." * bool(outside)
        return f" Other predictors are held at {joined(values, 200)}.{warning}" * bool(values)


def name_target(axes: Axes, setting: Setting, target: str, title: str = "") -> None:
    """And keep the axis within the target's range. Call it once all is drawn."""
    family = setting.recipe.families[target]
    marks.name_axes(axes, title or target, setting.label, family.axis_label(target))
    if np.isfinite(family.bounds).any():
        low, high = family.bounds if family.levels else np.clip(axes.get_ylim(), *family.bounds)
        axes.set_ylim(low - MARGIN * (high - low), high + MARGIN * (high - low))
    if family.is_probability:
        marks.as_percent(axes.yaxis)
    elif 0 < len(family.labels) <= MAX_LABELS:
        marks.name_rows(axes, family.labels)


def binned(sums: np.ndarray) -> tuple[np.ndarray, ...]:
    """The time, mean, standard deviation and visits of each stored bin that holds any."""
    visits, total, squares, time = sums[:, sums[0] > 0]
    return (time / visits, total / visits, np.sqrt(np.maximum(squares / visits - (total / visits) ** 2, 0)), visits)


def class_means(
    tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None
) -> tuple[Setting, list[np.ndarray], list[np.ndarray]]:
    """Each class's times, and its (mean, lower, upper; target; time)."""
    posterior = Posterior.from_tree(tree)
    setting = Setting.of(posterior.design.recipe, tree, at, time)
    grids = [setting.grid(span if setting.summarised else None) for span in schema.FOLLOW_UP.read(tree)]
    times = np.concatenate(grids)
    with np.errstate(all="ignore"):  # a rounded range may reach the 0 of a logarithm
        everywhere = posterior.curves(setting.values(times), len(times))
    parts = np.split(everywhere, np.cumsum([len(grid) for grid in grids])[:-1], axis=-1)
    return setting, grids, [np.where(np.isfinite(part[:, k]), part[:, k], np.nan) for k, part in enumerate(parts)]


def class_curves(tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None) -> Chart:
    (setting, grids, curves), ids = class_means(tree, at, time), schema.summary_of(tree)["components"]
    targets = setting.recipe.targets

    def over_time(d: int, chosen: np.ndarray, title: str, axes: Axes) -> None:
        for k in np.setdiff1d(np.arange(len(ids)), chosen):
            axes.plot(grids[k], curves[k][0, d], color=FAINT, linewidth=0.8, zorder=1)
        ends = []
        for k in chosen:
            (mean, lower, upper), shade = curves[k][:, d], marks.colour(k)
            axes.fill_between(grids[k], lower, upper, color=shade, alpha=0.18, linewidth=0)
            axes.plot(grids[k], mean, color=shade)
            if setting.summarised:
                when, seen, _, _ = binned(schema.OBSERVED.read(tree)[:, k, d])
                shape = marks.MARKERS[k % len(marks.MARKERS)]
                axes.plot(when, seen, shape, color=shade, markerfacecolor="white", markersize=3.5)
            ends += [(grids[k][i], mean[i], str(ids[k]), shade) for i in np.flatnonzero(~np.isnan(mean))[-1:]]
        name_target(axes, setting, targets[d], title)
        marks.label_ends(axes, ends)

    def by_class(d: int, chosen: np.ndarray, title: str, axes: Axes) -> None:
        mean, lower, upper = np.array([curves[k][:, d, 0] for k in chosen]).T
        axes.vlines(chosen, lower, upper, color=marks.BLUE)
        axes.plot(chosen, mean, "o", color=marks.BLUE)
        name_target(axes, setting, targets[d], title)
        axes.set_xticks(chosen, [str(ids[k]) for k in chosen])
        axes.set(xlabel="Class", xlim=(chosen[0] - 0.5, chosen[-1] + 0.5))

    groups = np.array_split(np.arange(len(ids)), -(-len(ids) // CLASSES_IN_PANEL))
    shown, panels = targets[: MAX_PANELS // len(groups)], []
    for d, target in enumerate(shown):
        for group in groups:
            title = target + f": classes {ids[group[0]]} to {ids[group[-1]]}" * (len(groups) > 1)
            draw = partial(over_time if setting.time else by_class, d, group, title)
            panels.append(Panel(f"Each class's mean of {title}", draw, height=3.1, right=0.3))
    caption = _caption(setting) + key_to(tree) + _averaging(schema.summary_of(tree), setting)
    caption += " Grey lines are the other classes." * (len(groups) > 1 and bool(setting.time))
    caption += f" The first {len(shown)} of {len(targets)} targets are drawn." * (shown != targets)
    return Chart(caption, panels)


def _averaging(summary: schema.TrajectorySummary, setting: Setting) -> str:
    """Under a link, the mean over subjects is not the curve that the coefficients give."""
    families = setting.recipe.families
    linked = [name for name, terms in summary["random"].items() if terms != NONE and families[name].coefficient_scale]
    return f" Means are averaged over subjects' random effects: {effects_by_target(summary, linked)}." * bool(linked)


def _caption(setting: Setting) -> str:
    if setting.time is None:
        return f"Each class's mean with its 95% interval.{setting.statement}"
    lines = "Each numbered line is a class's mean, with its 95% interval shaded"
    if not setting.summarised:
        return f"{lines}, across the cohort's range, which may be wider than the class's own.{setting.statement}"
    return (
        f"{lines}, drawn only across that class's own follow-up. The interval is for the mean: single subjects "
        "vary more. Points are means of the observed visits, weighted by class "
        f"probability.{setting.statement}{UNADJUSTED}"
    )
