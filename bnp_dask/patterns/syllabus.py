"""A syllabus: tasks in teaching order, each with an area and prerequisites."""

import graphlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.labels import clean_label, folded, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.rows import Rows, read_rows
from bnp_storage.tables.tasks import WITHIN

COLUMNS = ("task", "area", "prerequisites", "aliases")


@dataclass(frozen=True)
class Syllabus:
    areas: dict[str, str]
    """By task, in the syllabus's order."""
    prerequisites: dict[str, list[str]]
    aliases: dict[str, str] = field(default_factory=dict, repr=False)
    """The task that each other name means."""

    @cached_property
    def renamed(self) -> dict[str, str]:
        """By the folded alias."""
        return {folded(old): task for old, task in self.aliases.items()}

    def table(self) -> pd.DataFrame:
        needs = ["; ".join(self.prerequisites.get(task, ())) for task in self.areas]
        others = ["; ".join(old for old, new in self.aliases.items() if new == task != old) for task in self.areas]
        columns = (self.areas, self.areas.values(), needs, others)
        return pd.DataFrame({name: list(values) for name, values in zip(COLUMNS, columns, strict=True)})


def _read(source: Any) -> tuple[Rows, pd.DataFrame]:
    """A task within a program is named as `--program` names it, also where its own program's rows refer to it."""
    names = [*COLUMNS, "program"]
    rows = read_rows(source, Layout(), text=names, optional=names[1:])
    table = rows.parsed.reindex(columns=names, fill_value="").astype(object)
    prefix = (table["program"] + WITHIN).where((table["program"] != "") & (table["task"] != ""), "")
    return rows, table.assign(task=prefix + table["task"], program=prefix)


def _aliases(rows: Rows, table: pd.DataFrame) -> dict[str, str]:
    found, meant = dict[str, str](), {folded(task): task for task in table["task"]}
    for row, (task, text, prefix) in enumerate(table[["task", "aliases", "program"]].itertuples(index=False)):
        for name in filter(None, map(clean_label, re.split(r"[;|\n]", text))):
            alias = name if WITHIN in name else prefix + name
            if folded(meant.setdefault(folded(alias), task)) != folded(task):
                raise InputError(f"{rows.where(row)}: the alias '{alias}' already means '{meant[folded(alias)]}'.")
            found |= {alias: task, task: task}
    return found


def read_aliases(source: Any) -> dict[str, str]:
    return {} if source is None else _aliases(*_read(source))


def read_syllabus(source: Any, fitted: Collection[str]) -> Syllabus:
    """Tasks take the spelling that they have among the `fitted` ones."""
    if isinstance(source, Syllabus):
        return source
    rows, table = _read(source)
    spelling = {name: name for name in fitted}
    for row, name in enumerate(table["task"]):
        if not name:
            raise InputError(f"{rows.where(row)}: the task has no name. Name it, or delete the row.")
        if name not in spelling:
            spelling[name] = match_column(name, fitted) or name
    areas: dict[str, str] = {}
    needs: dict[str, list[str]] = {}
    aliases = {old: spelling[task] for old, task in _aliases(rows, table).items()}
    for row, (name, area, text, _, prefix) in enumerate(table.itertuples(index=False)):
        task = spelling[name]
        areas[task] = areas.get(task) or area
        for wanted in _names(text, spelling):
            known = next((name for name in (prefix + wanted, wanted) if name in spelling), None)
            known = known or match_column(prefix + wanted, spelling) or match_column(wanted, spelling)
            known = known or aliases.get(match_column(wanted, aliases) or "")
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
    if not {*areas, *aliases} & set(fitted):
        raise InputError("None of the syllabus's tasks is in the fit. Check their spelling.")
    return Syllabus(areas, needs, aliases)


def _names(text: str, tasks: Collection[str]) -> list[str]:
    """A comma separates too, unless it is part of a task's name."""
    parts = [text] if text in tasks else [clean_label(part) for part in re.split(r"[;|\n]", text)]
    names = [clean_label(name) for part in parts for name in ([part] if part in tasks else part.split(","))]
    return [name for name in names if name in tasks or name.casefold() not in ("", "-", "none", "na", "n/a")]
