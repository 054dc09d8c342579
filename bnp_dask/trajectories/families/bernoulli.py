"""A binary target: y ~ Bernoulli(logistic(η))."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from bnp_dask.formula.transforms import level_names
from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.outcomes.family import TargetColumn
from bnp_dask.trajectories.outcomes.rowwise import RowFamily
from bnp_storage.errors import InputError


@helper
def jaakkola_jordan(y: float, mean: float, variance: float) -> tuple[float, float, float]:
    """The bound (y - 1/2) E η - log(2 cosh(ξ / 2)), at its best point ξ² = E η². Its curvature is tanh(ξ / 2) / 2ξ."""
    point = np.sqrt(max(mean * mean + variance, 1e-10))
    tail = exp(-point)
    curvature = (1 - tail) / ((2 + 2 * tail) * point)
    return (y - 0.5) * mean - log(1 + tail) - point / 2, y - 0.5 - curvature * mean, curvature


@dataclass(frozen=True)
class Chance:
    of_one: np.ndarray

    def mean(self) -> np.ndarray:
        return self.of_one

    def quantile(self, level: float) -> np.ndarray:
        return (self.of_one > 1 - level).astype(float)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return y * np.log(self.of_one) + (1 - y) * np.log1p(-self.of_one)


class Bernoulli(RowFamily):
    """Its `levels` count as 0 and as 1."""

    name, kind, precedence, is_probability = "binary", "binary", 100, True
    coefficient_sd = 3.0  # in log odds
    expected_row = staticmethod(jaakkola_jordan)

    @classmethod
    def recognises(cls, column: TargetColumn) -> bool:
        return column.is_flag

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        if len(levels := column.levels()) < 2:
            raise InputError(f"The target {column.name} is constant or empty. Take it out of the formula.")
        if len(levels) > 2:
            raise InputError(f"--binary {column.name} needs a target with two values, and it has more.")
        return cls(tuple(levels))

    def encode(self, name: str, values: Any) -> np.ndarray:
        codes = level_names(values).set_categories(self.levels).codes
        return np.where(codes < 0, np.inf, codes)

    def derivatives(self, y: np.ndarray, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance = expit(linear)
        return y - chance, chance * (1 - chance)

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return expit(linear)

    def sample(self, linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(linear.shape) < expit(linear)).astype(float)

    def predictive(self, responsibilities: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Chance:
        """With MacKay's probit approximation to the mean of a logistic."""
        each = expit(mean / np.sqrt(1 + np.pi * variance / 8))
        return Chance(np.clip((responsibilities * each).sum(axis=0), 1e-15, 1 - 1e-15))

    @property
    def support(self) -> str:
        return f"only {' and '.join(self.levels)}"

    @property
    def coefficient_scale(self) -> str:
        return f"log odds of {self.levels[1]}"

    def axis_label(self, name: str) -> str:
        return f"Chance that it is {self.levels[1]}"

    def methods(self, name: str) -> str:
        return f"The chance that {name} was {self.levels[1]} had a logistic link."


FAMILY = Bernoulli
