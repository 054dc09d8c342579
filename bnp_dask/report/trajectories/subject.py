"""The class, the curve and the forecast on each subject's page."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from bnp_dask.formula.terms import columns_of
from bnp_dask.numerics.normal import Z95
from bnp_dask.report.common.document import Item, Opening, Section, Table
from bnp_dask.report.common.names import called, labels, names_in
from bnp_dask.report.common.pages import Portrait, Reading
from bnp_dask.report.trajectories.course import Course, course_chart, courses_of
from bnp_dask.report.trajectories.names import descriptions
from bnp_dask.runs.per_subject import MEMBERSHIP, Extras
from bnp_dask.runs.run import Run, table_of
from bnp_dask.settings import NONE
from bnp_dask.trajectories.evaluation.classification import EFFECTS
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.queries.new_data import as_fitted
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import Posterior, read_recipe
from bnp_dask.trajectories.results.statements import groups_bands, subjects_differ
from bnp_dask.wording import chance, counted, estimate, joined, number, percent
from bnp_storage.stores.block import Block

CLEAR = 0.8
TITLE = "Course over time"


def _expected(family: Family, mean: float, lower: float, upper: float) -> str:
    """The ends of a count's or a rating's interval are values that it takes."""
    if family.is_probability:
        return percent(mean)
    if family.has_residual or np.isnan(mean):
        return estimate(mean, lower, upper)
    labels = family.labels
    middle = f"{labels[min(labels, key=lambda score: abs(score - mean))]} ({mean:.1f})" if labels else number(mean)
    return f"{middle}\n" + " to ".join(dict.fromkeys(labels.get(end, f"{end:,.12g}") for end in (lower, upper)))


def _forecast(course: Course) -> list[Item]:
    setting, recipe, figures = course.setting, course.setting.recipe, course.at(course.ahead)
    if not len(course.ahead):
        return ["There is no forecast, since the formula knows no later time."]
    columns: dict[str, Any] = {f"{setting.label} ": [number(time) for time in course.ahead]}
    notes = ["The times keep to the usual gap between visits."]
    if course.ahead[0] > course.followed_to:
        notes.append("Few people like this one were followed for so long, so this is an extrapolation.")
    for d, (target, family) in enumerate(recipe.families.items()):
        columns[target] = [_expected(family, *row) for row in figures[:, d].T]
        if family.is_probability:
            notes.append(f"For {target}, the chance that it is {family.levels[1]}.")
        elif family.labels:
            notes.append(f"For {family.axis_label(target)}, the level nearest the mean, and that mean.")
    if exposures := [name for name in columns_of(recipe.formulas.offsets) if name != setting.time]:
        held = joined(f"{name} = {number(course.latest[name])}" for name in exposures if name in setting.ranges)
        notes.append(f"Counts are for {held or 'the exposure'}, as at the last visit.")
    return [Table("Forecast" + ", with 90% intervals" * setting.has_intervals, columns, note=" ".join(notes))]


def _next_visit(course: Course) -> str:
    if not len(course.ahead):
        return ""
    target, family = next(iter(course.setting.recipe.families.items()))
    middle, _, interval = _expected(family, *course.at(course.ahead)[:, 0, 0]).partition("\n")
    likely = f", and 9 times in 10 within {interval}" * bool(interval)
    return f"At {course.setting.label} {number(course.ahead[0])}, {target} should be about {middle}{likely}"


def _own_coefficients(run: Run, children: Block) -> Callable[[int, int], list[Item]]:
    """A function of a subject's position and class."""
    names = Extras.from_attrs(run.require_subjects().attrs).tables.get(EFFECTS)
    if not names or EFFECTS not in children.per_subject:
        return lambda *_: []
    places, means = {name: place for place, name in enumerate(names)}, schema.MEAN.labelled(run.tree).to_series()
    terms = [
        (outcome["name"], term)
        for outcome in schema.OUTCOMES.read(run.tree)
        for term in dict.fromkeys([*outcome["terms"], *outcome["random_terms"]])
        if f"{outcome['name']}_{term}" in places
    ]
    typical = [[number(means.get((key, *pair), 0)) for pair in terms] for key in run.ids]
    own, spread = (
        children.per_subject[EFFECTS][:, [places[f"{y}_{term}{end}"] for y, term in terms]] for end in ("", "_sd")
    )
    targets, scales = [y for y, _ in terms], {y: f.coefficient_scale for y, f in read_recipe(run.tree).families.items()}
    note = "With 95% intervals. The fewer the visits, the nearer an estimate is drawn to the mean."
    note += "".join(f" {name} is in {scales[name]}." for name in dict.fromkeys(targets) if scales[name])

    def table(i: int, k: int) -> list[Item]:
        figures = [estimate(mean, mean - Z95 * sd, mean + Z95 * sd) for mean, sd in zip(own[i], spread[i], strict=True)]
        columns: dict[str, Any] = {"Target": targets, "Term": [term for _, term in terms], "This person": figures}
        columns["Their class" if len(run.ids) > 1 else "The cohort"] = typical[k]
        return [Table("Their own coefficients", columns, ["Target", "Term"], note)]

    return table


