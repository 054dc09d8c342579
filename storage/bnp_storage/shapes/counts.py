"""Counts per subject and task, from a long table or a wide sheet."""

from collections import Counter
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_storage.labels import listed
from bnp_storage.limits import MAX_LEVELS
from bnp_storage.shapes.merging import Overlap, run_starts
from bnp_storage.shapes.shape import PROGRAM_NAMES, SESSION_NAMES, Parsed, Request, Shape, is_named, pick
from bnp_storage.shapes.sorting import STORED
from bnp_storage.shapes.wide import may_not_be_a_task, row_totals
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.kinds import count_cells
from bnp_storage.tables.parser import Parser, by_missing_words
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.summaries import SUMMARIES, TOTALS
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.tasks import task_names
from bnp_storage.tables.text import Labels

CONTEXT = "context"


class Counts(Shape):
    blank_rows: str = "rows without a count"

    def __init__(self, request: Request, stored: Ragged | None) -> None:
        layout = request.layout
        super().__init__(request, stored, [layout.task, layout.count, layout.in_progress])
        self.columns, self.sort_keys = ["task", "count", "in_progress"], ["task"]
        # What would tell apart two rows of one task, if the table is a log and not counts.
        contexts = {
            one: [at for names in (PROGRAM_NAMES, SESSION_NAMES) if (at := self.unnamed(one, names)) is not None]
            for one in self.selections
            if "task" in one.labels
        }
        if any(contexts.values()):
            self.columns.append(CONTEXT)
            self.selections = [
                replace(one, labels=one.labels | {f"{CONTEXT}{at}": at for at in contexts.get(one, ())})
                for one in self.selections
            ]
        names = (name for selection in self.selections for name in selection.values)
        self.parser = Parser(self.selections, layout, dict.fromkeys(names, "number"))

    def select(self, table: Table, subject: int | None, site: int | None) -> Selection:
        layout = self.layout
        if self._is_wide(table, subject, site):
            return Selection(table, self._task_columns(table, subject, site), {}, subject, site)
        labels = self.task_labels(table)
        count = table.require(layout.count, "Name the column of counts with --count.")
        if layout.in_progress:
            labels["in_progress"] = table.require(layout.in_progress, "Check --in-progress.")
        return Selection(table, {"count": count}, labels, subject, site, roles=(labels["task"],))

    def _is_wide(self, table: Table, subject: int | None, site: int | None) -> bool:
        layout = self.layout
        if layout.wide is not None:  # A site's --wide may be meant for its visits.
            return layout.wide and (table.find(layout.task) is None or table.find(layout.count) is None)
        named = (layout.task, layout.count, layout.in_progress) != ("task", "count", None)
        if named or table.find("task", "count") is not None:
            return False
        # A long table under other names repeats its subjects.
        for batch, subjects in Selection(table, {}, {}, subject or 0, site).batches():
            if subject is None or subjects is None:
                return len(batch) == 1
            sites = np.zeros(len(batch)) if site is None else Labels.of(batch.cells[site]).codes
            return len(set(zip(subjects.codes, sites, strict=True))) == len(batch)
        return True

    def _task_columns(self, table: Table, subject: int | None, site: int | None) -> dict[str, int]:
        if self.layout.in_progress:
            raise table.name.error("--in-progress needs a long table, with a row per subject and task.")
        if len(table.header) > MAX_LEVELS + 2:
            raise table.name.error(f"there are over {MAX_LEVELS:,} tasks. Put subjects in rows, not columns.")
        tasks = self.other_columns(table, [subject, site, table.find(self.layout.site or "site")])
        for name in self._without_numbers(table, tasks, subject):
            del tasks[name]
            self.dropped["columns of text"] += 1
        # "Sum" may be a task, unless it ends the sheet.
        totals = {*takewhile(lambda name: name.lower() in SUMMARIES, reversed(tasks))}
        for name in totals | {name for name in tasks if name.lower() in TOTALS}:
            del tasks[name]
            self.dropped["totals columns"] += 1
        for name in row_totals(Selection(table, tasks, {}, subject)):
            del tasks[name]
            self.dropped["totals columns"] += 1
        doubtful = list(filter(may_not_be_a_task, tasks))
        if doubtful and not self.layout.wide:
            others = f", nor may {listed(doubtful[1:])}" if doubtful[1:] else ""
            remedy = "Drop what is not with --ignore, and keep the rest with --wide."
            raise table.name.error(
                f"column '{doubtful[0]}' may not be a task{others}. {remedy}", f"a column may not be a task. {remedy}"
            )
        if not tasks:
            table.require(self.layout.task, "Add a column of tasks and one of counts, or a column per task.")
        return tasks

    def _without_numbers(self, table: Table, tasks: dict[str, int], subject: int | None) -> list[str]:
        """Columns such as names and remarks. Numbers with no name above them are refused."""
        # The first column may be the row numbers that R and pandas save.
        unnamed = {f"\0{i}": i for i, name in enumerate(table.header) if i and not is_named(name)}
        selection = Selection(table, tasks | unnamed, {}, subject)
        cells: dict[str, Counter[str]] = {}
        for missing, names in by_missing_words({name: name for name in selection.values}, self.layout).items():
            tallies = count_cells([selection], names, missing)
            cells |= {name: tallies[name] for name in names}
        for name, position in unnamed.items():
            if cells[name]["number"]:
                raise table.name.error(f"column {position + 1} has no name. Put every task's name in one row.")
        return [name for name in tasks if cells[name]["filled"] and not cells[name]["number"]]

    def parse(self, selection: Selection, batch: Batch) -> Parsed:
        parsed = (self._long if "task" in selection.labels else self._wide)(selection, batch)
        if CONTEXT in self.columns:
            parts = [Labels.of(batch.cells[at]) for name, at in selection.labels.items() if name.startswith(CONTEXT)]
            hashes = [part.spread(pd.util.hash_array(part.distinct.to_numpy(False)) >> 16) for part in parts]
            parsed.columns[CONTEXT] = sum(hashes, np.zeros(len(batch)))[parsed.picks]
        return parsed

    def _long(self, selection: Selection, batch: Batch) -> Parsed:
        column = selection.values["count"]
        counts = self.parser.counts(batch, column)
        blank = np.isnan(counts)
        tasks, kept = self.task_rows(selection, batch, ~blank)
        unfinished = np.zeros(len(batch), dtype=bool)
        if "in_progress" in selection.labels:
            unfinished = self.parser.in_progress(batch, selection.labels["in_progress"])
        self._check_floor(batch, column, np.where(kept & ~unfinished, counts, np.nan))
        picks = np.flatnonzero(kept)
        self.watch.see("count", counts[picks])
        return self._cells(picks, pick(tasks, picks), counts[picks], unfinished[picks], blank)

    def _wide(self, selection: Selection, batch: Batch) -> Parsed:
        remedy = "Correct it, or leave the column out with --ignore if it is not a task."
        grid = np.array([self.parser.counts(batch, column, remedy) for column in selection.values.values()])
        for (name, column), counts in zip(selection.values.items(), grid, strict=True):
            self.watch.see(name, counts, pooled=True)
            self._check_floor(batch, column, counts)
        picks, tasks = np.nonzero(~np.isnan(grid.T))
        names = task_names(Labels(pa.array(list(selection.values)), tasks), None, self.layout)
        return self._cells(picks, names, grid[tasks, picks], np.zeros(len(picks), bool), np.isnan(grid).all(axis=0))

    def _cells(
        self, picks: np.ndarray, tasks: Labels, counts: np.ndarray, unfinished: np.ndarray, blank: np.ndarray
    ) -> Parsed:
        self.dropped[self.blank_rows] += int(blank.sum())
        return Parsed(picks, {"task": tasks, "count": counts.astype(np.int32), "in_progress": unfinished}, blank)

    def _check_floor(self, batch: Batch, column: int, finished: np.ndarray) -> None:
        floor = self.request.floor
        problem = f"is below the floor of {floor}. Lower --floor, or mark unfinished tasks with --in-progress."
        batch.refuse(finished < floor, column, problem)

    def merge(self, overlap: Overlap) -> Block:
        if CONTEXT in self.columns:
            block, origins = overlap.block, overlap.origins
            differs = ~run_starts(block, ["task"]) & run_starts(block, [CONTEXT])
            for row in np.flatnonzero(differs[1:] & (origins[1:] == origins[:-1]) & (origins[1:] != STORED))[:1]:
                problem = (
                    "has two rows, of different sessions or programs. If each row is a session, read the file as "
                    "events, with --trials. If tasks are targets within programs, name those with --program."
                )
                raise overlap.clash([row, row + 1], ["task"], problem)
            overlap = replace(overlap, block=replace(block, rows=block.rows.drop(columns=CONTEXT)))
        return overlap.latest_per_key(["task"], "has two different counts. Keep the right one.")
