"""A second opinion for forecasts, where counts are tied together in more ways than patterns can pin down.

It is a factor analysis of the log counts, fitted by EM. Its errors differ from the patterns', so the mean of the two
forecasts is better than either. It reports nothing, and has no part in who has a pattern.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.shard import held_cells
from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.sparse import by_child, owners
from bnp_storage.io.records import Record

RANK, ROUNDS = 20, 30
RIDGE = 10.0
"""The children's worth of shrinkage on a task's loadings."""
MAX_LOG = 3.5
IMPUTATIONS = 3


@dataclass(frozen=True)
class Factors(Record):
    """y = log(1 + x / unit) is normal with this `noise` variance, about `loadings` times (1, the child's scores)."""

    units: np.ndarray
    """(site, task)"""
    loadings: np.ndarray
    noise: np.ndarray
    pace_slopes: np.ndarray

    def _units(self, cells: Cells, children: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return self.units[cells.sites[children], tasks] * np.exp(cells.covariates @ self.pace_slopes)[children]

    def scores(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each child's posterior mean, after a leading 1, and covariance; and each cell's y.

        That of a task in progress is its expectation above the count so far.
        """
        children = owners(cells)
        least = np.minimum(np.log1p(cells.counts / self._units(cells, children, cells.tasks)), MAX_LOG)
        slopes, logs, going = self.loadings[:, 1:], least.copy(), np.flatnonzero(cells.censored)
        rank, spread = slopes.shape[1], np.sqrt(self.noise[cells.tasks[going]])
        outer = by_child(cells, len(slopes), 1 / self.noise[cells.tasks]) @ _squares(slopes)
        covariances = np.linalg.inv(np.eye(rank) + outer.reshape(-1, rank, rank))
        means = np.eye(1, rank + 1).repeat(len(cells.sites), axis=0)
        for _ in range(IMPUTATIONS if len(going) else 1):
            fitted = np.vecdot(means[children[going]], self.loadings[cells.tasks[going]])
            excess = np.maximum((least[going] - fitted) / spread, -8)
            logs[going] = fitted + spread * np.sqrt(2 / np.pi) / erfcx(excess / np.sqrt(2))
            residuals = (logs - self.loadings[cells.tasks, 0]) / self.noise[cells.tasks]
            means[:, 1:] = np.matvec(covariances, by_child(cells, len(slopes), residuals) @ slopes)
        return means, covariances, logs

    def forecast(self, cells: Cells, children: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Mean counts, by row."""
        means, covariances, _ = self.scores(cells)
        slopes, doubt = self.loadings[tasks, 1:], np.zeros(len(tasks))
        for column in range(slopes.shape[1]):  # A matrix for each row would not fit in memory.
            doubt += slopes[:, column] * np.vecdot(covariances[children, column], slopes)
        logs = np.vecdot(means[children], self.loadings[tasks]) + (doubt + self.noise[tasks]) / 2
        return self._units(cells, children, tasks) * np.expm1(np.clip(logs, 0, MAX_LOG))


def _squares(rows: np.ndarray) -> np.ndarray:
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), rows.shape[1] ** 2)


def sum_scores(resident: Resident, encoding: CountEncoding, factors: Factors) -> tuple[np.ndarray, ...]:
    """By task, over its children: the scores' expected cross-products, their products with y, and y²."""
    cells, (n_tasks, width) = held_cells(resident, encoding), factors.loadings.shape
    means, covariances, logs = factors.scores(cells)
    moments = _squares(means) + np.pad(covariances, ((0, 0), (1, 0), (1, 0))).reshape(len(means), width**2)
    outer = (by_child(cells, n_tasks).T @ moments).reshape(n_tasks, width, width)
    return outer, by_child(cells, n_tasks, logs).T @ means, np.bincount(cells.tasks, logs**2, n_tasks)


def fit_factors(
    engine: Engine, shards: list[Shard], encoding: CountEncoding, typical: np.ndarray, pace_slopes: np.ndarray
) -> Factors:
    """`typical` is the mean count above the floor, by (site, task)."""
    rank = min(RANK, max(len(encoding.tasks) // 2, 1))
    prior = np.pad(np.full((len(encoding.tasks), 1), np.log(2.5)), ((0, 0), (0, rank)))
    start = prior + np.pad(stream("factors").normal(0, 0.05, (len(prior), rank)), ((0, 0), (1, 0)))
    factors = Factors(1 + typical / 2, start, np.full(len(prior), 0.2), pace_slopes)
    ridge = np.append(0.01, np.full(rank, RIDGE))
    for _ in range(ROUNDS):
        outer, products, squares = engine.total(sum_scores, shards, encoding, factors)
        loadings = np.linalg.solve(outer + np.diag(ridge), (products + ridge * prior)[..., None])[..., 0]
        left = squares - 2 * np.vecdot(loadings, products) + np.vecdot(loadings, np.matvec(outer, loadings))
        factors = factors.replace(loadings=loadings, noise=(left + 0.3) / (outer[:, 0, 0] + 3))
    return factors
