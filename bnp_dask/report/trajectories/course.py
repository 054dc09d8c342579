"""Subjects' own curves: their visits, their forecast to the next ones, and their class's mean."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from bnp_dask.report.common.canvas import INK, Chart
from bnp_dask.report.common.marks import BLUE, COLOURS
from bnp_dask.report.common.sketch import Sketch, Stroke
from bnp_dask.report.trajectories.curves import MAX_LABELS, MAX_PANELS, Setting
from bnp_dask.runs.queries import read_as
from bnp_dask.trajectories.design.recipe import DAYS, Recipe
from bnp_dask.trajectories.queries import forecasts
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.curves import CENTILES, centiles
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.wording import percent
from bnp_storage.stores.block import Block

NEXT_VISITS, POINTS = 3, 20


@dataclass(frozen=True)
class Course:
    setting: Setting
    times: np.ndarray
    seen: np.ndarray
    """(visit, target), of the usable visits in order of time."""
    grid: np.ndarray
    forecast: np.ndarray
    """(mean, lower, upper; target; time)"""
    of_class: np.ndarray | None
    """(target, time): the likeliest class's mean at the subject's predictors, if there are several classes."""
    ahead: np.ndarray
    """The times of the next visits."""
    followed_to: float
    latest: dict
    """The predictors at the last visit."""
    marks: np.ndarray
    """(target, centile), of the own curves of their class at the last visit."""

    def at(self, times: np.ndarray) -> np.ndarray:
        return self.forecast[..., np.searchsorted(self.grid, times)]

    def centile(self, d: int) -> str:
        own, marks = self.at(self.times[-1:])[0, d, 0], self.marks[d]
        if not marks[0] <= own <= marks[-1]:
            return f"below centile {CENTILES[0]}" if own < marks[0] else f"above centile {CENTILES[-1]}"
        return f"near centile {100 * ndtr(np.interp(own, marks, ndtri(np.array(CENTILES) / 100))):.0f}"


def _next_visits(setting: Setting, times: np.ndarray, usual_gap: float, end: float) -> np.ndarray:
    """At the subject's own pace of visits. Only the first may lie past the class's follow-up."""
    gaps = np.diff(np.unique(times))
    ahead = setting.after(times[-1], np.median(gaps) if len(gaps) else usual_gap, NEXT_VISITS)
    return ahead[: max(1, np.searchsorted(ahead, end, side="right"))]


def _moved_to(rows: pd.DataFrame, setting: Setting, times: np.ndarray, were: np.ndarray) -> pd.DataFrame:
    recipe, axis = setting.recipe, str(setting.time)
    if axis not in recipe.dates:
        return rows.assign(**{axis: times})
    return rows.assign(**{axis: rows[axis] + pd.to_timedelta((times - were) * DAYS[recipe.time_unit], unit="D")})


def courses_of(tree: xr.DataTree, block: Block, likeliest: np.ndarray, time: str | None) -> list[Course | None]:
    """None for a subject with no usable visit. Other predictors stay as they were at the last one."""
    posterior, summary, spans = Posterior.from_tree(tree), schema.summary_of(tree), schema.FOLLOW_UP.read(tree)
    recipe = posterior.design.recipe
    setting, history = Setting.of(recipe, tree, time=time), read_as(block, recipe.no_rows(), recipe.traits)
    frame, found = recipe.frame(history), list[Course | None]([None] * len(block))
    used = np.flatnonzero(recipe.used(frame)) if setting.time else np.zeros(0, int)
    if setting.time is None or not len(used):
        return found
    times, seen, extent = frame[setting.time].to_numpy(float), recipe.target_values(frame), setting.ranges[setting.time]
    used = used[np.lexsort((times[used], history.owners[used]))]
    who, starts = np.unique(history.owners[used], return_index=True)
    visits, classes = np.split(used, starts[1:]), likeliest[who]
    ends = spans[classes, 1] if setting.summarised else np.full(len(who), extent["high"])
    usual_gap = (extent["high"] - extent["low"]) / max(summary["n_observations"] / summary["n_subjects"] - 1, 1)
    aheads = [_next_visits(setting, times[own], usual_gap, end) for own, end in zip(visits, ends, strict=True)]
    grids = [
        np.union1d(setting.grid((times[own[0]], max([times[own[-1]], *ahead])), POINTS), [times[own[-1]], *ahead])
        for own, ahead in zip(visits, aheads, strict=True)
    ]
    last, sizes, everywhere = np.array([own[-1] for own in visits]), np.array([*map(len, grids)]), np.concatenate(grids)
    each = last.repeat(sizes)
    rows, history = history.rows.iloc[each].reset_index(drop=True), history.take(who)
    future = replace(history, sizes=sizes, rows=_moved_to(rows, setting, everywhere, times[each]))
    columns = forecasts.forecast(posterior, history, future)
    figures = np.array([[columns[f"{y}_{part}"] for y in recipe.targets] for part in ("mean", "lower", "upper")])

    def held_at(rows: np.ndarray) -> Setting:
        return replace(setting, held={name: frame[name].to_numpy()[rows] for name in setting.held})

    with np.errstate(all="ignore"):
        means = posterior.curves(held_at(each).values(everywhere), len(each))[0]
    marks = np.stack([of[:, 0] for of in centiles(posterior, held_at(last), times[last])], axis=1)
    latest = frame[list(setting.held)].iloc[last].to_dict("records") or [{}] * len(who)
    for n, (i, k, own) in enumerate(zip(who, classes, visits, strict=True)):
        part = slice(future.offsets[n], future.offsets[n + 1])
        curves = (grids[n], figures[..., part], means[k, :, part] if len(means) > 1 else None)
        found[i] = Course(setting, times[own], seen[own], *curves, aheads[n], ends[n], latest[n], marks[k, :, :, n])
    return found


def _or_more(recipe: Recipe) -> str:
    stepped = any(not (one.summation.is_conjugate or one.is_probability) for one in recipe.families.values())
    return ", or more where many share the value at its edge" * stepped


def _sketch(course: Course, d: int, target: str) -> Sketch:
    family, grid, (mean, lower, upper) = course.setting.recipe.families[target], course.grid, course.forecast[:, d]
    past, coming = grid <= course.times[-1], grid >= course.times[-1]
    strokes = [Stroke("line", grid[past], mean[past], BLUE), Stroke("dashed", grid[coming], mean[coming], BLUE)]
    strokes += [] if family.is_probability else [Stroke("band", grid, lower, BLUE, upper)]
    strokes += [] if course.of_class is None else [Stroke("dotted", grid, course.of_class[d], COLOURS[1])]
    strokes.append(Stroke("dots", course.times, course.seen[:, d], INK))
    levels = family.labels if len(family.labels) <= MAX_LABELS else {}
    levels = {share: percent(share) for share in (0, 0.25, 0.5, 0.75, 1)} if family.is_probability else levels
    return Sketch(strokes, target, course.setting.label, family.axis_label(target), family.bounds, levels)


def course_chart(course: Course | None) -> Chart:
    if course is None:
        return Chart("There is no curve to draw: it needs a usable visit, and a time axis.")
    recipe = course.setting.recipe
    caption = "Dots are this person's visits, and the blue line is their own curve."
    caption += " It is dashed after the last visit, where it is a forecast." * bool(len(course.ahead))
    caption += " The dotted orange line is their class's average." * (course.of_class is not None)
    caption += f" The shading should hold 90% of new measurements{_or_more(recipe)}." * course.setting.has_intervals
    caption += " Other predictors stay as they were at the last visit." * bool(course.setting.held)
    targets = enumerate(recipe.targets[:MAX_PANELS])
    return Chart(caption, [_sketch(course, d, name).panel(f"This person's {name}") for d, name in targets])
