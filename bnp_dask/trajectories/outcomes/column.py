"""What the centre knows of a target's values, for choosing its family. None of it is one subject's value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bnp_dask.engine.summary import Summary
from bnp_dask.formula.transforms import Extent

Bounds = tuple[float | None, float | None]
GLANCE = 2000
"""The values of a shard in which its step is sought."""
NEAR_ZERO = 3
SHORT_SCALE, LONG_SCALE = 7, 21
"""In points."""
VALUES_A_POINT = 5


@dataclass(frozen=True)
class Profile(Summary):
    """Of a target's finite values."""

    extent: Extent
    powers: np.ndarray
    """The sums of their squares and cubes."""
    counts: np.ndarray
    """Those that are negative, fractional, above 1, and near zero."""
    step: float
    """The least gap between two."""
    distinct: int
    """In the shard that has most."""

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        seen, squares = np.sort(pd.unique(values[:GLANCE])), values * values
        gaps = np.diff(seen)
        step = gaps.min(initial=np.inf, where=gaps > 1e-9 * gaps.sum())
        kinds = (values < 0, values != np.rint(values), values > 1, values <= NEAR_ZERO)
        counts = np.array([np.count_nonzero(kind) for kind in kinds])
        return cls(Extent.of(values), np.array([squares.sum(), squares @ values]), counts, float(step), len(seen))

    def __add__(self, other: Self) -> Self:
        sums = self.extent + other.extent, self.powers + other.powers, self.counts + other.counts
        return type(self)(*sums, min(self.step, other.step), max(self.distinct, other.distinct))

    @property
    def is_whole(self) -> bool:
        return not self.counts[1]

    @property
    def is_natural(self) -> bool:
        return not self.counts[:2].any()

    @property
    def is_flag(self) -> bool:
        return not self.counts[:3].any()

    @property
    def nears_zero(self) -> bool:
        return bool(self.counts[3])

    @property
    def points(self) -> float:
        """On a scale of even steps, or infinite if the values are too few to show one."""
        points = np.rint(self.extent.width / self.step) + 1
        return float(points if points > 1 and self.extent.count >= VALUES_A_POINT * points else np.inf)

    @property
    def skewness(self) -> float:
        mean, (squares, cubes) = self.extent.mean, self.powers / self.extent.count
        return float((cubes - 3 * mean * squares + 2 * mean**3) / max(squares - mean**2, 1e-200) ** 1.5)


@dataclass(frozen=True)
class TargetColumn:
    name: str
    profile: Profile | None
    """None for text."""
    order: list[str]
    """Of its levels, if the user or the file gave one."""
    levels: Callable[[], list[str]]
    """Its distinct values in order, up to a limit. Asking costs a round."""
    bounds: Bounds
    """The user's, or else the ends at which its values pile up."""
    has_offset: bool
    """Whether the formula has one, which may be meant for another target."""
    is_alone: bool

    @property
    def has_exposure(self) -> bool:
        """Whether the offset is plainly meant for it."""
        is_tally = self.profile is not None and self.profile.nears_zero and self.points > SHORT_SCALE
        return self.has_offset and (self.is_alone or is_tally)

    @property
    def is_count(self) -> bool:
        """Whole numbers that keep far from zero are a measure, such as IQ or grams."""
        return bool(self.profile and self.profile.is_natural and (self.profile.nears_zero or self.has_offset))

    @property
    def points(self) -> float:
        return self.profile.points if self.profile else np.inf
