"""The columns wanted from one table, without the rows that are not data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from bnp_storage.tables.numerals import NUMBER_LIKE
from bnp_storage.tables.summaries import NAMES, SUMMARIES, TOTALS, is_labelled, subjects_named_like_summaries
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import MISSING, Labels, matches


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
    roles: tuple[int, ...] = ()
    """Positions of the labels, such as the task, that every subject's row has."""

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

    def distinct(self, column: int) -> set[str]:
        """A column's labels, in lower case and without those for missing."""
        wider = replace(self, labels=self.labels | {"\0": column})
        found = (pc.utf8_lower(Labels.of(batch.cells[column]).distinct) for batch, _ in wider.batches())
        return {label for labels in found for label in labels.to_pylist()} - set(MISSING)

    @property
    def required(self) -> list[int]:
        return [*self.roles, *(() if self.site is None else (self.site,))]

    @cached_property
    def _named_like_summaries(self) -> set[str]:
        if self.subject is None or not (self.values or self.roles):
            return set()
        return subjects_named_like_summaries(self.table, self.subject, self.required, list(self.values.values()))

    def _are_subjects(self, batch: Batch, keys: Labels) -> np.ndarray:
        """The rows of a child with the initials SUM."""
        possible = keys.among(NAMES) & is_labelled(batch, self.required)
        if possible.any():
            possible &= keys.spread(np.isin(keys.distinct.to_pylist(), list(self._named_like_summaries)))
        return possible

    def _are_data(self, batch: Batch, dropped: Counter[str]) -> np.ndarray:
        cells = {column: Labels.of(values) for column, values in batch.cells.items()}
        read = {column: cells[column] for column in self.positions}
        keys, header = cells[self.subject or 0], self.table.header
        no_key, subject_known = keys.among([""]), self.subject is not None
        numeric = np.any([one.spread(matches(one.distinct, NUMBER_LIKE)) for one in read.values()], axis=0)
        reasons = {
            "empty rows": np.all([one.among([""]) for one in read.values()], axis=0),
            "totals rows": (keys.among(SUMMARIES) & ~self._are_subjects(batch, keys))
            | (no_key & cells[0].among(SUMMARIES)),
            "repeated headers": np.all([one.among([header[column]]) for column, one in read.items()], axis=0),
            "rows of units": no_key & (batch.rows == 0) & ~numeric & (self.ids_required and subject_known),
        }
        data = np.ones(len(batch), dtype=bool)
        for reason, rows in reasons.items():
            dropped[reason] += int((data & rows).sum())
            data &= ~rows
        return data
