"""A rating, by the cumulative logit: the chance of passing a threshold is logistic(η - threshold)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from bnp_dask.formula.transforms import level_names
from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper
from bnp_dask.numerics.quadrature import normal_mean
from bnp_dask.trajectories.outcomes.column import LONG_SCALE, SHORT_SCALE, TargetColumn
from bnp_dask.trajectories.outcomes.discrete import DiscreteFamily
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_dask.trajectories.outcomes.row_family import Constants, Visit
from bnp_storage.errors import InputError
from bnp_storage.labels import listed

MAX_LEVELS = 50
TYPICAL_SPAN = 8.0
"""Of a scale, in log odds."""
MAX_LOG_ODDS, LOG_GAPS = 150.0, (-15, 4)
WIDTH = 1.5


@helper
def cumulative_logit(key: float, linear: float, lower: float, upper: float) -> Visit:
    """`lower` is exp(the threshold below), and `upper` exp(-the one above). At the scale's ends they are 0."""
    odds = exp(min(max(linear, -MAX_LOG_ODDS), MAX_LOG_ODDS))
    against = 1 / odds
    under, over = 1 + lower * against, 1 + upper * odds
    chance = 1 / (under * over)
    not_under, not_over = over * chance, under * chance
    curvature = not_under * (1 - not_under) + not_over * (1 - not_over)
    return log(chance), not_over - not_under, curvature, -against * not_under, -odds * not_over


@dataclass(frozen=True)
class Ordinal(DiscreteFamily):
    """Its noise is the logarithms of the gaps between thresholds, which all classes share."""

    name, kind, complexity = "ordinal", "ordinal", 60
    coefficient_sd = 4.0  # in log odds
    ratio = "odds ratio"
    visit = staticmethod(cumulative_logit)

    anchor: int = 0
    """The level whose upper threshold is 0. One in the middle keeps the intercept apart from the gaps."""

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        if len(column.order) > 2:
            return Claim.CERTAIN
        return Claim.LIKELY if column.points <= SHORT_SCALE else Claim(column.points <= LONG_SCALE)

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        profile = column.profile
        if profile is None and not column.order:
            raise InputError(f"Give the order of {column.name}, as in --levels {column.name}=mild,moderate,severe.")
        is_long = not column.order and profile is not None and profile.distinct > MAX_LEVELS
        if is_long or len(levels := column.levels()) > MAX_LEVELS:
            raise InputError(f"The ordinal target {column.name} has more than {MAX_LEVELS} values. Try monotone.")
        if len(levels) < 2 or (profile and not profile.extent.count):
            raise InputError(f"The target {column.name} is constant or empty. Take it out of the formula.")
        if column.order and not set(levels) <= set(column.order):  # A site that keeps its rows omits rare labels.
            raise InputError(f"Some values of {column.name} have no known place in its order. Give it with --levels.")
        family = cls(tuple(levels), (len(levels) - 2) // 2)
        if profile is None:
            return family
        return replace(family, anchor=int(np.clip(family.keys(np.array(profile.extent.mean)), 0, len(levels) - 2)))

    def carried_to(self, column: TargetColumn) -> Self:
        """It gains a new label, or a number that leaves the scale short. Any other is a mistake, and is refused."""
        if not (column.order or column.points <= LONG_SCALE):
            return self
        now = self.learn(column)
        return self if set(now.levels) <= set(self.levels) else now

    @cached_property
    def scores(self) -> np.ndarray:
        """Its levels, if they are rising numbers, and otherwise 1, 2, 3 and so on."""
        numbers = pd.to_numeric(np.array(self.levels, object), errors="coerce").astype(float)
        return numbers if (np.diff(numbers) > 0).all() else 1.0 + np.arange(len(self.levels))

    def encode(self, name: str, values: Any) -> np.ndarray:
        codes = pd.Index(self.levels).get_indexer(pd.Index(level_names(values)))
        return np.append(self.scores, np.inf)[codes]

    def keys(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.scores, y, "right") - 1.0

    def values(self, keys: np.ndarray) -> np.ndarray:
        return self.scores[np.minimum(keys, len(self.levels) - 1).astype(int)]

    @property
    def typical_noise(self) -> np.ndarray:
        return np.full(len(self.levels) - 2, np.log(TYPICAL_SPAN / len(self.levels)))

    def thresholds(self, noise: np.ndarray) -> np.ndarray:
        sums = np.cumulative_sum(np.exp(np.clip(noise, *LOG_GAPS)), axis=-1, include_initial=True)
        return np.clip(sums - sums[..., self.anchor, None], -MAX_LOG_ODDS, MAX_LOG_ODDS)

    def _above(self, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The threshold above each key, which is infinite beyond the scale."""
        inner = self.thresholds(noise)
        ends = np.full((*inner.shape[:-1], 1), np.inf)
        places, shape = np.clip(keys + 1, 0, len(self.levels)), np.broadcast_shapes(keys.shape, inner.shape[:-1])
        every = np.broadcast_to(np.concatenate([-ends, inner, ends], axis=-1), (*shape, len(self.levels) + 1))
        return np.take_along_axis(every, np.broadcast_to(places.astype(int), shape)[..., None], axis=-1)[..., 0]

    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants:
        lower, upper = self._above(keys - 1, noise), self._above(keys, noise)
        middle = (np.where(np.isinf(lower), upper - 2, lower) + np.where(np.isinf(upper), lower + 2, upper)) / 2
        return Constants(np.exp(lower), np.exp(-upper), np.log(-np.expm1(np.minimum(lower - upper, -1e-300))), middle)

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.zeros_like(y)

    def at_most(self, linear: np.ndarray, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return expit(self._above(keys, noise) - linear)

    def width(self, keys: np.ndarray, noise: np.ndarray) -> float:
        return WIDTH

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        gaps, sds = np.broadcast_arrays(linear[..., None] - self.thresholds(noise), np.sqrt(variance)[..., None])
        passing = normal_mean(expit, gaps.ravel(), sds.ravel(), WIDTH).reshape(gaps.shape)
        return self.scores[0] + passing @ np.diff(self.scores)

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.values((rng.logistic(linear)[..., None] > self.thresholds(noise)).sum(axis=-1))

    def reported(self, noise: np.ndarray) -> dict[tuple[str, str | None], np.ndarray]:
        found = self.thresholds(noise)
        pairs = zip(self.levels, self.levels[1:], strict=False)
        return {("threshold", f"{low}|{high}"): found[..., j] for j, (low, high) in enumerate(pairs) if noise.size}

    @property
    def _numbering(self) -> str:
        is_numbered = [f"{score:.12g}" for score in self.scores] == list(self.levels)
        return "" if is_numbered else f"{self.levels[0]} = 1 to {self.levels[-1]} = {len(self.levels)}"

    @property
    def bounds(self) -> tuple[float, float]:
        return self.scores[0], self.scores[-1]

    @property
    def labels(self) -> dict[float, str]:
        return dict(zip(self.scores.tolist(), self.levels, strict=True)) if self._numbering else {}

    @property
    def support(self) -> str:
        return f"only {listed(self.levels)}"

    @property
    def description(self) -> str:
        return f"ordinal, from {self._numbering or f'{self.levels[0]} to {self.levels[-1]}'}"

    @property
    def coefficient_scale(self) -> str:
        return f"log odds of a value above {self.levels[self.anchor]}"

    def axis_label(self, name: str) -> str:
        return f"{name} ({self._numbering})" if self._numbering else name

    def methods(self, name: str) -> str:
        return f"{name} was {self.description}, with a cumulative logit link and common thresholds."


FAMILY = Ordinal
