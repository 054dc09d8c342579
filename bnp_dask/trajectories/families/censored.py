"""A score with a floor, a ceiling or both: a normal value beyond a bound is recorded as the bound."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr

from bnp_dask.numerics.jit import helper
from bnp_dask.numerics.probit import log_probit
from bnp_dask.trajectories.outcomes.column import TargetColumn
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_dask.trajectories.outcomes.predictive import NormalMixture, Predictive
from bnp_dask.trajectories.outcomes.row_family import Constants, RowFamily, Visit
from bnp_storage.errors import InputError


@helper
def censored_normal(side: float, gap: float, sharpness: float, b: float) -> Visit:
    """The side is -1 at the floor and 1 at the ceiling. The gap is η - y, and the sharpness 1 / σ."""
    score = gap * sharpness
    beyond, hazard = log_probit(side * score)
    slope = -score if side == 0 else side * hazard
    curvature = 1.0 if side == 0 else max(hazard * (hazard + side * score), 0.0)
    return -score * score / 2 if side == 0 else beyond, slope * sharpness, curvature * sharpness**2, slope * gap, 0.0


def _excess(gap: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The mean of a normal's positive part."""
    return gap * ndtr(gap / sd) + sd * np.exp(-((gap / sd) ** 2) / 2) / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class Censored(RowFamily):
    name, kind, complexity, has_residual = "censored", "bounded", 10, True
    coefficient_sd = 3.0  # in pooled residual standard deviations, which the bounds shrink
    visit = staticmethod(censored_normal)

    floor: float | None = None
    ceiling: float | None = None
    margin: float = 0.0
    """How far inside a bound the values that are recorded as it begin."""

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        return Claim(column.bounds != (None, None))

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        if column.bounds == (None, None):
            raise InputError(
                f"The values of {column.name} pile up at neither end. Give its floor or ceiling, as in "
                f"--bounds {column.name}=0,100."
            )
        return cls((), *column.bounds)

    def on_steps(self, step: float) -> Self:
        return replace(self, margin=step / 2)

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf if self.floor is None else self.floor, np.inf if self.ceiling is None else self.ceiling

    def encode(self, name: str, values: Any) -> np.ndarray:
        numbers = super().encode(name, values)
        return np.where(numbers == np.clip(numbers, *self.bounds), numbers, np.inf)

    def keys(self, y: np.ndarray) -> np.ndarray:
        return 1.0 * (y >= self.bounds[1]) - (y <= self.bounds[0])

    def origins(self, y: np.ndarray) -> np.ndarray:
        return y - self.margin * self.keys(y)

    def densities(self, y: np.ndarray) -> int:
        return int((self.keys(y) == 0).sum())

    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants:
        added = np.where(keys == 0, -(noise[..., 0] + np.log(2 * np.pi)) / 2, 0)
        return Constants(np.exp(-noise[..., 0] / 2), 0.0, added, 0.0)

    def chances_around(
        self, y: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        chance, side = ndtr((y - linear) / np.sqrt(variance + np.exp(noise[..., 0]))), self.keys(y)
        return np.where(side < 0, 0, chance), np.where(side > 0, 1, chance)

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        sd, mean = np.sqrt(variance + np.exp(noise[..., 0])), linear
        for bound, inwards in ((self.floor, 1), (self.ceiling, -1)):
            if bound is not None:
                mean = mean + inwards * _excess(inwards * (bound - linear), sd)
        return np.clip(mean, *self.bounds)

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.clip(rng.normal(linear, np.exp(noise[..., 0] / 2)), *self.bounds)

    def predictive(
        self, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> Predictive:
        mean = np.clip((weights * self.mean(linear, variance, noise)).sum(axis=0), *self.bounds)
        return Clipped(self, NormalMixture.with_noise(weights, linear, variance, noise), mean)

    @property
    def _limits(self) -> str:
        ends = {"floor": self.floor, "ceiling": self.ceiling}
        return " and ".join(f"a {end} of {bound:g}" for end, bound in ends.items() if bound is not None)

    @property
    def support(self) -> str:
        return f"only values within {self._limits}"

    @property
    def description(self) -> str:
        return f"normal, but censored at {self._limits}"

    @property
    def coefficient_scale(self) -> str:
        return "its own units, as if it had no bounds"

    def methods(self, name: str) -> str:
        return f"{name} was {self.description} (a tobit model)."


@dataclass(frozen=True)
class Clipped:
    family: Censored
    latent: NormalMixture
    means: np.ndarray

    def mean(self) -> np.ndarray:
        return self.means

    def quantile(self, level: float) -> np.ndarray:
        return np.clip(self.latent.quantile(level), *self.family.bounds)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        latent, side = self.latent, self.family.keys(y)
        beyond = logsumexp(log_ndtr(side * (latent.centres - y) / latent.sds), axis=0, b=latent.weights)
        return np.where(side == 0, latent.log_density(y), beyond)


FAMILY = Censored
