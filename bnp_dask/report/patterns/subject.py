"""The plan and the patterns on each child's page."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.patterns.queries.basis import EXTRAPOLATION, UNKNOWN_TASK
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.patterns.results import schema
from bnp_dask.report.common.document import Item, Opening, Section, Table
from bnp_dask.report.common.names import called, labels
from bnp_dask.report.common.pages import Portrait, Reading
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.run import Run, table_of
from bnp_dask.wording import chance, counted, decimals, joined, percent, span, whole
from bnp_storage.stores.block import Block

LIKELY, UNCLEAR = 0.5, (0.2, 0.8)
MAX_NEW_TASKS, MAX_TOLD = 20, 3
DOUBTS = {EXTRAPOLATION: "few like this child have finished it", UNKNOWN_TASK: "not in the fit"}

Rows = list[Any]
"""Of a plan, as named tuples: a table for each child would take longer than their forecasts."""


def _plan_table(caption: str, rows: Rows, note: str) -> Table:
    beneath = [joined(filter(None, [row.area, DOUBTS.get(row.basis)])) for row in rows]
    columns: dict[str, Any] = {"Task": [f"{row.task}\n{more}" for row, more in zip(rows, beneath, strict=True)]}
    if rows[0].status == "in progress":
        columns["So far"] = [whole(row.so_far) + "\noverdue" * row.overdue for row in rows]
        columns["Remaining"] = [whole(row.remaining) for row in rows]
    columns |= {
        "Expected": [decimals(1)(row.expected) for row in rows],
        "90% interval": [span(row.lower, row.upper, whole) for row in rows],
        "Typical child": [decimals(1)(row.typical) for row in rows],
    }
    return Table(caption, columns, ["Task"], note, [row.overdue for row in rows])


def _plan(going: Rows, new: Rows) -> Section:
    items: list[Item] = []
    if going:
        note = (
            "Expected is the total, given the work so far. A task is overdue once it has taken more than the child's "
            "finished tasks made likely, at 19 in 20."
        )
        items.append(_plan_table("In progress, in learn units", going, note))
    if new:
        note = f"The first {MAX_NEW_TASKS} of {len(new)}. The plan command lists them all." * (len(new) > MAX_NEW_TASKS)
        items.append(_plan_table("Ready to start, in learn units", new[:MAX_NEW_TASKS], note))
    return Section("Plan", items or ["No task is in progress or ready to start."])


def _some(words: list[str]) -> str:
    return "; ".join(words[:MAX_TOLD]) + f"; and {len(words) - MAX_TOLD} more" * (len(words) > MAX_TOLD)


def _actions(going: Rows, new: Rows) -> dict[str, str]:
    late = [f"{r.task} ({whole(r.so_far)} units; due by {whole(r.overdue_after)})" for r in going if r.overdue]
    coming = [row.task + f" (about {whole(row.expected)} units)" * pd.notna(row.expected) for row in new]
    return {
        "Teach next": _some(coming) or "No new task is ready",
        "Overdue": _some(late) or "Nothing",
        "On course": _some([row.task for row in going if not row.overdue]),
    }


def _found(tree: xr.DataTree, has: np.ndarray, any_found: bool) -> str:
    if len(has):
        return f"This child probably has {called(tree, has)}, and so needs longer on those tasks."
    return "This child probably has none of the cohort's patterns." if any_found else "The cohort has no pattern."


def describe_subjects(run: Run, tree: xr.DataTree, children: Block, reading: Reading) -> Iterator[Portrait]:
    plans: dict[tuple[str, str], Rows] = {}
    for plan in Planner(run, reading.syllabus, reading.limit).plans([children]):
        for row in plan.itertuples():
            plans.setdefault((getattr(row, "site", ""), row.subject), []).append(row)
    patterns: Any = table_of(tree, "patterns")
    about = {"In the cohort": patterns["prevalence"].map(percent).tolist(), "Hardest tasks": patterns["hardest_tasks"]}
    doubts = ["The cohort's fit had not settled, so these figures are approximate."]
    doubts *= not schema.summary_of(tree)["converged"]
    if reading.syllabus is None:
        doubts.append("No syllabus was given, so a task may be listed before those that it builds on.")
    for i, membership in enumerate(children.per_subject[MEMBERSHIP]):
        rows = plans.get((children.sites[i], children.subjects[i]), [])
        going, new = ([row for row in rows if row.status == status] for status in ("in progress", "next"))
        actions, sections, late = _actions(going, new), [_plan(going, new)], any(row.overdue for row in going)
        brief = {"Overdue": actions["Overdue"] * late, "Teach next": actions["Teach next"]}
        if np.isnan(membership).any() or not children.sizes[i]:
            found = "This child has no task that the cohort shares, so their patterns are unknown."
            yield Portrait(Opening(found, "", doubts, "Learning", actions), sections, brief, late)
            continue
        has, unclear = run.ids[membership > LIKELY], run.ids[(UNCLEAR[0] < membership) & (membership < UNCLEAR[1])]
        sure = f"This rests on {counted(children.sizes[i], 'task')}."
        sure += f" The data leave {called(tree, unclear)} in doubt." if len(unclear) else ""
        cautions = ["A pattern describes counts. It is not a diagnosis."] * bool(len(has)) + doubts
        columns = {"Pattern": list(labels(tree).values()), "Chance": [chance(p) for p in membership], **about}
        caption, likely = "The chance that this child has each pattern", list(membership > LIKELY)
        table = Table(caption, columns, ["Pattern", "Hardest tasks"], marked=likely)
        opening = Opening(_found(tree, has, bool(len(membership))), sure, cautions, "Learning", actions)
        yield Portrait(opening, sections + [Section("Patterns", [table])] * bool(len(membership)), brief, late)
