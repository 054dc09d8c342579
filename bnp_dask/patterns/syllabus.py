"""A syllabus: tasks in teaching order, each with an area and prerequisites."""

import graphlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from bnp_storage.errors import InputError
from bnp_storage.labels import clean_label, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.rows import read_rows


@dataclass(frozen=True)
class Syllabus:
    areas: dict[str, str]
    """By task, in the syllabus's order."""
    prerequisites: dict[str, list[str]]


def read_syllabus(source: Any, fitted: Collection[str]) -> Syllabus:
    """Tasks take the spelling that they have among the `fitted` ones."""
    rows = read_rows(source, Layout(), text=["task", "area", "prerequisites"], optional=["area", "prerequisites"])
    table = rows.parsed.reindex(columns=["task", "area", "prerequisites"], fill_value="")
    spelling = {name: name for name in fitted}
    for row, name in enumerate(table["task"]):
        if not name:
            raise InputError(f"{rows.where(row)}: the task has no name. Name it, or delete the row.")
        if name not in spelling:
            spelling[name] = match_column(name, fitted) or name
    areas: dict[str, str] = {}
    needs: dict[str, list[str]] = {}
    for row, (name, area, text) in enumerate(table.itertuples(index=False)):
        task = spelling[name]
        areas[task] = areas.get(task) or area
        for wanted in _names(text, spelling):
            known = wanted if wanted in spelling else match_column(wanted, spelling)
            if known is None:
                raise InputError(
                    f"{rows.where(row)}: the prerequisite '{wanted}' is not a task. "
                    "Check its spelling, and put `;` between prerequisites."
                )
            needs.setdefault(task, []).append(spelling[known])
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        circle = " needs ".join(f"'{task}'" for task in reversed(error.args[1]))
        raise InputError(f"The syllabus's prerequisites form a cycle: {circle}. Remove one of them.") from None
    if not set(areas) & set(fitted):
        raise InputError("None of the syllabus's tasks is in the fit. Check their spelling.")
    return Syllabus(areas, needs)


def _names(text: str, tasks: Collection[str]) -> list[str]:
    """A comma separates too, unless it is part of a task's name."""
    parts = [text] if text in tasks else [clean_label(part) for part in re.split(r"[;|\n]", text)]
    names = [clean_label(name) for part in parts for name in ([part] if part in tasks else part.split(","))]
    return [name for name in names if name in tasks or name.casefold() not in ("", "-", "none", "na", "n/a")]
