"""The values at both ends of a column, and which of them look like a code for missing."""

import re
from dataclasses import dataclass

import numpy as np

KEPT = 1024
"""Distinct values counted at each end."""
MIN_GROUP_SIZE = 10
"""A column with fewer distinct values is a scale, or a plan of waves or doses."""
CODE = re.compile(r"-[1-9]|-?([789]|9+[789]|99+\d|77+|88+|([1-6])\2\2+|9+\.9+)|-(11|66)")
"""As codebooks write them: -1, 9, 88, 98, 999, 9997, 555, 99.9."""


class Extremes:
    """Exact counts of the lowest and the highest values, whatever the order of the rows, in bounded memory."""

    def __init__(self) -> None:
        self.values, self.counts = np.zeros(0), np.zeros(0)
        self.between = 0
        self.low = self.high = 0.0
        """Values strictly inside these bounds are only counted, in `between`."""
        self.waiting: list[np.ndarray] = []

    def add(self, numbers: np.ndarray) -> int:
        """Returns how many now wait for `settle`."""
        outer = numbers[(numbers <= self.low) | (numbers >= self.high)]
        self.between += len(numbers) - len(outer) - int(np.count_nonzero(np.isnan(numbers)))
        self.waiting.append(outer)
        return len(outer) + 16  # An array's own size.

    def settle(self) -> None:
        new, counts = np.unique(np.concatenate([np.zeros(0), *self.waiting]), return_counts=True)
        self.waiting = []
        new, counts = self._ends(new, counts)
        values, places = np.unique(np.r_[self.values, new], return_inverse=True)
        self.values, self.counts = self._ends(values, np.bincount(places, np.r_[self.counts, counts]))
        if self.between:
            self.low, self.high = self.values[KEPT - 1], self.values[KEPT]

    def _ends(self, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(values) <= 2 * KEPT:
            return values, counts
        self.between += int(counts[KEPT:-KEPT].sum())
        return np.r_[values[:KEPT], values[-KEPT:]], np.r_[counts[:KEPT], counts[-KEPT:]]

    def tally(self) -> Tally:
        """The values in between are taken as evenly spread, which can only make an end look less remote."""
        self.settle()
        if not self.between:
            return Tally(self.values, self.counts, self.counts > 1)
        middle = np.linspace(self.low, self.high, 66)[1:-1]
        counts = np.insert(self.counts, KEPT, np.full(len(middle), self.between / len(middle)))
        repeats = np.insert(self.counts > 1, KEPT, np.zeros(len(middle), dtype=bool))
        return Tally(np.insert(self.values, KEPT, middle), counts, repeats)


@dataclass(frozen=True)
class Tally:
    """Distinct values in rising order."""

    values: np.ndarray
    counts: np.ndarray
    repeats: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> Tally:
        return Tally(self.values[chosen], self.counts[chosen], self.repeats[chosen])

    def __len__(self) -> int:
        return len(self.values)

    def facing(self, side: int) -> Tally:
        """With the low end (-1) or the high end (1) on top."""
        return Tally(side * self.values, self.counts, self.repeats)[::side]

    def quantile(self, share: float) -> float:
        return self.values[np.searchsorted(self.counts.cumsum(), share * self.counts.sum())]

    @property
    def step(self) -> float:
        """The widest gap among the top values."""
        return np.diff(self.values[-MIN_GROUP_SIZE:]).max(initial=0)

    @property
    def is_scale(self) -> bool:
        return len(self) > 1 and bool((np.diff(self.values) == 1).all())


def is_code(values: np.ndarray) -> np.ndarray:
    whole = np.floor(np.abs(values))
    short = (whole >= 1) & (whole < 1e15) & ((whole == np.abs(values)) | (whole % 10 == 9))
    short[short] = [bool(CODE.fullmatch(f"{value:.15g}")) for value in values[short].tolist()]
    return short


def codes_apart(tally: Tally, coded: np.ndarray) -> list[float]:
    """Those of the `coded` values that repeat and stand apart from the rest of the column."""
    found: list[float] = []
    for side in (1, -1) if (coded & tally.repeats).any() else ():
        left = ~np.isin(tally.values, found)
        column, shaped = tally[left].facing(side), coded[left][::side]
        # Innermost first, and without the codes beyond it, so that 99 and 999 do not hide each other.
        for value in column.values[shaped]:
            outer = shaped & (column.values >= value)
            codes, rest = column[outer], column[~outer]
            if codes.repeats.any() and len(rest) and _stand_apart(codes, rest, side):
                found += (side * codes.values[codes.repeats]).tolist()
                break
    # In a column of nothing but codes, such as 9 and 99, the smallest is the data.
    return sorted(found, key=abs)[1:] if len(set(found)) == len(tally) else found


def _stand_apart(codes: Tally, rest: Tally, side: int) -> bool:
    value, centre = codes.values[0], rest.quantile(0.5)
    distance = value - centre
    if distance <= abs(value) / 5:
        return False
    if rest.counts[-1] == 1 and rest.values[-1] > value + distance:  # One typing error hides no code.
        rest = rest[:-1]
    gap, span = value - rest.values[-1], rest.values[-1] - rest.values[0]
    repeated = side * codes.values[codes.repeats]
    # These are seldom anything else, whereas -1, 9 and 88 are everyday numbers too.
    telling = ((repeated <= -9) | (repeated >= 99)).any()
    if not telling and len(rest) < MIN_GROUP_SIZE:
        return rest.is_scale and gap > 2 * max(span, 1.5) and ((repeated < 0) | (repeated >= 9)).any()
    if side < 0 and rest.values[-1] <= 0 < value:  # Nothing else is negative.
        if telling:
            # A change score runs on through many small negative values, and codes are few.
            return gap > 4 * rest.step or (len(codes) <= 4 and (len(rest) >= MIN_GROUP_SIZE or gap > 2 * rest.step))
        edge = rest.quantile(0.99)
        return gap > 2 * rest.step and value - edge > (edge - centre) / 2
    if abs(repeated).max() < 10 and gap < span:
        return False
    # Values crowd towards a true floor or ceiling, and a heavy tail fills the way to its end.
    near = rest.counts[rest.values > value - distance / 2].sum()
    if near <= min(codes.counts.sum() / 5, rest.counts.sum() / 50):
        return telling or gap > span or codes.counts.max() > 4
    return telling and len(rest) >= MIN_GROUP_SIZE and gap > max(4 * rest.step, span / 6)


def remote_heaps(tally: Tally, *, timed: bool) -> list[float]:
    """Values of any form that repeat very far out. `timed` says that the column may hold planned waves."""
    found: list[float] = []
    for side in (1, -1):
        column = tally.facing(side)
        for cut in range(max(len(column) - 4, 2), len(column)):
            heaps, rest = column[cut:], column[:cut]
            if heaps.repeats.any() and _are_remote(heaps, rest, timed):
                found += (side * heaps.values[heaps.repeats]).tolist()
                break
    return found


def _are_remote(heaps: Tally, rest: Tally, timed: bool) -> bool:
    value, size, edge = heaps.values[0], heaps.counts.max(), rest.values[-1]
    # Zero, or a detection limit near it, lies below many a positive measure.
    if value <= 0 or rest.counts.sum() < max(heaps.counts.sum(), MIN_GROUP_SIZE):
        return False
    as_common_as_a_level = rest.counts.max() / 10 <= size <= 2 * rest.counts.max() and rest.counts.max() > 1
    if as_common_as_a_level and (timed or (len(rest) < MIN_GROUP_SIZE and not rest.is_scale)):
        return False
    reach = max(edge - rest.quantile(0.1), rest.step)
    towering = len(rest) >= 2 * MIN_GROUP_SIZE and size > 2 * rest.counts[-MIN_GROUP_SIZE:].max()
    return value - edge > (3 if towering else 20) * reach
