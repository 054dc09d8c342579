"""The columns wanted from one table, without the rows that are not data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bnp_storage.tables.numerals import NUMBER_LIKE
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import Labels, matches

TOTALS = ("total", "totals", "total:", "grand total", "subtotal", "gesamt")
SUMMARIES = (*TOTALS, "sum", "summe", "mean", "average")
"""These cannot be told from a task by name alone, but no subject is called so."""


@dataclass(frozen=True, eq=False)
class Selection:
    table: Table
    values: dict[str, int]
    """Positions of the columns that may hold numbers or dates, by the caller's names."""
    labels: dict[str, int] = field(default_factory=dict)
    subject: int | None = None
    site: int | None = None
    ids_required: bool = True
    """If so, a first row with no id and no number is a row of units."""

    @property
    def positions(self) -> list[int]:
        keys = [position for position in (self.subject, self.site) if position is not None]
        return sorted({*keys, *self.values.values(), *self.labels.values()})

    def batches(self, dropped: Counter[str] | None = None) -> Iterator[tuple[Batch, Labels | None]]:
        """Data rows with their subjects. What is left out is counted in `dropped`, by reason."""
        # The first column is where a totals row says so.
        for batch in self.table.batches([0, *self.positions]):
            subjects = None if self.subject is None else Labels.of(batch.cells[self.subject])
            keys = subjects or Labels.of(batch.cells[0])
            name = self.table.header[self.subject or 0]
            suspect = keys.among(["", name, *(SUMMARIES if subjects else TOTALS)])
            if suspect.any():
                kept = ~suspect
                kept[suspect] = self._are_data(batch.keep(suspect), Counter() if dropped is None else dropped)
                batch = batch.keep(kept)
                subjects = subjects and Labels(subjects.distinct, subjects.codes[kept])
            if len(batch):
                yield batch, subjects

    def _are_data(self, batch: Batch, dropped: Counter[str]) -> np.ndarray:
        cells = {column: Labels.of(values) for column, values in batch.cells.items()}
        read = {column: cells[column] for column in self.positions}
        keys, header = cells[self.subject or 0], self.table.header
        no_key, subject_known = keys.among([""]), self.subject is not None
        numeric = np.any([one.spread(matches(one.distinct, NUMBER_LIKE)) for one in read.values()], axis=0)
        reasons = {
            "empty rows": np.all([one.among([""]) for one in read.values()], axis=0),
            "totals rows": keys.among(SUMMARIES) | (no_key & cells[0].among(SUMMARIES)),
            "repeated headers": np.all([one.among([header[column]]) for column, one in read.items()], axis=0),
            "rows of units": no_key & (batch.rows == 0) & ~numeric & (self.ids_required and subject_known),
        }
        data = np.ones(len(batch), dtype=bool)
        for reason, rows in reasons.items():
            dropped[reason] += int((data & rows).sum())
            data &= ~rows
        return data
