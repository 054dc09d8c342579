"""The words and tables of a trajectories report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Item, Opening, Section, Table, wide_tables
from bnp_dask.report.common.wording import counted, decimals, estimates, joined, named, number, percent, span, whole
from bnp_dask.report.trajectories import charts
from bnp_dask.report.trajectories.curves import class_curves
from bnp_dask.report.trajectories.methods import methods
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import read_recipe

TITLE = "Trajectory classes"
CLEAR_ENTROPY, CLEAR_CLASS = 0.8, 0.7
SMALL_SHARE, SMALL_SIZE = 0.05, 30
CLOSE_ELBO = 3
MAX_TERMS = 30


def subtitle(summary: schema.TrajectorySummary) -> str:
    sizes = [(summary["n_subjects"], "subject"), (summary["n_observations"], "visit")]
    sizes += [(len(summary["sites"]), "site")] * bool(summary["sites"])
    return " · ".join([*(counted(*size) for size in sizes), summary["settings"]["formula"]])


def _table(tree: xr.DataTree, name: str) -> pd.DataFrame:
    return pd.DataFrame(table_of(tree, name))


def _count_verdict(tree: xr.DataTree) -> str:
    summary, rows = schema.summary_of(tree), charts.evidence_rows(tree)
    count, rows = summary["n_components"], rows[~rows["empty"] | rows["chosen"]].set_index("classes")
    fixed = "The number of classes was fixed, not learned. " * bool(summary["settings"]["components"])
    if len(rows) == 1:
        return fixed or "A second class, when tried, stayed empty or did not improve the fit."
    best = {name: rows[name.lower()].idxmin() for name in ("BIC", "ICL")}
    if dissent := [f"{name} prefers {counted(n, 'class')}" for name, n in best.items() if n != count]:
        return f"{fixed}The count is open to doubt: {joined(dissent)}."
    close = rows.index[rows["elbo"] > rows["elbo"][count] - CLOSE_ELBO].drop(count)
    nearly = f", though a count of {' or '.join(map(str, close))} fits almost as well" * bool(len(close))
    return f"{fixed}The criteria BIC and ICL both prefer {counted(count, 'class')}{nearly}."


def opening(tree: xr.DataTree) -> Opening:
    summary, classes = schema.summary_of(tree), _table(tree, "classes")
    classified = summary["n_subjects"] - summary["subjects_without_data"]
    count, subjects, targets = (len(classes), counted(classified, "subject"), joined(summary["targets"]))
    sure, cautions = [_count_verdict(tree)], list(summary["cautions"])
    if not summary["converged"]:
        sure.insert(0, "The fit did not converge, so treat these results as provisional.")
    if count == 1:
        return Opening(f"One class describes the course of {targets} in all {subjects}.", " ".join(sure), cautions)
    shares = (
        f"They hold {joined(classes['share'].map(percent))} of subjects."
        if count <= 6
        else f"They hold from {span(classes['share'].min(), classes['share'].max(), percent)} each."
    )
    found = f"The {subjects} fall into {count} classes, each with its own course of {targets}. {shares}"
    entropy, right = summary["diagnostics"]["entropy"], schema.CONFUSION.read(tree).trace()
    sure.append(
        f"The classes {'are well separated' if entropy >= CLEAR_ENTROPY else 'overlap'} (entropy "
        f"{entropy:.2f}): if the model is right, the likeliest class is the true one for "
        f"{percent(right / classified)} of subjects."
    )
    ids = classes["component"]
    if len(vague := ids[classes["average_probability"].astype(float) < CLEAR_CLASS]):
        cautions.append(f"Membership of {named('class', vague)} is uncertain: on average below {CLEAR_CLASS:.0%}.")
    if len(small := ids[(classes["share"] < SMALL_SHARE) & (classes["size"] < SMALL_SIZE)]):
        cautions.append(f"Few subjects are in {named('class', small)}, which may not recur in another cohort.")
    cautions.append(
        "Classes summarise the data. They need not be distinct conditions, and they assume that missed "
        "visits and dropout depend only on what was observed."
    )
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
    return Table("The classes", columns, note=note)


def _coefficients(tree: xr.DataTree) -> list[Item]:
    table, kinds = _table(tree, "components"), schema.summary_of(tree)["targets"]
    shared, families = schema.SHARED.labelled(tree).to_series(), read_recipe(tree).families
    table = table.assign(text=estimates(table, "mean"))
    items: list[Item] = ["Posterior means with 95% intervals, in the data's own units."]
    if len(kinds) > charts.MAX_TARGETS or len(shared) > MAX_TERMS:
        items.append(f"Up to {charts.MAX_TARGETS} targets and {MAX_TERMS} terms are shown. All are in components.csv.")
    for target in list(kinds)[: charts.MAX_TARGETS]:
        cells = table[table["target"] == target].pivot(index="component", columns="term", values="text")
        cells = cells[shared.index[:MAX_TERMS]].rename_axis("Class")
        cells.columns = [term + " (shared)" * bool(shared[term]) for term in cells]
        scale = families[target].coefficient_scale
        items += wide_tables(f"{target}, in {scale}" if scale else target, cells)
    return items


def _variances(tree: xr.DataTree) -> list[Item]:
    table = _table(tree, "variances")
    table = table.assign(text=estimates(table, "mean"))
    spreads, effects = table[table["parameter"] == "residual_sd"], table[table["parameter"] != "residual_sd"]
    cells = spreads.astype({"component": int}).pivot(index="component", columns="target", values="text")
    cells = cells[spreads["target"].unique()].rename_axis("Class")
    items: list[Item] = [*wide_tables("Residual standard deviations", cells)]
    if len(effects):
        pairs = zip(effects["term"], effects["other_term"], strict=True)
        columns = {
            "Target": effects["target"],
            "Parameter": [f"Variance of {a}" if a == b else f"Covariance of {a} and {b}" for a, b in pairs],
            "Estimate": effects["text"],
        }
        items.append(Table("Random effects, common to all classes", columns, ["Target", "Parameter"]))
    return items


def _evidence(tree: xr.DataTree) -> list[Item]:
    rows, tenth = charts.evidence_rows(tree), decimals(1)
    columns = {
        "Classes": rows["classes"],
        "ELBO": rows["elbo"].map(tenth),
        "BIC": rows["bic"].map(tenth),
        "ICL": rows["icl"].map(tenth),
        "WAIC": rows["waic"].map(tenth),
        "Log likelihood": rows["log_likelihood"].map(tenth),
        "Parameters": rows["parameters"],
        "Entropy": rows["entropy"].where(rows["classes"] > 1).map(decimals(2)),
        "Smallest class": rows["smallest_class"].map(whole).mask(rows["empty"], "empty"),
    }
    note = (
        "The chosen fit is in bold. A higher ELBO is better, and a lower BIC, ICL or WAIC. WAIC is "
        "computed for the chosen fit and for one class."
    ) + " A fit with an empty class is really one with fewer classes." * bool(rows["empty"].any())
    table = Table("Fits compared", columns, note=note, marked=rows["chosen"].tolist())
    return [_count_verdict(tree), table, *([charts.evidence(tree)] if len(rows) > 1 else [])]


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


def sections(tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None) -> list[Section]:
    several = schema.summary_of(tree)["n_components"] > 1
    return [
        Section("Curves", [class_curves(tree, at, time), *[_classes(tree)] * several]),
        Section("Coefficients", [*_coefficients(tree), *_variances(tree)]),
        Section("How many classes", _evidence(tree)),
        *([Section("Classification", _classification(tree))] if several else []),
        Section("Residuals", [charts.residuals(tree)]),
        Section("Methods", methods(tree)),
    ]
