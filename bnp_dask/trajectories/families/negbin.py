"""An overdispersed count, with the mean μ = exposure × exp(η) and the variance μ + dispersion × μ²."""

from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaln

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.families.poisson import MAX_LOG_RATE, Poisson, rate_of
from bnp_dask.trajectories.outcomes.row_family import Constants, Visit

TYPICAL_LOG_DISPERSION, LOG_DISPERSIONS = -1.5, (-14, 8)


@helper
def negative_binomial(y: float, linear: float, size: float, b: float) -> Visit:
    """The size is 1 / dispersion."""
    linear = min(linear, MAX_LOG_RATE)
    rate = exp(linear)
    share, spread = 1 / (size + rate), log(1 + rate / size)
    pull = (y + size) * rate * share
    return y * linear - (y + size) * spread, y - pull, pull * size * share, pull / size - spread, 0.0


def size_of(noise: np.ndarray) -> np.ndarray:
    return np.exp(-np.clip(noise[..., 0], *LOG_DISPERSIONS))


class NegativeBinomial(Poisson):
    name, complexity = "negbin", 30
    shape_names: ClassVar[tuple[str, ...]] = ("log_dispersion",)
    visit = staticmethod(negative_binomial)

    @property
    def typical_noise(self) -> np.ndarray:
        return np.array([TYPICAL_LOG_DISPERSION])

    def reported(self, noise: np.ndarray) -> dict[tuple[str, str | None], np.ndarray]:
        return {("dispersion", None): 1 / size_of(noise)}

    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants:
        size = size_of(noise)
        added = -betaln(keys + 1, size) - np.log(keys + size) - keys * np.log(size)
        return Constants(size, 0.0, added, self.working(keys))

    def at_most(self, linear: np.ndarray, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        size = size_of(noise)
        return betainc(size, np.maximum(keys, 0) + 1, size / (size + rate_of(linear))) * (keys >= 0)

    def width(self, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.sqrt(np.minimum(super().width(keys, noise) ** 2 + 1 / size_of(noise), 1))

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = size_of(noise)
        return rng.negative_binomial(size, size / (size + np.exp(linear))).astype(float)

    @property
    def description(self) -> str:
        return "a negative binomial count"


FAMILY = NegativeBinomial
