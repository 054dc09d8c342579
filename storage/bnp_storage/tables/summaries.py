"""Whether the rows whose id is Sum, Total or Mean sum up the others, or are a subject's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bnp_storage.tables import dates, numerals
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import Labels, among, matches

TOTALS = ("total", "totals", "total:", "grand total", "subtotal", "gesamt")
SUMMARIES = (*TOTALS, "sum", "summe", "mean", "average")
"""These cannot be told from a task by name alone."""
NAMES = ("sum", "total", "mean")
"""The summaries that could be someone's initials or name."""
MAX_COLUMNS = 30


@dataclass
class Moments:
    """Of one column, in some of the rows."""

    size: int = 0
    total: float = 0.0
    squares: float = 0.0
    largest: float = 0.0
    decimals: int = 0

    def add(self, numbers: np.ndarray) -> None:
        numbers = numbers[np.abs(numbers) < 1e100]
        self.size += len(numbers)
        self.total += numbers.sum()
        self.squares += (numbers**2).sum()
        self.largest = max(self.largest, np.abs(numbers).max(initial=0))
        shown = next((places for places in range(6) if (np.round(numbers, places) == numbers).all()), 6)
        self.decimals = max(self.decimals, shown)

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def deviation(self) -> float:
        return max(self.squares / self.size - self.mean**2, 0) ** 0.5

    @property
    def rounding(self) -> float:
        return 0.501 * 10.0**-self.decimals


@dataclass
class Group:
    """The rows of one such id, or of all ordinary subjects."""

    first: Batch
    columns: dict[int, Moments] = field(default_factory=lambda: defaultdict(Moments))
    dated: bool = False


def is_labelled(batch: Batch, labels: Sequence[int]) -> np.ndarray:
    """A subject's row has a task and a site, if the table has those."""
    labelled = np.ones(len(batch), dtype=bool)
    for column in labels:
        labelled &= ~Labels.of(batch.cells[column]).among(["", *TOTALS])
    return labelled


def subjects_named_like_summaries(table: Table, subject: int, labels: Sequence[int], values: Sequence[int]) -> set[str]:
    """Reads the table once more, so it is asked only when such an id turns up."""
    groups: dict[str | None, Group] = {}
    values = values[:MAX_COLUMNS]
    for whole in table.batches([subject, *labels, *values]):
        batch = whole.keep(is_labelled(whole, labels))
        ids = Labels.of(batch.cells[subject])
        rows: dict[str | None, np.ndarray] = {None: ~ids.among(["", table.header[subject], *SUMMARIES])}
        for name in ids.distinct.filter(among(ids.distinct, NAMES)).to_pylist():
            rows[name] = ids.spread(matches(ids.distinct, name))
        for key, chosen in rows.items():
            if len(part := batch.keep(chosen)):
                group = groups.setdefault(key, Group(part.keep(np.arange(len(part)) == 0)))
                for column in values:
                    cells = Labels.of(part.cells[column])
                    group.columns[column].add(cells.spread(numerals.parse_loosely(cells.distinct)))
                    group.dated |= key is not None and bool(matches(cells.distinct, dates.DATE_LIKE).any())
    others = groups.pop(None, None)
    found = set()
    for name, group in groups.items():
        filled = labels or group.dated or any(column.size for column in group.columns.values())
        if name and filled and (others is None or not _sums_up(name, group, others, subject)):
            found.add(name)
            others = others or group  # In one child's own file.
    return found


def _sums_up(name: str, group: Group, others: Group, subject: int) -> bool:
    pairs = [(own, others.columns[column]) for column, own in group.columns.items()]
    pairs = [(own, rest) for own, rest in pairs if own.size and rest.size and rest.largest]
    if not pairs:
        return False
    if name.lower() != "mean":
        # Subtotals add up to the total as well. A total that is out of date still dwarfs every subject.
        added = sum(abs(own.total - rest.total) <= own.size * own.rounding for own, rest in pairs)
        dwarfing = sum(own.largest > 2 * rest.largest for own, rest in pairs)
        if 2 * max(added, dwarfing) >= len(pairs):
            return True
        doubtful = all(abs(own.mean) > rest.largest for own, rest in pairs)
    else:
        errors = [(abs(own.mean - rest.mean), own, rest) for own, rest in pairs]
        if all(error <= (own.rounding if own.decimals else 1e-9) for error, own, _ in errors):
            return True
        # Means of unequal groups, or rounded to whole numbers, are only near the mean of all.
        doubtful = all(error <= max(own.rounding / own.size, rest.deviation / 20) for error, own, rest in errors)
    problem = "could be a subject or a summary of the other rows. Delete the row, or give the subject another id."
    group.first.refuse(np.array([doubtful]), subject, problem)
    return False
