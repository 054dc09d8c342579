"""A Poisson count that is replaced by 0, at any visit, with a chance of its own."""

from typing import ClassVar

import numpy as np
from scipy.special import expit

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.families.poisson import Poisson, poisson
from bnp_dask.trajectories.outcomes.row_family import Constants, Visit

TYPICAL_LOG_ODDS, MAX_LOG_ODDS = -2.0, 30


@helper
def inflated(y: float, count: Visit, odds: float) -> Visit:
    """A zero has the chance (odds + the count's) / (1 + odds), whose divisor is among the constants."""
    value, slope, curvature, by_a, _ = count
    own = exp(value)
    by_odds = 1 / (odds + own) if y == 0 else 0.0
    share = 1 - odds * by_odds
    curvature = share * max(curvature - (1 - share) * slope * slope, 0.0)
    return log(odds + own) if y == 0 else value, share * slope, curvature, share * by_a, by_odds


@helper
def inflated_poisson(y: float, linear: float, a: float, odds: float) -> Visit:
    return inflated(y, poisson(y, linear, a, odds), odds)


class InflatedPoisson(Poisson):
    """Placed before another family of counts, it inflates that. The log odds are the last entry of the noise."""

    name, complexity = "zip", 40
    shape_names: ClassVar[tuple[str, ...]] = ("log_odds_of_zero",)
    visit = staticmethod(inflated_poisson)

    @property
    def typical_noise(self) -> np.ndarray:
        return np.append(super().typical_noise, TYPICAL_LOG_ODDS)

    def reported(self, noise: np.ndarray) -> dict[tuple[str, str | None], np.ndarray]:
        return super().reported(noise) | {("zero_inflation", None): expit(noise[..., -1])}

    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants:
        count, odds = super().constants(keys, noise), np.exp(np.clip(noise[..., -1], -MAX_LOG_ODDS, MAX_LOG_ODDS))
        return count._replace(b=odds, added=count.added - np.log1p(odds))

    def at_most(self, linear: np.ndarray, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        zero = expit(noise[..., -1])
        return zero * (keys >= 0) + (1 - zero) * super().at_most(linear, keys, noise)

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        return expit(-noise[..., -1]) * super().mean(linear, variance, noise)

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().sample(linear, noise, rng) * (rng.random(linear.shape) > expit(noise[..., -1]))

    @property
    def description(self) -> str:
        return f"{super().description} with extra zeros"

    @property
    def coefficient_scale(self) -> str:
        return "log rates, apart from the extra zeros"


FAMILY = InflatedPoisson
