"""The class, the curve and the forecast on one child's page."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from bnp_dask.formula.terms import columns_of
from bnp_dask.numerics.normal import Z95
from bnp_dask.report.common.canvas import INK, MUTED, Chart, Panel
from bnp_dask.report.common.document import Item, Opening, Section, Table, wide_tables
from bnp_dask.report.common.marks import BLUE
from bnp_dask.report.trajectories.curves import MAX_PANELS, Setting, name_target
from bnp_dask.runs.per_subject import MEMBERSHIP, Extras
from bnp_dask.runs.queries import read_as
from bnp_dask.runs.run import Run, table_of
from bnp_dask.settings import NONE
from bnp_dask.trajectories.design.recipe import DAYS, Recipe
from bnp_dask.trajectories.evaluation.classification import EFFECTS
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.queries import forecasts
from bnp_dask.trajectories.queries.new_data import as_fitted
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.curves import CENTILES, centile_table
from bnp_dask.trajectories.results.posterior import Posterior, read_recipe
from bnp_dask.trajectories.results.statements import groups_bands, subjects_differ
from bnp_dask.wording import chance, counted, estimate, joined, number, percent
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
    latest: pd.Series
    """The predictors at the last visit."""

    @property
    def ahead(self) -> pd.DataFrame:
        return self.forecast[self.forecast.index > self.times[-1]]


def course_of(run: Run, child: Block, time: str | None) -> Course | None:
    """The forecast ends with the likeliest class's follow-up. Other predictors stay as at the last visit."""
    posterior = Posterior.from_tree(run.tree)
    recipe = posterior.design.recipe
    setting, history = Setting.of(recipe, run.tree, time=time), read_as(child, recipe.no_rows(), recipe.traits)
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
    return Course(setting, times, recipe.target_values(frame), pd.DataFrame(forecast, grid), frame.iloc[-1])


def _or_more(recipe: Recipe) -> str:
    stepped = any(not (one.summation.is_conjugate or one.is_probability) for one in recipe.families.values())
    return ", or more where many share the value at its edge" * stepped


def course_chart(course: Course | None) -> Chart:
    if course is None:
        return Chart("There is no curve to draw: it needs a usable visit, and a time axis.")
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
    caption += f" The shading should hold 90% of new measurements{_or_more(recipe)}." * course.setting.has_intervals
    caption += " Other predictors stay as they were at the last visit." * bool(course.setting.held)
    targets = enumerate(recipe.targets[:MAX_PANELS])
    return Chart(caption, [Panel(f"This person's {name}", partial(draw, d, name)) for d, name in targets])


def _expected(family: Family, mean: float, lower: float, upper: float) -> str:
    """The ends of a count's or a rating's interval are values that it takes."""
    if family.is_probability:
        return percent(mean)
    if family.has_residual:
        return estimate(mean, lower, upper)
    labels = family.labels
    middle = f"{labels[min(labels, key=lambda score: abs(score - mean))]} ({mean:.1f})" if labels else number(mean)
    return f"{middle}\n" + " to ".join(dict.fromkeys(labels.get(end, f"{end:,.12g}") for end in (lower, upper)))


