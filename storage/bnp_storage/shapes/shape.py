"""What counts, visits and event logs have in common: tables of rows that belong to subjects."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_storage.labels import clean_label, column_matches, match_column
from bnp_storage.layout import Layout
from bnp_storage.shapes.merging import Overlap
from bnp_storage.shapes.roster import Roster
from bnp_storage.shapes.sorting import ROW_BITS, Column
from bnp_storage.stores.block import NO_SITE, Block
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.codes import CodeWatch
from bnp_storage.tables.conditions import conditions_of
from bnp_storage.tables.ids import refuse_rounded_ids
from bnp_storage.tables.kinds import Kind
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.sources import Source, file_stem, open_tables
from bnp_storage.tables.summaries import TOTALS, is_labelled
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.tasks import task_names
from bnp_storage.tables.text import MISSING, Labels

NOT_ASKED_FOR = "rows outside --where"
PROGRAM_NAMES = ("program", "programme", "program name", "goal")
SESSION_NAMES = ("session", "session date", "date")
CONTEXT_CELLS = 2**18
"""About this much of a cohort shows what is usual in a column, which a small new file cannot."""


@dataclass(frozen=True)
class Request:
    """The arguments of one ingest."""

    source: Source
    layout: Layout
    columns: Sequence[str] | None
    optional: Sequence[str]
    site_name: str | None
    floor: int
    traits: Sequence[str] | None = None
    listed: Sequence[str] = ()


@dataclass(frozen=True)
class Parsed:
    """Rows to store. `picks` gives the batch's row that each came from."""

    picks: np.ndarray
    columns: dict[str, Column]
    blank: np.ndarray | None = None
    """Which of the batch's rows hold nothing to store, but may name a subject."""


def is_named(column: str) -> bool:
    return bool(column) and not column.startswith("Unnamed: ")  # What pandas calls a column with no name.


def pick(column: Any, rows: np.ndarray) -> Any:
    return Labels(column.distinct, column.codes[rows]) if isinstance(column, Labels) else column[rows]


def is_missing(column: Column) -> np.ndarray:
    return column.among([""]) if isinstance(column, Labels) else pd.isna(column)


def repeated(label: str, size: int) -> Labels:
    return Labels(pa.array([label]), np.zeros(size, dtype=np.int32))


