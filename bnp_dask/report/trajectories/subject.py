"""The class, the curve and the forecast on one child's page."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bnp_dask.report.common.canvas import INK, MUTED, Chart, Panel
from bnp_dask.report.common.document import Item, Opening, Section, Table, wide_tables
from bnp_dask.report.common.marks import BLUE
from bnp_dask.report.common.wording import chance, counted, estimate, number, percent
from bnp_dask.report.trajectories.curves import MAX_PANELS, Setting, name_target
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.queries import read_as
from bnp_dask.runs.run import Run, table_of
from bnp_dask.trajectories.design.recipe import DAYS
from bnp_dask.trajectories.queries import forecasts
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_storage.stores.block import Block

CLEAR = 0.8
LISTED_TIMES = 4


@dataclass(frozen=True)
class Course:
    """A subject's usable visits in order of time, and their forecast from the first of those onwards."""

    setting: Setting
    times: np.ndarray
    seen: np.ndarray
    forecast: pd.DataFrame

    @property
    def ahead(self) -> pd.DataFrame:
        return self.forecast[self.forecast.index > self.times[-1]]


def course_of(run: Run, child: Block, time: str | None) -> Course | None:
    """The forecast ends with the likeliest class's follow-up. Other predictors stay as at the last visit."""
    posterior = Posterior.from_tree(run.tree)
    recipe = posterior.design.recipe
    setting, history = Setting.of(recipe, run.tree, time=time), read_as(child, recipe.no_rows())
    frame = recipe.frame(history)
    if setting.time is None or not recipe.used(frame).any():
        return None
    frame = frame[recipe.used(frame)].sort_values(setting.time)
    times = frame[setting.time].to_numpy(float)
    likeliest = child.per_subject[MEMBERSHIP][0].argmax()
    end = schema.FOLLOW_UP.read(run.tree)[likeliest, 1] if setting.summarised else setting.ranges[setting.time]["high"]
    grid = np.union1d(setting.grid((times[0], max(end, times[-1]))), times[-1:])
    rows = history.rows.loc[[frame.index[-1]] * len(grid)].reset_index(drop=True)
    if setting.time in recipe.dates:
        rows[setting.time] += pd.to_timedelta((grid - times[-1]) * DAYS[recipe.time_unit], unit="D")
    else:
        rows[setting.time] = grid
    forecast = forecasts.forecast(posterior, history, replace(history, sizes=np.array([len(grid)]), rows=rows))
    return Course(setting, times, recipe.target_values(frame), pd.DataFrame(forecast, grid))


def course_chart(course: Course | None) -> Chart:
    if course is None:
        return Chart("There is no curve to draw: it needs a usable visit, and a numeric predictor such as time.")
    recipe, grid, last = course.setting.recipe, course.forecast.index.to_numpy(), course.times[-1]

    def draw(d: int, target: str, axes: Axes) -> None:
        mean, lower, upper = (course.forecast[f"{target}_{part}"] for part in ("mean", "lower", "upper"))
        if not recipe.families[target].is_probability:
            axes.fill_between(grid, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(mean[grid <= last], color=BLUE)
        axes.plot(mean[grid >= last], color=BLUE, linestyle="--")
        axes.axvline(last, color=MUTED, linewidth=0.7, linestyle=":")
        axes.plot(course.times, course.seen[:, d], "o", color=INK)
        name_target(axes, course.setting, target)

    caption = "Dots are this person's visits, and the line is their own curve."
    caption += " It is dashed after the last visit, where it is a forecast." * bool(len(course.ahead))
    caption += " The band should hold 90% of new measurements." * course.setting.has_intervals
    caption += " Other predictors stay as they were at the last visit." * bool(course.setting.held)
    targets = enumerate(recipe.targets[:MAX_PANELS])
    return Chart(caption, [Panel(f"This person's {name}", partial(draw, d, name)) for d, name in targets])


def _forecast(course: Course) -> list[Item]:
    ahead, recipe = course.ahead, course.setting.recipe
    if ahead.empty:
        return ["There is no forecast, since this person has been followed for as long as their class has."]
    ahead, cells = ahead.iloc[::-1].iloc[:: -(-len(ahead) // LISTED_TIMES)].iloc[::-1], {}
    for target in recipe.targets:
        figures = ahead[[f"{target}_{part}" for part in ("mean", "lower", "upper")]].to_numpy()
        cells[target] = [
            percent(mean) if recipe.families[target].is_probability else estimate(mean, *ends)
            for mean, *ends in figures
        ]
    table = pd.DataFrame(cells, ahead.index.map(number)).rename_axis(course.setting.label)
    return [*wide_tables("Forecast" + ", with 90% intervals" * course.setting.has_intervals, table)]


def describe_course(run: Run, child: Block, time: str | None) -> tuple[Opening, list[Section]]:
    membership, course = child.per_subject[MEMBERSHIP][0], course_of(run, child, time)
    if np.isnan(membership).any():
        found = "This person has no visit with a target and all the predictors, and so no class."
        return Opening(found, "", [], "Course over time"), []
    classes: Any = table_of(run.tree, "classes")
    best, shown = membership.argmax(), [chance(p) for p in membership]
    items: list[Item] = [course_chart(course), *(_forecast(course) if course else [])]
    found, sure = "The cohort has one class.", f"This rests on {counted(len(child.rows), 'visit')}."
    if len(membership) > 1:
        found = (
            f"This person's course is most like that of class {run.ids[best]}, which holds "
            f"{percent(classes['share'][best])} of the cohort."
        )
        sure += f" The chance of that class is {shown[best]}"
        sure += "." if membership[best] >= CLEAR else ", so another is quite possible. The forecast allows for that."
        columns = {"Class": run.ids, "Chance": shown, "In the cohort": classes["share"].map(percent)}
        items.append(Table("The chance of each class", columns, marked=list(membership == membership[best])))
    cautions = ["A forecast assumes that things go on as they did for similar people in the cohort."]
    if not run.summary["converged"]:
        cautions.append("The cohort's fit did not converge, so these figures are approximate.")
    return Opening(found, sure, cautions, "Course over time"), [Section("Curve and forecast", items)]
