"""The words and tables of a trajectories report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Item, Opening, Section, Table
from bnp_dask.report.common.relations import relation_sections
from bnp_dask.report.trajectories import charts, continuum, evidence, parameters
from bnp_dask.report.trajectories.curves import class_curves
from bnp_dask.report.trajectories.joint import joint_sections
from bnp_dask.report.trajectories.methods import methods
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema, statements
from bnp_dask.trajectories.results.cautions import RECURS
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_dask.wording import counted, decimals, estimates, joined, named, number, percent, span, whole

TITLE = "Trajectory classes"
CLEAR_ENTROPY, CLEAR_CLASS = 0.8, 0.7
SMALL_SHARE, SMALL_SIZE = 0.05, 30
DROPOUT = "that missed visits and dropout depend only on what was observed"


def subtitle(summary: schema.TrajectorySummary) -> str:
    sizes = [(summary["n_subjects"], "subject"), (summary["n_observations"], "visit")]
    sizes += [(len(summary["sites"]), "site")] * bool(summary["sites"])
    return " · ".join([*(counted(*size) for size in sizes), summary["settings"]["formula"]])


def _table(tree: xr.DataTree, name: str) -> pd.DataFrame:
    return pd.DataFrame(table_of(tree, name))


def _found(tree: xr.DataTree, subjects: str) -> list[str]:
    summary, classes = schema.summary_of(tree), _table(tree, "classes")
    count, targets = len(classes), joined(summary["targets"])
    if count == 1:
        return [f"One class describes the course of {targets} in all {subjects}.", *statements.one_class(tree)]
    kind = "distinct classes" if statements.groups_bands(tree) else "classes"
    verb = "were divided" if summary["settings"]["components"] else "fall"
    shares = (
        f"They hold {joined(classes['share'].map(percent))} of subjects."
        if count <= 6
        else f"They hold from {span(classes['share'].min(), classes['share'].max(), percent)} each."
    )
    return [f"The {subjects} {verb} into {count} {kind} by their course of {targets}.", shares]


def opening(tree: xr.DataTree) -> Opening:
    summary, classes = schema.summary_of(tree), _table(tree, "classes")
    classified = summary["n_subjects"] - summary["subjects_without_data"]
    said = [*_found(tree, counted(classified, "subject")), *statements.bands(tree)]
    said += statements.families(summary, read_recipe(tree), with_scales=False)
    found = " ".join([*said, statements.time_axis(summary), statements.random_effects(summary)])
    sure, cautions = [evidence.count_verdict(tree)], list(summary["cautions"])
    if not summary["converged"]:
        sure.insert(0, "The fit did not converge, so treat these results as provisional.")
    dropout = DROPOUT + (", or on the class." if summary["settings"]["event"] and len(classes) > 1 else ".")
    if len(classes) == 1:
        cautions.append(f"Subgroups that are rare, or that overlap heavily, can be missed. The fit assumes {dropout}")
        return Opening(found, " ".join(sure), cautions)
    entropy, right = summary["diagnostics"]["entropy"], schema.CONFUSION.read(tree).trace()
    sure.append(
        f"Membership is {'clear' if entropy >= CLEAR_ENTROPY else 'often uncertain'} (entropy "
        f"{entropy:.2f}): if the model is right, the likeliest class is the true one for "
        f"{percent(right / classified)} of subjects."
    )
    if "recurrence" in classes:
        least = classes["recurrence"].min()
        sure.append(
            f"In random halves of the subjects, the least stable class has a recurrence of {least:.2f} out of 1."
        )
    ids = classes["component"]
    if len(vague := ids[classes["average_probability"].astype(float) < CLEAR_CLASS]):
        cautions.append(f"Membership of {named('class', vague)} is uncertain: on average below {CLEAR_CLASS:.0%}.")
    if len(small := ids[(classes["share"] < SMALL_SHARE) & (classes["size"] < SMALL_SIZE)]):
        cautions.append(f"Few subjects are in {named('class', small)}, which may not recur in another cohort.")
    cautions.append(f"Classes summarise the data. They need not be different conditions, and they assume {dropout}")
    return Opening(found, " ".join(sure), cautions)


def _classes(tree: xr.DataTree) -> Table:
    classes, setting = _table(tree, "classes"), charts.stored_setting(tree)
    columns = {
        "Class": classes["component"],
        "Subjects": classes["size"].map(whole),
        "Share": estimates(classes, "share", percent),
    }
    if setting.time:
        spans = schema.FOLLOW_UP.read(tree)
        show = decimals(1) if np.ptp(spans) > 2 else number
        columns["Follow-up"] = [span(start, end, show) for start, end in spans]
    note = "Subjects are counted in their likeliest class. Shares use the probabilities, and have 95% intervals."
    note += " Follow-up leaves out the last 1% of the class's visits." * bool(setting.time)
    if statements.groups_bands(tree):
        columns["Bands"] = classes["bands"]
    if "recurrence" in classes:
        columns["Recurrence"] = classes["recurrence"].map(decimals(2))
        note += (
            " Recurrence is the class's mean overlap (Jaccard) with its match in refits to random halves of the "
            f"subjects. Below {RECURS}, do not rely on it."
        )
    return Table("The classes", columns, note=note)


def _classification(tree: xr.DataTree) -> list[Item]:
    classes = _table(tree, "classes")
    columns = {
        "Class": classes["component"],
        "Average probability": classes["average_probability"].map(percent),
        "Odds of correct classification": [
            ">999" if odds > 999 else number(odds) for odds in classes["odds_of_correct"].astype(float)
        ],
    }
    note = "Among the subjects whose likeliest class it is. Above 70%, and odds above 5, are the usual marks."
    return [Table("Classification by class", columns, note=note), charts.classification(tree)]


def _curves(tree: xr.DataTree, at: Mapping[str, Any] | None, time: str | None) -> Section:
    summary = schema.summary_of(tree)
    if summary["n_components"] > 1:
        return Section("Curves", [class_curves(tree, at, time), _classes(tree), *evidence.separation(tree)])
    if statements.subjects_differ(summary):
        return Section("Centiles", [continuum.centiles(tree, at, time)])
    return Section("Curves", [class_curves(tree, at, time)])


def sections(tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None) -> list[Section]:
    summary = schema.summary_of(tree)
    count = summary["n_components"]
    return [
        _curves(tree, at, time),
        *joint_sections(tree),
        *relation_sections(tree),
        *([Section("Bands", continuum.about_bands(tree, at, time))] if summary["n_bands"] > count else []),
        Section("Coefficients", parameters.about_parameters(tree)),
        Section("How many classes", evidence.about_the_count(tree)),
        *([Section("Classification", _classification(tree))] if count > 1 else []),
        Section("Residuals", [charts.residuals(tree)]),
        Section("Methods", methods(tree)),
    ]
