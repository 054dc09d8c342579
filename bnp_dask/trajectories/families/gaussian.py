"""A continuous target: y ~ Normal(η, 1 / λ)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bnp_dask.trajectories.outcomes.conjugate import Conjugate
from bnp_dask.trajectories.outcomes.family import Family, TargetColumn
from bnp_storage.errors import InputError


@dataclass(frozen=True)
class NormalMixture:
    """By (class, row)."""

    weights: np.ndarray
    centres: np.ndarray
    sds: np.ndarray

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


class Gaussian(Family):
    name, kind, summation, precedence = "gaussian", "continuous", Conjugate, 0
    coefficient_sd = 2.0  # in pooled residual standard deviations

    @classmethod
    def recognises(cls, column: TargetColumn) -> bool:
        return True

    def encode(self, name: str, values: Any) -> np.ndarray:
        if isinstance(values, pd.Categorical):
            raise InputError(f"The target {name} holds text. If it has two values, pass --binary {name}.")
        return values

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def sample(self, linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return linear + rng.normal(size=linear.shape)

    def predictive(self, responsibilities: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> NormalMixture:
        return NormalMixture(responsibilities, mean, np.sqrt(variance))

    @property
    def support(self) -> str:
        return "only finite values"

    def methods(self, name: str) -> str:
        return "Continuous outcomes were normal."


FAMILY = Gaussian
