"""A skewed measure: h(y) ~ Normal(η, 1 / λ), where the increasing link h is learned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bnp_dask.numerics.quadrature import normal_mean
from bnp_dask.trajectories.families.gaussian import Gaussian
from bnp_dask.trajectories.outcomes.column import TargetColumn
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_dask.trajectories.outcomes.predictive import NormalMixture, Predictive
from bnp_dask.wording import number

SKEWED, SKEWED_IF_WHOLE = 1.0, 2.0
SHIFTS = 4.0 ** -np.arange(13)
"""As parts of the range."""
GRID = 2001


@dataclass(frozen=True)
class Monotone(Gaussian):
    """h(y) = anchor + weights . ramps(y), with no weight below 0.

    The ramps are y itself, log(y - low + shift) and -log(high - y + shift). So h can draw in a tail or stretch a
    crowded end, but cannot make or hide a gap in between. A ramp grows no steeper outside the `bulk` of the values,
    or it would build a wall at the most extreme one.
    """

    name, kind, complexity = "monotone", "skewed", 90

    low: float = 0.0
    high: float = 1.0
    shifts: tuple[float, ...] = ()
    anchor: float = 0.0
    """The cohort's mean, at which h(y) = y, with a slope of 1."""
    weights: tuple[float, ...] = (1.0,)
    bulk: tuple[float, ...] = (0.0, 1.0)

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        profile = column.profile
        if profile is None or column.is_count or column.bounds != (None, None) or not profile.extent.count:
            return Claim.NONE
        return Claim(abs(profile.skewness) > (SKEWED_IF_WHOLE if profile.is_whole else SKEWED))

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        """The identity, from which `selection.link` starts. A shift below the values' step would reward ties."""
        if (profile := column.profile) is None or not profile.extent.count:
            return cls()
        extent = profile.extent
        shifts = tuple(float(shift) for shift in extent.width * SHIFTS if shift >= profile.step / 2)
        return cls(
            (),
            extent.low,
            extent.high,
            shifts,
            extent.mean,
            (1.0, *[0.0] * (2 * len(shifts))),
            (extent.low, extent.high),
        )

    def carried_to(self, column: TargetColumn) -> Self:
        """A link whose forecasts stop at 0 is learned anew once values are negative."""
        return self.learn(column) if column.profile and column.profile.extent.low < self.bounds[0] else self

    def ramps(self, y: np.ndarray, which: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Their values and slopes, on a last axis. Each is 0 at the anchor, with a slope of 1."""
        shifts = np.array(self.shifts)
        poles = np.concatenate([[np.inf], self.low - shifts, self.high + shifts])[which]
        bends = 1 / (self.anchor - poles)
        inside = np.where(bends > 0, np.maximum(y, self.bulk[0])[..., None], np.minimum(y, self.bulk[1])[..., None])
        gaps = inside - self.anchor
        slopes = 1 / (1 + bends * gaps)
        curved = np.where(bends == 0, gaps, np.log1p(bends * gaps) / np.where(bends == 0, 1, bends))
        return curved + slopes * (y[..., None] - inside), slopes

    def _link(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        used = np.flatnonzero(weights := np.array(self.weights))
        values, slopes = self.ramps(y, used)
        return self.anchor + values @ weights[used], slopes @ weights[used]

    def working(self, y: np.ndarray) -> np.ndarray:
        return self._link(y)[0]

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        return np.log(self._link(y)[1])

    def grid(self, points: int) -> np.ndarray:
        """From `low` to `high`, and as fine at either end as the ramps are."""
        least, width = min(self.shifts, default=1.0), self.high - self.low
        odds = np.exp(np.linspace(-1, 1, points) * np.log1p(width / least))
        return self.low - least + (width + 2 * least) * odds / (1 + odds)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """A target that was never negative is never forecast to be."""
        far = (self.high - self.low) * np.geomspace(1e-3, 1e4, GRID // 2)
        values = np.unique(np.clip(np.concatenate([self.low - far, self.grid(GRID), self.high + far]), *self.bounds))
        return self.working(values), values

    def inverse(self, latent: np.ndarray) -> np.ndarray:
        return np.interp(latent, *self._table)

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        centres, sds = np.broadcast_arrays(linear, np.sqrt(variance + np.exp(noise[..., 0])))
        return normal_mean(self.inverse, centres.ravel(), sds.ravel(), sds.ravel() / 2).reshape(centres.shape)

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.inverse(super().sample(linear, noise, rng))

    def predictive(
        self, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> Predictive:
        mean = (weights * self.mean(linear, variance, noise)).sum(axis=0)
        return Linked(self, NormalMixture.with_noise(weights, linear, variance, noise), mean)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0 if self.low >= 0 else -np.inf, np.inf

    @property
    def description(self) -> str:
        return "normal after a learned monotone link"

    @property
    def coefficient_scale(self) -> str:
        return f"units of the link, which are the target's own near {number(self.anchor)}"

    def methods(self, name: str) -> str:
        return (
            f"{name} was normal after a monotone link, a sum of shifted logarithms that was learned by maximum "
            "likelihood and then held fixed."
        )


@dataclass(frozen=True)
class Linked:
    family: Monotone
    latent: NormalMixture
    means: np.ndarray

    def mean(self) -> np.ndarray:
        return self.means

    def quantile(self, level: float) -> np.ndarray:
        return self.family.inverse(self.latent.quantile(level))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.latent.log_density(self.family.working(y)) + self.family.log_slope(y)


FAMILY = Monotone
