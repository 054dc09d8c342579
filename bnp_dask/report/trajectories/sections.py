"""The words and tables of a trajectories report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Item, Section, Table
from bnp_dask.report.common.names import labels
from bnp_dask.report.common.relations import relation_sections
from bnp_dask.report.trajectories import charts, continuum, evidence, parameters
from bnp_dask.report.trajectories.checklist import checklist
from bnp_dask.report.trajectories.curves import class_curves
from bnp_dask.report.trajectories.joint import joint_sections
from bnp_dask.report.trajectories.methods import methods
from bnp_dask.report.trajectories.opening import doubts
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema, statements
from bnp_dask.trajectories.results.cautions import RECURS
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_dask.wording import counted, decimals, estimates, number, percent, span, whole

TITLE = "Trajectory classes"


def subtitle(summary: schema.TrajectorySummary) -> str:
    sizes = [(summary["n_subjects"], "subject"), (summary["n_observations"], "visit")]
    sizes += [(len(summary["sites"]), "site")] * bool(summary["sites"])
    return " · ".join([*(counted(*size) for size in sizes), summary["settings"]["formula"]])


def _table(tree: xr.DataTree, name: str) -> pd.DataFrame:
    return pd.DataFrame(table_of(tree, name))


def _classes(tree: xr.DataTree) -> Table:
    classes, setting = _table(tree, "classes"), charts.stored_setting(tree)
    columns = {
        "Class": classes["component"].map(labels(tree)) + np.where(doubts(tree).any(axis=1), "\nin doubt", ""),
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
    return Table("The classes", columns, ["Class"], note)


def _classification(tree: xr.DataTree) -> list[Item]:
    classes = _table(tree, "classes")
    columns = {
        "Class": classes["component"].map(labels(tree)),
        "Average probability": classes["average_probability"].map(percent),
        "Odds of correct classification": [
            ">999" if odds > 999 else number(odds) for odds in classes["odds_of_correct"].astype(float)
        ],
    }
    note = "Among the subjects whose likeliest class it is. Above 70%, and odds above 5, are the usual marks."
    entropy = schema.summary_of(tree)["diagnostics"]["entropy"]
    said = f"The relative entropy is {entropy:.2f}, where 1 means that every subject's class is certain."
    return [said, Table("Classification by class", columns, ["Class"], note), charts.classification(tree)]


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
    model = statements.families(summary, read_recipe(tree), with_scales=False)
    model += [statements.time_axis(summary), statements.random_effects(summary)]
    return [
        _curves(tree, at, time),
        *joint_sections(tree),
        *relation_sections(tree),
        *([Section("Bands", continuum.about_bands(tree, at, time))] if summary["n_bands"] > count else []),
        Section("Coefficients", [" ".join(model), *parameters.about_parameters(tree)]),
        Section("How many classes", evidence.about_the_count(tree)),
        *([Section("Classification", _classification(tree))] if count > 1 else []),
        Section("Residuals", [charts.residuals(tree)]),
        Section("Methods", [*methods(tree), checklist(tree)]),
    ]
