"""A count: y ~ Poisson(exposure × exp(η))."""

from typing import Any

import numpy as np
from scipy.special import gammaincc, gammaln

from bnp_dask.numerics.elementary import exp
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.outcomes.column import SHORT_SCALE, TargetColumn
from bnp_dask.trajectories.outcomes.discrete import DiscreteFamily
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_dask.trajectories.outcomes.row_family import Constants, Visit

MAX_LOG_RATE = 60.0


@helper
def poisson(y: float, linear: float, a: float, b: float) -> Visit:
    linear = min(linear, MAX_LOG_RATE)
    rate = exp(linear)
    return y * linear - rate, y - rate, rate, 0.0, 0.0


def rate_of(linear: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(linear, MAX_LOG_RATE))


class Poisson(DiscreteFamily):
    name, kind, complexity, takes_exposure = "poisson", "count", 20, True
    coefficient_sd = 2.0  # in log rates
    ratio = "rate ratio"
    visit = staticmethod(poisson)

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        if not column.is_count or column.profile is None:
            return Claim.NONE
        if column.has_exposure:
            return Claim.CERTAIN if not column.profile.is_flag else Claim.NONE
        if column.points <= SHORT_SCALE:  # A short scale from 1 is a rating.
            return Claim.NONE if column.profile.extent.low else Claim.LIKELY
        return Claim.POSSIBLE

    def encode(self, name: str, values: Any) -> np.ndarray:
        numbers = super().encode(name, values)
        return np.where((numbers >= 0) & (numbers == np.rint(numbers)), numbers, np.inf)

    def working(self, y: np.ndarray) -> np.ndarray:
        return np.log(y + 0.5)

    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants:
        return Constants(0.0, 0.0, -gammaln(keys + 1), self.working(keys))

    def at_most(self, linear: np.ndarray, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return gammaincc(np.maximum(keys, 0) + 1, rate_of(linear)) * (keys >= 0)

    def width(self, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(keys, 0) + 1)

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        return rate_of(linear + variance / 2)

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(linear)).astype(float)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    @property
    def support(self) -> str:
        return "only whole numbers from 0 on"

    @property
    def description(self) -> str:
        return "a Poisson count"

    @property
    def coefficient_scale(self) -> str:
        return "log rates"

    def methods(self, name: str) -> str:
        return f"{name} was {self.description}, with a log link."


FAMILY = Poisson
