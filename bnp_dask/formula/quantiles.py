"""A cohort's range and quantiles, from histograms that close in on them. No subject's own value comes out.

A value that enough subjects share is found exactly. Bins are powers of two wide and start at multiples of their
width, so their edges are exact, and the answer does not depend on the shards.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_dask.formula.arguments import UsageError
from bnp_dask.privacy import MIN_GROUP_SIZE

CELLS = 512
"""The range has one to two times as many. A cell with too few subjects is looked into no further."""
SPLIT = 64


class Bins(NamedTuple):
    start: float
    width: float
    size: int

    @classmethod
    def across(cls, low: float, high: float) -> Self:
        width = 2.0 ** math.floor(math.log2((high - low) / (4 * CELLS)))
        first = math.floor(low / width) - 1
        return cls(first * width, width, math.floor(high / width) + 2 - first)

    def edge(self, index: float) -> float:
        return self.start + index * self.width


@dataclass(frozen=True)
class Histogram(Summary):
    rows: np.ndarray
    subjects: np.ndarray
    past_start: int
    """How many shards have a value in the bins other than their start."""

    @classmethod
    def of(cls, values: np.ndarray, owners: np.ndarray, bins: Bins) -> Self:
        inside = (bins.start <= values) & (values <= bins.edge(bins.size))
        places = np.floor(values[inside] / bins.width) - bins.start / bins.width
        kept = places < bins.size
        values, owners, places = values[inside][kept], owners[inside][kept], places[kept].astype(np.int64)
        held = np.unique(owners.astype(np.int64) * bins.size + places) % bins.size
        rows, subjects = (np.bincount(each, minlength=bins.size) for each in (places, held))
        return cls(rows, subjects, int((values != bins.start).any()))


class Place(NamedTuple):
    """Where a row lies: in the bin from `start`, as number `rank` (from 0) of its `rows`."""

    start: float
    width: float
    rank: int
    rows: int
    subjects: int

    @classmethod
    def of(cls, rank: int, bins: Bins, found: Histogram) -> Self:
        reached = np.cumsum(found.rows)
        index = int(np.searchsorted(reached, rank, side="right"))
        rows = int(found.rows[index])
        return cls(bins.edge(index), bins.width, rank - int(reached[index]) + rows, rows, int(found.subjects[index]))

    @property
    def estimate(self) -> float:
        """A width of 0 marks an exact value."""
        return self.start + self.width * (self.rank + 0.5) / self.rows


Count = Callable[[Sequence[Bins]], Sequence[Histogram]]
"""One round over the cohort."""


def range_and_quantiles(
    count: Count, low: float, high: float, levels: Sequence[Fraction]
) -> tuple[tuple[float, float], list[float]]:
    """Of values between `low` and `high`. Quantiles are R's type 7. An end that few share is rounded outwards."""
    bins = _cells(count, low, high)
    [found] = count([bins])
    last = int(found.rows.sum()) - 1
    ranks = {0, last, *(near(level * last) for level in levels for near in (math.floor, math.ceil))}
    cells = {rank: Place.of(rank, bins, found) for rank in sorted(ranks)}
    places = _close_in(count, cells)
    quantiles = []
    for level in levels:
        below, above = (places[near(level * last)].estimate for near in (math.floor, math.ceil))
        quantiles.append(below + float(level * last % 1) * (above - below))
    steps = Fraction(10) ** (1 - math.floor(math.log10(bins.size * bins.width)))
    low = float((math.ceil(Fraction(bins.start) * steps) - 1) / steps) if places[0].width else places[0].start
    high = (
        float(math.ceil(Fraction(bins.edge(bins.size)) * steps) / steps) if places[last].width else places[last].start
    )
    return (low, high), np.clip(quantiles, low, high).tolist()


def _cells(count: Count, low: float, high: float) -> Bins:
    """The widest bins of which the values span `CELLS`. How loose `low` and `high` are makes no difference."""
    first = last = 0
    while last - first < CELLS:
        if not high - low > 1e-11 * max(abs(low), abs(high), 1e-30):
            raise UsageError("it has only one value. Take it out of the formula.")
        bins = Bins.across(low, high)
        if not len(held := np.flatnonzero(count([bins])[0].rows)):
            raise UsageError("no row lies between its Boundary.knots. Widen them.")
        first, last = (round(bins.start / bins.width) + int(index) for index in held[[0, -1]])
        low, high, width = first * bins.width, (last + 1) * bins.width, bins.width
    while last // 2 - first // 2 >= CELLS:
        first, last, width = first // 2, last // 2, 2 * width
    return Bins(first * width, width, last - first + 1)


def _close_in(count: Count, places: dict[int, Place]) -> dict[int, Place]:
    """Each row's value, if enough subjects share it; or else the narrowest bin that they do."""
    places = dict(places)
    pending = [rank for rank, place in places.items() if place.subjects >= MIN_GROUP_SIZE]
    while pending:
        split = {rank: Bins(places[rank].start, places[rank].width / SPLIT, SPLIT) for rank in pending}
        asked = list(dict.fromkeys(split.values()))
        found, pending = dict(zip(asked, count(asked), strict=True)), []
        for rank, bins in split.items():
            if not found[bins].past_start:
                places[rank] = places[rank]._replace(width=0.0)
            elif (inner := Place.of(places[rank].rank, bins, found[bins])).subjects >= MIN_GROUP_SIZE:
                places[rank] = inner
                pending.append(rank)
    return places