class Shape(ABC):
    """`stored` holds the rows that the new ones extend, if any."""

    parser: Parser
    columns: list[str]
    sort_keys: list[str]
    checked_labels: tuple[str, ...] = ("site", "task")
    """The columns in which labels that look alike are refused."""
    blank_rows: str | None = None
    """If a subject whose rows are all blank is kept: the reason in `dropped` under which `parse` counts such rows."""

    def __init__(self, request: Request, stored: Ragged | None, expected: Sequence[str | None]) -> None:
        self.request, self.layout, self.stored = request, request.layout, stored
        self.dropped: Counter[str] = Counter()
        self.notes: dict[str, Any] = {}
        names = [self.layout.subject, self.layout.site or "site", *filter(None, expected)]
        tables = open_tables(request.source, self.layout, names, blank_subjects=bool(self.blank_rows))
        self.tables = [self.arranged(table) for table in tables]
        self.numbers = {table: number for number, table in enumerate(self.tables)}
        self.roster = Roster()
        self.selections = [self.select(table, *self._keys(table)) for table in self.tables]

    def arranged(self, table: Table) -> Table:
        """With a row for each of this shape's rows."""
        met = [condition for _, condition in table.conditions]
        for condition in conditions_of(self.layout.where):
            if condition not in met:
                table.require(condition.column, "Check --where.")
        return table

    @abstractmethod
    def select(self, table: Table, subject: int | None, site: int | None) -> Selection: ...

    @abstractmethod
    def parse(self, selection: Selection, batch: Batch) -> Parsed: ...

    @abstractmethod
    def merge(self, overlap: Overlap) -> Block: ...

    def _keys(self, table: Table) -> tuple[int | None, int | None]:
        layout, subject = self.layout, None
        if not layout.subject_from_name:
            remedy = "Name the column of ids with --subject"
            several = ", or pass --subject-from-name if each file is one subject." * (len(self.tables) > 1)
            subject = table.require(layout.subject, remedy + (several or "."))
        if self.request.site_name is not None or len(layout.key_columns) == 1:
            return subject, None
        if layout.site is None:
            return subject, table.find("site")
        return subject, table.require(layout.site, "Name the column of sites with --site.")

    def other_columns(self, table: Table, taken: Sequence[int | None]) -> dict[str, int]:
        """Every named column that has no role and is not ignored."""
        uses = Counter(table.header)
        return {
            name: table.require(name) if uses[name] > 1 else position
            for position, name in enumerate(table.header)
            if is_named(name) and position not in taken and not match_column(name, self.layout.ignore)
        }

    def read(self, selection: Selection) -> Iterator[tuple[Labels, Labels, np.ndarray, dict[str, Column]]]:
        """Sites, subjects, row numbers and columns, a batch at a time. The last table ends with the check for codes."""
        for batch, subjects in selection.batches(self.dropped):
            if selection.subject is not None and subjects is not None:
                refuse_rounded_ids(batch, selection.subject, subjects)
            parsed = self.parse(selection, batch)
            subjects = subjects or repeated(clean_label(file_stem(batch.table)), len(batch))
            sites = self.sites(selection, batch)
            used = np.zeros(len(batch), dtype=bool)
            used[parsed.picks] = True
            if parsed.blank is not None and parsed.blank.any():
                # Nearly every blank is of a subject who has another row nearby.
                keys = subjects.codes.astype(np.int64) * len(sites.distinct) + sites.codes
                alone = parsed.blank & ~np.isin(keys, keys[used])
                self._enrol(selection, batch.keep(alone), pick(sites, alone), pick(subjects, alone))
            if len(parsed.picks):
                if selection.subject is not None:
                    batch.refuse(used & subjects.among([""]), selection.subject, "needs an id. Fill it in.")
                if selection.site is not None:
                    batch.refuse(used & sites.among([""]), selection.site, "needs a site. Fill it in.")
                picks = parsed.picks
                yield pick(sites, picks), pick(subjects, picks), batch.rows[picks], parsed.columns
        self.dropped[NOT_ASKED_FOR] += selection.table.left_out
        if selection is self.selections[-1]:
            self._check_codes()

    def places(self, batch: Batch) -> np.ndarray:
        return self.numbers[batch.table] << ROW_BITS | batch.rows

    def _enrol(self, selection: Selection, batch: Batch, sites: Labels, subjects: Labels) -> None:
        heading = "" if selection.subject is None else batch.table.header[selection.subject]
        named = ~subjects.among(["", heading])
        if selection.site is not None:
            named &= is_labelled(batch, [selection.site])
        labelled = np.full(len(batch), selection.subject is None)
        for column in selection.required:
            labelled |= ~Labels.of(batch.cells[column]).among([*MISSING, *TOTALS])
        self.roster.add(pick(sites, named), pick(subjects, named), self.places(batch)[named], labelled[named])

    @cached_property
    def watch(self) -> CodeWatch:
        """`parse` shows it the columns that are to be modelled."""
        return CodeWatch(self.parser)

    def _check_codes(self) -> None:
        if self.stored and self.stored.n_rows:
            held = {name: match_column(name, self.stored.columns) for name in self.watch.columns if name}
            if shared := {name: column for name, column in held.items() if column}:
                rows = next(self.stored.blocks(CONTEXT_CELLS // len(shared), list(shared.values()))).rows
                for name, column in shared.items():
                    if rows[column].dtype.kind in "ifM":
                        self.watch.see(name, rows[column].to_numpy())
        self.watch.check()

    def sites(self, selection: Selection, batch: Batch) -> Labels:
        if selection.site is None:
            return repeated(clean_label(self.request.site_name or NO_SITE), len(batch))
        return Labels.of(batch.cells[selection.site])

    def task_rows(self, selection: Selection, batch: Batch, filled: np.ndarray) -> tuple[Labels, np.ndarray]:
        """The tasks of a long table, and which of its filled rows are about one."""
        tasks = Labels.of(batch.cells[selection.labels["task"]])
        batch.refuse(filled & tasks.among([""]), selection.labels["task"], "needs a task. Fill it in.")
        totals = filled & tasks.among(TOTALS)
        self.dropped["totals rows"] += int(totals.sum())
        programs = Labels.of(batch.cells[selection.labels["program"]]) if self.layout.program else None
        if programs:
            batch.refuse(
                filled & ~totals & programs.among([""]), selection.labels["program"], "needs a program. Fill it in."
            )
        return task_names(tasks, programs, self.layout), filled & ~totals

    def task_labels(self, table: Table) -> dict[str, int]:
        labels = {"task": table.require(self.layout.task, "Name the column of tasks with --task.")}
        return labels | (
            {"program": table.require(self.layout.program, "Check --program.")} if self.layout.program else {}
        )

    def unnamed(self, selection: Selection, names: Sequence[str]) -> int | None:
        """The first of these columns that the table has, and that no flag has dealt with."""
        table = selection.table
        taken = {*selection.positions, *(column for column, _ in table.conditions)}
        found = (column for name in names for column in column_matches(name, table.header) if column not in taken)
        return next((column for column in found if not match_column(table.header[column], self.layout.ignore)), None)


def stored_kinds(found: dict[str, Kind], stored: Ragged | None) -> dict[str, Kind]:
    """The kinds that the cohort imposes on new cells, where they would be read otherwise."""
    stored_as = {"percent": "number", "boolean": "number", "sign": "category"}
    imposed: dict[str, Kind] = {}
    for name, kind in found.items():
        if stored and (column := match_column(name, stored.columns)):
            held = stored.columns[column]["kind"]
            if kind == "empty" or (stored_as.get(kind, kind) != held and not _is_blank(stored, column)):
                imposed[name] = held
    return imposed


def _is_blank(stored: Ragged, column: str) -> bool:
    return all(block.rows[column].isna().all() for block in stored.blocks(columns=[column]))