def _forecast(course: Course) -> list[Item]:
    ahead, recipe = course.ahead, course.setting.recipe
    if ahead.empty:
        return ["There is no forecast, since this person has been followed for as long as their class has."]
    ahead, cells = ahead.iloc[::-1].iloc[:: -(-len(ahead) // LISTED_TIMES)].iloc[::-1], {}
    notes = []
    for target, family in recipe.families.items():
        figures = ahead[[f"{target}_{part}" for part in ("mean", "lower", "upper")]].to_numpy()
        cells[target] = [_expected(family, *row) for row in figures]
        if family.is_probability:
            notes.append(f"For {target}, the chance that it is {family.levels[1]}.")
        elif family.labels:
            notes.append(f"For {family.axis_label(target)}, the level nearest the mean, and that mean.")
    if exposures := [name for name in columns_of(recipe.formulas.offsets) if name != course.setting.time]:
        held = joined(f"{name} = {number(course.latest[name])}" for name in exposures if name in course.setting.ranges)
        notes.append(f"Counts are for {held or 'the exposure'}, as at the last visit.")
    table = pd.DataFrame(cells, ahead.index.map(number)).rename_axis(course.setting.label)
    return [*wide_tables("Forecast" + ", with 90% intervals" * course.setting.has_intervals, table, " ".join(notes))]


def _own_coefficients(run: Run, child: Block, k: int) -> list[Item]:
    names = Extras.from_attrs(run.require_subjects().attrs).tables.get(EFFECTS)
    if not names or EFFECTS not in child.per_subject:
        return []
    own, means = dict(zip(names, child.per_subject[EFFECTS][0], strict=True)), schema.MEAN.labelled(run.tree)[k]
    rows = []
    for outcome in schema.OUTCOMES.read(run.tree):
        target, typical = outcome["name"], means.sel(target=outcome["name"]).to_series()
        for term in dict.fromkeys([*outcome["terms"], *outcome["random_terms"]]):
            if (mean := own.get(f"{target}_{term}")) is not None:
                reach = Z95 * own[f"{target}_{term}_sd"]
                rows.append((target, term, estimate(mean, mean - reach, mean + reach), number(typical.get(term, 0))))
    headings = ("Target", "Term", "This person", "Their class" if len(run.ids) > 1 else "The cohort")
    note = "With 95% intervals. The fewer the visits, the nearer an estimate is drawn to the mean."
    scales = {name: family.coefficient_scale for name, family in read_recipe(run.tree).families.items()}
    note += "".join(f" {name} is in {scales[name]}." for name in dict.fromkeys(row[0] for row in rows) if scales[name])
    columns: dict[str, Any] = dict(zip(headings, zip(*rows, strict=True), strict=True))
    return [Table("Their own coefficients", columns, headings[:2], note)]


def _centiles(run: Run, course: Course, k: int) -> list[str]:
    """Of their own curve at the last visit, among the subjects of their class who have the same predictors."""
    targets = [name for name, terms in schema.summary_of(run.tree)["random"].items() if terms != NONE]
    if not targets:
        return []
    last, setting = course.times[-1], replace(course.setting, held=dict(course.latest[list(course.setting.held)]))
    table = centile_table(Posterior.from_tree(run.tree), setting, run.ids, np.array([last, last]))
    curves, places = table.groupby(["component", "target", "centile"])["curve"].first(), []
    for target in targets:
        own, marks = course.forecast[f"{target}_mean"][last], curves[run.ids[k], target].to_numpy()
        place = f"near centile {100 * ndtr(np.interp(own, marks, ndtri(np.array(CENTILES) / 100))):.0f}"
        place = f"below centile {CENTILES[0]}" if own < marks[0] else place
        places.append(f"{f'above centile {CENTILES[-1]}' if own > marks[-1] else place} for {target}")
    among = ("their class" if len(run.ids) > 1 else "the cohort") + ", at the same predictors" * bool(setting.held)
    return [f"At the last visit, compared with {among}, this person's own curve is {joined(places)}."]


def describe_course(run: Run, child: Block, time: str | None) -> tuple[Opening, list[Section]]:
    membership, course = child.per_subject[MEMBERSHIP][0], course_of(run, child, time)
    if course is None:
        mixture = Posterior.from_tree(run.tree).mixture
        membership = mixture.membership(as_fitted(child, mixture.design))[0]
    if np.isnan(membership).any():
        found = "This person has no visit with a target and all the predictors, and so no class."
        return Opening(found, "", [], "Course over time"), []
    classes: Any = table_of(run.tree, "classes")
    best, shown = membership.argmax(), [chance(p) for p in membership]
    items: list[Item] = [course_chart(course), *(_forecast(course) if course else [])]
    standing = _centiles(run, course, best) if course else []
    found, sure = "The cohort has one class.", f"This rests on {counted(len(child.rows), 'visit')}."
    if groups_bands(run.tree) and subjects_differ(schema.summary_of(run.tree)):
        found = "The cohort has no distinct subgroups: its subjects lie on a continuum."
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
    items += _own_coefficients(run, child, best)
    return Opening(" ".join([found, *standing]), sure, cautions, "Course over time"), [
        Section("Curve and forecast", items)
    ]
