"""The distribution of a new value on each row, in the target's units."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.special import ndtr, ndtri


class Predictive(Protocol):
    def mean(self) -> np.ndarray: ...

    def quantile(self, level: float) -> np.ndarray: ...

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Or the log of the chance, where the value has one."""


@dataclass(frozen=True)
class NormalMixture:
    """By (class, row)."""

    weights: np.ndarray
    centres: np.ndarray
    sds: np.ndarray

    @classmethod
    def with_noise(cls, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> Self:
        return cls(weights, linear, np.sqrt(variance + np.exp(noise[..., 0])))

    def mean(self) -> np.ndarray:
        return (self.weights * self.centres).sum(axis=0)

    def quantile(self, level: float) -> np.ndarray:
        """Newton's method on the distribution function, kept inside a shrinking bracket."""
        each = self.centres + ndtri(level) * self.sds
        low, high, middle = each.min(axis=0), each.max(axis=0), (self.weights * each).sum(axis=0)
        open_rows = np.arange(len(low))
        while len(open_rows):
            at, weights, sds = middle[open_rows], self.weights[:, open_rows], self.sds[:, open_rows]
            scores = (at - self.centres[:, open_rows]) / sds
            gap = (weights * ndtr(scores)).sum(axis=0) - level
            slope = (weights * np.exp(-(scores**2) / 2) / sds).sum(axis=0) / np.sqrt(2 * np.pi) + 1e-200
            below = low[open_rows] = np.where(gap < 0, at, low[open_rows])
            above = high[open_rows] = np.where(gap < 0, high[open_rows], at)
            step = at - gap / slope
            is_inside = (below < step) & (step < above) | (np.abs(gap) <= 1e-7)
            middle[open_rows] = np.where(is_inside, step.clip(below, above), (below + above) / 2)
            open_rows = open_rows[(np.abs(gap) > 1e-7) & (above - below > 1e-12 * (sds.min(axis=0) + np.abs(at)))]
        return middle

    def log_density(self, y: np.ndarray) -> np.ndarray:
        each = np.log(self.weights / self.sds) - ((y - self.centres) / self.sds) ** 2 / 2 - np.log(2 * np.pi) / 2
        top = each.max(axis=0)
        return top + np.log(np.exp(each - top).sum(axis=0))
