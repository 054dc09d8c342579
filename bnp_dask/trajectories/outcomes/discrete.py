"""Families of whole steps: their forecasts are sums of chances, averaged over a normal linear predictor."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnp_dask.numerics.quadrature import normal_mean
from bnp_dask.trajectories.outcomes.predictive import Predictive
from bnp_dask.trajectories.outcomes.row_family import RowFamily

NEGLIGIBLE = 1e-7
"""A class's probability."""
LARGEST = 1e15
SPIKE, NEARLY_NORMAL = 8, 0.25
"""The ratio of the predictor's spread to a chance's width, and the width below which that chance has no long tail."""


class DiscreteFamily(RowFamily):
    """Its keys are 0, 1, 2 and so on."""

    def values(self, keys: np.ndarray) -> np.ndarray:
        return keys

    @abstractmethod
    def at_most(self, linear: np.ndarray, keys: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The distribution function, from the key -1 on."""

    @abstractmethod
    def width(self, keys: np.ndarray, noise: np.ndarray) -> np.ndarray | float:
        """The change in the predictor over which a key's chance changes."""

    def averaged_at_most(self, keys: np.ndarray, linear: np.ndarray, sd: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return normal_mean(self.at_most, linear, sd, self.width(keys, noise), keys, noise)

    def chances_around(
        self, y: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        keys, given = self.keys(y), (linear, np.sqrt(variance), noise)
        return self.averaged_at_most(keys - 1, *given), self.averaged_at_most(keys, *given)

    def predictive(
        self, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> Predictive:
        kept = np.nonzero(weights > NEGLIGIBLE)
        noise = np.broadcast_to(noise, (*weights.shape, noise.shape[-1]))
        weights = weights / weights.sum(axis=0, where=weights > NEGLIGIBLE)
        return Steps(self, weights.shape[1], kept[1], weights[kept], linear[kept], np.sqrt(variance[kept]), noise[kept])


@dataclass(frozen=True)
class Steps:
    """The arrays run over each row's likely classes."""

    family: DiscreteFamily
    n_rows: int
    rows: np.ndarray
    weights: np.ndarray
    linear: np.ndarray
    sds: np.ndarray
    noise: np.ndarray

    @cached_property
    def _means(self) -> np.ndarray:
        each = self.family.mean(self.linear, self.sds**2, self.noise)
        return np.bincount(self.rows, self.weights * each, self.n_rows)

    def mean(self) -> np.ndarray:
        return self._means

    def quantile(self, level: float) -> np.ndarray:
        """From the mean in strides that double, and then by halving."""
        keys = np.floor(np.minimum(self.family.keys(self._means), LARGEST))
        below, above, strides = np.full(self.n_rows, -1.0), np.full(self.n_rows, 2 * LARGEST), np.ceil(keys / 4 + 0.1)
        while (is_open := above - below > 1).any():
            asked = is_open[self.rows]
            rows, given = self.rows[asked], (self.linear[asked], self.sds[asked], self.noise[asked])
            each = self.weights[asked] * self.family.averaged_at_most(keys[rows], *given)
            reached = np.bincount(rows, each, self.n_rows) >= level
            below, above = np.where(is_open & ~reached, keys, below), np.where(is_open & reached, keys, above)
            middle = np.floor((below + above) / 2)
            keys = np.where(reached, np.maximum(above - strides, middle), np.minimum(below + strides, middle))
            strides = 2 * strides
        return self.family.values(above)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """A large count's chance is a spike in the predictor. The nodes go there, weighted by the two densities."""

        def at(nodes: np.ndarray, y: np.ndarray, noise: np.ndarray, *normals: np.ndarray) -> np.ndarray:
            true, used = (((nodes - m) / sd) ** 2 / 2 + np.log(sd) for m, sd in (normals[:2], normals[2:]))
            return self.family.evaluate(y, nodes, noise)[0] + (used - true)

        seen, out = ~np.isnan(y[self.rows]), np.full(self.n_rows, -np.inf)
        values, noise, true = y[self.rows[seen]], self.noise[seen], (self.linear[seen], self.sds[seen] + 1e-100)
        width = self.family.width(keys := self.family.keys(values), noise)
        is_spike = width < np.minimum(true[1] / SPIKE, NEARLY_NORMAL)
        peak = self.family.constants(keys, noise).likeliest
        used = np.where(is_spike, peak, true[0]), np.where(is_spike, 2 * width, true[1])
        each = normal_mean(at, *used, width, values, noise, *true, *used, in_logs=True)
        np.logaddexp.at(out, self.rows[seen], np.log(self.weights[seen]) + each)
        return np.where(np.isnan(y), np.nan, out)
