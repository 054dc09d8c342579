"""What every source of rows provides, and how a fault in one is reported."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bnp_storage.errors import InputError
from bnp_storage.labels import column_matches, folded, listed
from bnp_storage.tables.conditions import Condition
from bnp_storage.tables.text import as_meant

BATCH_CELLS = 2**20
HEAD_ROWS = 60
"""The header is looked for among this many rows."""


@dataclass(frozen=True)
class Name:
    """A source as messages call it. With one file per child, the file's name is an id."""

    shown: str
    public: str

    def error(self, problem: str, public: str | None = None, at: str = "") -> InputError:
        place = f", {at}" if at else ""
        return InputError(f"{self.shown}{place}: {problem}", f"{self.public}{place}: {public or problem}")

    def unreadable(self, cause: Exception) -> InputError:
        remedy = "Check that it is whole, readable, and what its extension says."
        return self.error(f"this cannot be read ({cause}). {remedy}", f"this cannot be read. {remedy}")


class Table(ABC):
    name: Name
    header: list[str]
    """Cleaned column names; "" where a column has none."""
    usual_decimal: str | None = "."
    """The decimal mark to assume if no cell settles it."""
    certain_decimal: str | None = None
    conditions: Sequence[tuple[int, Condition]] = ()
    """On the columns at these positions. Rows that fail one are never seen."""
    left_out = 0
    """How many those are, once the table has been read to its end."""

    @abstractmethod
    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these positions, a batch of rows at a time."""

    def declared_order(self, column: int) -> list[str]:
        """A column's levels in the order that the source gives them, if it does."""
        return []

    def line(self, row: int) -> str:
        """Where a data row is, as its author would count. This may read the file again."""
        return f"row {row + 1}"

    def where(self, row: int) -> str:
        return f"{self.name.shown}, {self.line(row)}"

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        positions, start, left_out = sorted({*columns, *(column for column, _ in self.conditions)}), 0, 0
        try:
            for arrays in self.read(positions):
                stop = start + len(arrays[0])
                batch = Batch(self, np.arange(start, stop), dict(zip(positions, arrays, strict=True)))
                for column, condition in self.conditions:
                    batch = batch.keep(condition.holds(batch.cells[column]))
                if len(batch):
                    yield batch
                start, left_out = stop, left_out + stop - start - len(batch)
            self.left_out = left_out
            return
        except (OSError, UnicodeError, pa.ArrowException) as error:
            failure = self.name.unreadable(error)
        raise failure

    def find(self, *names: str) -> int | None:
        """The position of the first of these columns that the table has."""
        for name in names:
            found = column_matches(name, self.header)
            if len(found) > 1:
                raise self.name.error(f"columns {found[0] + 1} and {found[1] + 1} are both named '{name}'. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, name: str, remedy: str = "Check its spelling.") -> int:
        position = self.find(name)
        if position is None:
            # In a file without a header, the "names" are someone's data.
            raise self.name.error(
                f"there is no column '{name}'. The columns are: {listed(self.header)}. {remedy}",
                f"there is no column '{name}'. {remedy}",
            )
        return position


@dataclass(frozen=True)
class Batch:
    """Some rows of a table: their numbers, and their cells by column position."""

    table: Table
    rows: np.ndarray
    cells: dict[int, pa.Array]

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, chosen: np.ndarray) -> Batch:
        if chosen.all():
            return self
        mask = pa.array(chosen)
        cells = {column: values.filter(mask) for column, values in self.cells.items()}
        return replace(self, rows=self.rows[chosen], cells=cells)

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise at the first bad cell, if any. `problem` completes "This value ..."."""
        if bad.any():
            first = int(bad.argmax())
            value = as_meant(self.cells[column])[first].as_py()
            text = "" if value is None else str(value).strip()
            shown = repr(text[:80]) if text else "the empty cell"
            at = f"{self.table.line(int(self.rows[first]))}, column '{self.table.header[column]}'"
            raise self.table.name.error(f"{shown} {problem}", f"the value {problem}", at)


def header_score(cells: Sequence[str], expected: Sequence[str]) -> tuple[int, int]:
    """A header names the most expected columns; titles above it also fill fewer cells."""
    names = [folded(cell) for cell in cells]
    return len({folded(name) for name in expected}.intersection(names)), sum(map(bool, names))


def find_header(head: Sequence[Sequence[str]], expected: Sequence[str]) -> tuple[int, tuple[int, int]]:
    """The position and score of the header among a table's first rows."""
    scores = [header_score(cells, expected) for cells in head] or [(0, 0)]
    best = max(scores)
    # A header may leave a cell or two empty, so a fuller row further down does not beat it.
    first = next(i for i, score in enumerate(scores) if score[0] == best[0] and 3 * score[1] >= 2 * best[1])
    return first, scores[first]
