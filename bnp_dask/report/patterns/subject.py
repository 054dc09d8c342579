"""The patterns and the plan on one child's page."""

from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.patterns.queries.basis import EXTRAPOLATION, UNKNOWN_TASK
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Opening, Section, Table
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.run import Run, table_of
from bnp_dask.wording import chance, counted, decimals, joined, named, percent, span, whole
from bnp_storage.stores.block import Block

LIKELY, UNCLEAR = 0.5, (0.2, 0.8)
MAX_NEW_TASKS = 20
DOUBTS = {EXTRAPOLATION: "few like this child have finished it", UNKNOWN_TASK: "not in the fit"}


def _plan_table(caption: str, rows: pd.DataFrame, note: str) -> Table:
    going = rows["status"].iloc[0] == "in progress"
    areas = [f"\n{area}" if area else "" for area in rows["area"]]
    doubts = [f"\n{DOUBTS[basis]}" if basis in DOUBTS else "" for basis in rows["basis"]]
    columns: dict[str, Any] = {"Task": ["".join(parts) for parts in zip(rows["task"], areas, doubts, strict=True)]}
    if going:
        columns["So far"] = [
            whole(n) + "\noverdue" * late for n, late in zip(rows["so_far"], rows["overdue"], strict=True)
        ]
        columns["Remaining"] = rows["remaining"].map(whole)
    columns |= {
        "Expected": rows["expected"].map(decimals(1)),
        "90% interval": [span(*ends, whole) for ends in zip(rows["lower"], rows["upper"], strict=True)],
        "Typical child": rows["typical"].map(decimals(1)),
    }
    return Table(caption, columns, ["Task"], note, rows["overdue"].tolist())


def _plan(plan: pd.DataFrame) -> list[Item]:
    going, new = (plan[plan["status"] == status] for status in ("in progress", "next"))
    items: list[Item] = []
    if len(going):
        note = (
            "Expected is the total, given the work so far. A task is overdue once it has taken more than the child's "
            "finished tasks made likely, at 19 in 20."
        )
        items.append(_plan_table("In progress, in learn units", going, note))
    if len(new):
        note = f"The first {MAX_NEW_TASKS} of {len(new)}. The plan command lists them all." * (len(new) > MAX_NEW_TASKS)
        items.append(_plan_table("Ready to start, in learn units", new.head(MAX_NEW_TASKS), note))
    return items or ["No task is in progress or ready to start."]


def describe_patterns(run: Run, child: Block, syllabus: Syllabus | None) -> tuple[Opening, list[Section]]:
    membership, plan = child.per_subject[MEMBERSHIP][0], Planner(run, syllabus).plan(child)
    patterns: Any = table_of(run.tree, "patterns")
    has, unclear = run.ids[membership > LIKELY], run.ids[(UNCLEAR[0] < membership) & (membership < UNCLEAR[1])]
    found = (
        f"This child probably has {named('pattern', has)}."
        if len(has)
        else "This child probably has none of the cohort's patterns."
        if len(membership)
        else "No learning pattern was found in the cohort."
    )
    if np.isnan(membership).any():
        found = "This child has no task that the cohort shares, so their patterns are unknown."
        return Opening(found, "", [], "Learning"), [Section("Plan", _plan(plan))]
    sure = f"This rests on {counted(len(child.rows), 'task')}."
    sure += f" The data leave {named('pattern', unclear)} in doubt." * bool(len(unclear))
    cautions = ["A pattern describes counts. It is not a diagnosis."] * bool(len(has))
    if not schema.summary_of(run.tree)["converged"]:
        cautions.append("The cohort's sampler did not converge, so these figures are approximate.")
    if len(overdue := plan["task"][plan["overdue"]]):
        found += f" Taking longer than expected: {joined(overdue, 5)}."
    columns = {
        "Pattern": run.ids,
        "Chance": [chance(p) for p in membership],
        "In the cohort": patterns["prevalence"].map(percent),
        "Hardest tasks": patterns["hardest_tasks"],
    }
    table = Table(
        "The chance that this child has each pattern", columns, ["Hardest tasks"], marked=list(membership > LIKELY)
    )
    sections = [Section("Patterns", [table])] * bool(len(membership)) + [Section("Plan", _plan(plan))]
    return Opening(found, sure, cautions, "Learning"), sections