def _standing(summary: schema.TrajectorySummary, course: Course) -> str:
    """Of their own curve at the last visit, among the subjects of their class who have the same predictors."""
    targets = enumerate(course.setting.recipe.targets)
    places = joined(f"{course.centile(d)} for {name}" for d, name in targets if summary["random"][name] != NONE)
    among = "their class" if summary["n_components"] > 1 else "the cohort"
    among += ", at the same predictors" * bool(course.setting.held)
    return f" At the last visit, compared with {among}, this person's own curve is {places}." * bool(places)


def memberships(tree: xr.DataTree, children: Block) -> np.ndarray:
    """One who is not in the fit gets what their predictors imply, if the fit has any."""
    stored = children.per_subject[MEMBERSHIP].copy()
    if len(unknown := np.flatnonzero(np.isnan(stored).any(axis=1))):
        mixture = Posterior.from_tree(tree).mixture
        stored[unknown] = mixture.membership(as_fitted(children.take(unknown), mixture.design))
    return stored


def describe_subjects(run: Run, tree: xr.DataTree, children: Block, reading: Reading) -> Iterator[Portrait]:
    summary, chances, classes = schema.summary_of(tree), memberships(tree, children), table_of(tree, "classes")
    assert classes is not None
    likeliest, shares = np.nan_to_num(chances).argmax(axis=1), classes["share"].map(percent).tolist()
    courses, coefficients = courses_of(tree, children, likeliest, reading.time), _own_coefficients(run, children)
    meanings, is_continuum = descriptions(tree), groups_bands(tree) and subjects_differ(summary)
    cautions = ["A forecast assumes that things go on as they did for similar people in the cohort."]
    cautions += ["The cohort's fit had not settled, so these figures are approximate."] * (not summary["converged"])
    for i, (membership, k, course) in enumerate(zip(chances, likeliest, courses, strict=True)):
        if np.isnan(membership).any():
            found = "This person has no visit with a target and all the predictors, and so no class."
            yield Portrait(Opening(found, "", [], TITLE), [], {})
            continue
        items: list[Item] = [course_chart(course), *(_forecast(course) if course else [])]
        found, sure, brief = "The cohort has one class.", f"This rests on {counted(children.sizes[i], 'visit')}.", {}
        if len(membership) > 1:
            found = f"This person's course is most like that of {called(tree, run.ids[[k]])}, which holds {shares[k]}"
            found += f" of the cohort. {meanings[k][0].replace('On average', 'In that class, on average')}"
            sure += f" The chance of that class is {chance(membership[k])}"
            sure += "." if membership[k] >= CLEAR else ", so another is quite possible. The forecast allows for that."
            columns = {"Class": labels(tree).values(), "Chance": [*map(chance, membership)], "In the cohort": shares}
            items.append(Table("The chance of each class", columns, ["Class"], marked=[*(membership == membership[k])]))
            brief = {"Class": names_in(tree)[run.ids[k]] + " (unsure)" * bool(membership[k] < CLEAR)}
        elif is_continuum:
            found = "The cohort has no distinct subgroups: its subjects lie on a continuum."
        actions = {"Next visit": _next_visit(course)} if course else {}
        opening = Opening(found + (_standing(summary, course) if course else ""), sure, cautions, TITLE, actions)
        yield Portrait(opening, [Section("Curve and forecast", items + (coefficients(i, k) if course else []))], brief)
