"""The shard step that suggests new patterns: small groups of children whose counts are high on the same tasks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.shard import Stage, cell_means, state_key, strengths_of
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.noise import variance
from bnp_dask.patterns.model.sparse import by_child
from bnp_dask.privacy import MIN_GROUP_SIZE

CANDIDATES, MAX_GROUP, MAX_SEEDS = 96, 24, 24
CHANCE = 1.8
RESIDUALS = (-2, 4)
"""Standardised ones are held within these, so that one long struggle does not lead a group."""
DISPERSION = 30
"""Serves for every task, whose own has already widened to hide what is missing."""


@dataclass(frozen=True)
class Seeds(Summary):
    overlap: np.ndarray
    """(column, column): the cross-products of the strengths, without the pace."""
    scores: np.ndarray
    loadings: np.ndarray
    """(task, seed): a group's mean excess over its rates. The best come first."""

    def __add__(self, other: Self) -> Self:
        scores, loadings = np.append(self.scores, other.scores), np.hstack([self.loadings, other.loadings])
        best = np.argsort(-scores, kind="stable")[:MAX_SEEDS]
        return type(self)(self.overlap + other.overlap, scores[best], loadings[:, best])


def _groups(residuals: csr_array, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
    """Scores, and groups that share few children. Each is a badly fitted child and those most like them."""
    high = residuals.maximum(0)
    misfit = np.sqrt((high * high).sum(axis=1))
    leaders = np.argsort(-misfit / np.sqrt(np.diff(high.indptr) + 4) * rng.lognormal(0, 0.3, len(misfit)))[:CANDIDATES]
    likeness = (residuals @ high[leaders].toarray().T).T / (misfit[leaders, None] + 1e-9)
    # Some children are alike by chance, and many of those must not outweigh a few who are very alike.
    likeness -= CHANCE * likeness.std(axis=1, keepdims=True)
    likeness[np.arange(len(leaders)), leaders] = -np.inf
    most = min(MAX_GROUP, len(misfit)) - 1
    nearest = np.argpartition(-likeness, most - 1, axis=1)[:, :most]
    nearest = np.take_along_axis(nearest, np.argsort(-np.take_along_axis(likeness, nearest, 1), axis=1), 1)
    scores = np.take_along_axis(likeness, nearest, 1).cumsum(axis=1) / np.sqrt(1 + np.arange(most))
    scores[:, : MIN_GROUP_SIZE - 2] = -np.inf
    used = np.zeros(len(misfit), bool)
    chosen: dict[int, np.ndarray] = {}
    for i in np.argsort(-scores.max(axis=1), kind="stable"):
        group = np.append(nearest[i, : scores[i].argmax() + 1], leaders[i])
        if 3 * used[group].sum() <= len(group) and len(chosen) < MAX_SEEDS:
            used[group], chosen[i] = True, group
    return scores.max(axis=1)[list(chosen)], list(chosen.values())


def find_seeds(resident: Resident, stage: Stage, chain: Chain) -> Seeds:
    cells, n_tasks = stage.cells(resident, chain), len(chain.parameters.loadings)
    strengths = strengths_of(resident, stage, chain, cells)
    paces = strengths[:, 0] if stage.paced else np.ones(len(strengths))
    overlap = strengths.T @ (strengths / paces[:, None] ** 2)
    if len(strengths) < MIN_GROUP_SIZE:
        return Seeds(overlap, np.zeros(0), np.zeros((n_tasks, 0)))

    means = cell_means(cells, chain.parameters, strengths)
    spread = np.sqrt(variance(means, DISPERSION, poisson=False) + 0.5)
    excess = np.where(cells.censored, np.maximum(cells.counts - means, 0), cells.counts - means)
    rng = stream(stage.seed, "seeds", state_key(stage, chain), resident.shard.key, chain.sweep)
    scores, groups = _groups(by_child(cells, n_tasks, np.clip(excess / spread, *RESIDUALS)), rng)
    members = np.zeros((len(strengths), len(groups)))
    for column, group in enumerate(groups):
        members[group, column] = 1
    # An absurd count would make a pattern that nobody else could take up.
    extra = by_child(cells, n_tasks, np.minimum(excess, 50 * spread)).T @ (members / paces[:, None])
    return Seeds(overlap, scores, np.maximum(extra, 0) / (by_child(cells, n_tasks).T @ members + 1))
