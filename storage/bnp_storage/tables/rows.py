"""A table in memory and in file order, for commands that answer row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.tables.codes import CodeWatch
from bnp_storage.tables.ids import refuse_rounded_ids
from bnp_storage.tables.kinds import Kind
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.sources import Source, open_tables
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.tasks import task_names
from bnp_storage.tables.text import Labels, as_text


@dataclass(frozen=True)
class Rows:
    raw: pd.DataFrame
    """Every column as typed. A DataFrame source keeps its types and its index."""
    parsed: pd.DataFrame
    """The requested columns under the caller's names, indexed from 0."""
    _places: list[tuple[Table, np.ndarray]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.parsed)

    def where(self, position: int) -> str:
        """The file and line of a row."""
        table, row = self._place(position)
        return table.where(row)

    def error(self, position: int, problem: str, public: str | None = None) -> InputError:
        table, row = self._place(position)
        return table.name.error(problem, public, table.line(row))

    def _place(self, position: int) -> tuple[Table, int]:
        for table, rows in self._places:
            if position < len(rows):
                return table, int(rows[position])
            position -= len(rows)
        raise IndexError(position)


def read_rows(
    source: Source,
    layout: Layout,
    *,
    text: Sequence[str] = (),
    values: Sequence[str] = (),
    counts: Sequence[str] = (),
    progress: str | None = None,
    optional: Sequence[str] = (),
    categories: Sequence[str] = (),
    as_typed: bool = True,
) -> Rows:
    """Read `text` as labels, `values` as the variables of visits are, and `counts` as whole numbers.

    A name that is also in `optional` may be absent. Values also in `categories` are never numbers.
    `progress` names a column that marks tasks in progress, which may be absent too.
    A file's empty rows, totals and repeated headers are left out; a DataFrame keeps every row.
    Without `as_typed`, `raw` is empty and the other columns are not read.
    """
    tables = open_tables(source, layout, [*text, *values, *counts])
    selections = []
    for table in tables:
        labels = _positions(table, text, optional)
        # Every column is selected, so that a row counts as empty only if all of it is.
        echoed = {f"\0{position}": position for position in range(len(table.header) * as_typed)}
        measured = _positions(table, [*values, *counts], optional)
        if layout.program and layout.task in labels and (program := table.find(layout.program)) is not None:
            labels[layout.program] = program
        subject, roles = labels.get(layout.subject), (labels[layout.task],) if layout.task in labels else ()
        selections.append(Selection(table, measured, labels | echoed, subject, ids_required=False, roles=roles))
    kinds: dict[str, Kind] = dict.fromkeys(categories, "category")
    kinds.update(dict.fromkeys(counts, "number"))
    parser = Parser(selections, layout, kinds)
    watch, raw, parsed, places = CodeWatch(parser), [], [], []
    for selection in selections:
        batches, keeps_all = (batch for batch, _ in selection.batches()), as_typed and isinstance(source, pd.DataFrame)
        for batch in selection.table.batches(selection.positions) if keeps_all else batches:
            columns = {name: _parse(parser, selection, batch, name, counts) for name in selection.values}
            for name, column in columns.items():
                watch.see(name, column)
            if selection.subject is not None:
                refuse_rounded_ids(batch, selection.subject, Labels.of(batch.cells[selection.subject]))
            for name in filter(selection.labels.__contains__, text):
                columns[name] = _labels(selection, batch, name, layout).to_arrow().to_pandas()
            if progress and (position := batch.table.find(progress)) is not None:
                columns[progress] = parser.in_progress(batch, position)
            parsed.append(pd.DataFrame(columns, index=pd.RangeIndex(len(batch))))
            raw.append(_as_typed(batch, source) if as_typed else pd.DataFrame())
            places.append((batch.table, batch.rows))
    if not places:
        raise tables[0].name.error("there are no rows with data. Check the export.")
    watch.check()
    frame = pd.concat(parsed, ignore_index=True)
    for name in frame:
        if name in text:
            frame[name] = frame[name].fillna("")
        elif parser.kinds.get(name) in ("category", "sign"):
            frame[name] = frame[name].mask(frame[name] == "").astype("category")
    return Rows(pd.concat(raw, ignore_index=not isinstance(source, pd.DataFrame)), frame, places)


def _positions(table: Table, names: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    found = {name: table.find(name) if name in optional else table.require(name) for name in names}
    return {name: position for name, position in found.items() if position is not None}


def _labels(selection: Selection, batch: Batch, name: str, layout: Layout) -> Labels:
    labels, program = Labels.of(batch.cells[selection.labels[name]]), selection.labels.get(layout.program or "")
    if name != layout.task:
        return labels
    return task_names(labels, None if program is None else Labels.of(batch.cells[program]), layout)


def _parse(parser: Parser, selection: Selection, batch: Batch, name: str, counts: Sequence[str]) -> object:
    if name in counts:
        return parser.counts(batch, selection.values[name])
    values = parser.values(batch, name)
    return values.to_arrow().to_pandas() if isinstance(values, Labels) else values


def _as_typed(batch: Batch, source: Source) -> pd.DataFrame:
    table = batch.table
    if isinstance(source, pd.DataFrame):
        return source.iloc[batch.rows]
    named = [position for position, name in enumerate(table.header) if name]
    cells = [as_text(batch.cells[position]) for position in named]
    return pa.table(cells, names=[table.header[position] for position in named]).to_pandas()
