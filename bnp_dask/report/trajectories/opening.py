"""The first screen of a trajectories report, in plain words."""

import pandas as pd
import xarray as xr

from bnp_dask.report.common.document import Group, Opening
from bnp_dask.report.common.names import called, labels
from bnp_dask.report.trajectories.evidence import rivals
from bnp_dask.report.trajectories.names import descriptions
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema, statements
from bnp_dask.trajectories.results.cautions import RECURS
from bnp_dask.wording import counted, joined, percent, span

CLEAR_CLASS, SMALL_SHARE, SMALL_SIZE = 0.7, 0.05, 30
DROPOUT = "that missed visits and dropout depend only on what was observed"
DOUBTS = {
    "vague": "It is often unclear who belongs in {}.",
    "small": "Few subjects are in {}, which may not recur in another cohort.",
    "fleeting": "Random halves of the subjects did not reliably show {} again.",
}


def _classes(tree: xr.DataTree) -> pd.DataFrame:
    return pd.DataFrame(table_of(tree, "classes"))


def doubts(tree: xr.DataTree) -> pd.DataFrame:
    """By class, which of `DOUBTS` hold."""
    classes = _classes(tree)
    figures = classes.reindex(columns=["average_probability", "recurrence"]).astype(float)
    return pd.DataFrame(
        {
            "vague": figures["average_probability"] < CLEAR_CLASS,
            "small": (classes["share"] < SMALL_SHARE) & (classes["size"] < SMALL_SIZE),
            "fleeting": figures["recurrence"] < RECURS,
        }
    )


def _found(tree: xr.DataTree, subjects: str) -> str:
    summary = schema.summary_of(tree)
    count, targets = summary["n_components"], joined(summary["targets"])
    if count == 1:
        return " ".join(
            [f"One class describes the course of {targets} in all {subjects}.", *statements.one_class(tree)]
        )
    kind = "distinct classes" if statements.groups_bands(tree) else "classes"
    verb = "were divided" if summary["settings"]["components"] else "fall"
    return f"The {subjects} {verb} into {count} {kind} by their course of {targets}."


def _groups(tree: xr.DataTree) -> list[Group]:
    classes, names = _classes(tree), labels(tree)
    if len(classes) == 1:
        return [Group("Everyone", "", *descriptions(tree)[0])]
    lines = zip(classes.itertuples(), descriptions(tree), doubts(tree).any(axis=1), strict=True)
    return [
        Group(
            names[row.component], f"{percent(row.share)} of subjects ({span(row.lower, row.upper, percent)}).", *d, bad
        )
        for row, d, bad in lines
    ]


def _about_the_count(tree: xr.DataTree) -> tuple[str, list[str]]:
    summary, (dissent, close) = schema.summary_of(tree), rivals(tree)
    others = " or ".join(map(str, sorted({*dissent.values(), *close})))
    if summary["settings"]["components"]:
        said = "The number of classes was set, not learned" + f", and the data would support {others}" * bool(others)
        return f"{said}.", ["Fit without --components to see how many classes are distinct."] * bool(others)
    if others:
        advice = "Compare the curves under “How many classes”, and report that the count is uncertain."
        return f"The number of classes is in doubt: the data would also support {others}.", [advice]
    return f"Every check of the number of classes gives {summary['n_components']}.", []


def opening(tree: xr.DataTree) -> Opening:
    summary, classes, (verdict, advice) = schema.summary_of(tree), _classes(tree), _about_the_count(tree)
    classified = summary["n_subjects"] - summary["subjects_without_data"]
    sure, cautions = [verdict], list(summary["cautions"])
    if not summary["converged"]:
        sure.insert(0, "The fit had not settled when it stopped, so the shares and curves could still shift.")
        advice.append("Try a simpler formula, and see whether the classes stay.")
    dropout = DROPOUT + (", or on the class." if summary["settings"]["event"] and len(classes) > 1 else ".")
    if len(classes) == 1:
        cautions.append(f"Subgroups that are rare, or that overlap heavily, can be missed. The fit assumes {dropout}")
    else:
        right, wrong = schema.CONFUSION.read(tree).trace() / classified, doubts(tree)
        sure.append(f"If the model is right, the likeliest class is the true one for {percent(right)} of subjects.")
        sure += [
            DOUBTS[name].format(called(tree, classes["component"][has])) for name, has in wrong.items() if has.any()
        ]
        if "recurrence" in classes and not wrong["fleeting"].any():
            sure.append("Each class came back in random halves of the subjects.")
        advice += ["Check a class that is in doubt in other data before you build on it."] * bool(wrong.any(axis=None))
        cautions.append(f"Classes summarise the data. They need not be different conditions, and they assume {dropout}")
    found = _found(tree, counted(classified, "subject"))
    return Opening(found, " ".join(sure), cautions, groups=_groups(tree), advice=" ".join(advice))
