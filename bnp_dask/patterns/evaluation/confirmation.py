"""Whether a half's patterns hold in the children left out: do their counts on its tasks rise together?

A model can use one pattern to mend the distributions of several unrelated tasks, and will do so in any sample. This
test uses no model, and none of the children that the pattern came from.
"""

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.engine.resident import Resident
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.shard import Stage
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.cells import Cells, select_cells
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.sparse import by_child, owners

RANKED = 10
"""Ranks among fewer children say little, so such sites are ranked together where they share a shard."""


def _log_ranks(groups: np.ndarray, counts: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """The log-rank test's scores: Nelson and Aalen's cumulative hazard, less 1 for a task that is finished.

    They have mean 0 in each group, whatever its distribution, and a task in progress counts as far as it is known.
    """
    keys, places, ties = np.unique(groups << 32 | counts + 1 - censored, return_inverse=True, return_counts=True)
    first, last = (np.searchsorted(keys >> 32, keys >> 32, side) for side in ("left", "right"))
    passed = np.append(0, ties.cumsum())
    hazards = np.append(0, np.cumsum(np.bincount(places, ~censored, len(keys)) / (passed[last] - passed[:-1])))
    return (hazards[1:] - hazards[first])[places] - ~censored


def _scores(cells: Cells, n_tasks: int) -> tuple[Cells, np.ndarray]:
    """The cells whose tasks vary, and their standardised ranks within site and task, less their child's mean."""
    children, sites = owners(cells), (cells.sites + 1) * (np.bincount(cells.sites)[cells.sites] >= RANKED)
    groups = sites[children] * n_tasks + cells.tasks
    ranks = _log_ranks(groups, cells.counts.astype(np.int64), cells.censored)
    variances = np.bincount(groups, ranks**2)[groups] / np.bincount(groups)[groups]
    varied = variances > 1e-9
    children, scores = children[varied], ranks[varied] / np.sqrt(variances[varied])
    paces = np.bincount(children, scores)[children] / np.bincount(children)[children]
    return select_cells(cells, varied), scores - paces


def sum_products(resident: Resident, stage: Stage, chain: Chain, weights: np.ndarray) -> np.ndarray:
    """([Σ_n T, Σ_n T²], pattern). A child's T sums the weighted products of their scores over pairs of tasks.

    It is taken less its mean over shufflings of the child's own scores, which is negative since they add up to 0.
    """
    cells, values = _scores(stage.cells(resident, chain, left_out=True), len(weights))
    scores = by_child(cells, len(weights), values)
    seen = by_child(cells, len(weights))
    sizes = np.diff(cells.offsets)

    def pairs(table: csr_array, by_task: np.ndarray) -> np.ndarray:
        return (table @ by_task) ** 2 - table.power(2) @ by_task**2

    chance = pairs(scores, np.ones(len(weights))) / np.maximum(sizes * (sizes - 1), 1)
    products = pairs(scores, weights) - chance[:, None] * pairs(seen, weights)
    return np.array([products.sum(axis=0), (products**2).sum(axis=0)])


def z_scores(sampler: Sampler, chains: list[Chain], halves: list[Parameters]) -> list[np.ndarray]:
    """For each chain, by column of its estimates. They are scaled to what a left-out half would give."""
    jobs = [(sampler.stage, chain, np.sqrt(half.information())) for chain, half in zip(chains, halves, strict=True)]
    sums = sampler.engine.totals(sum_products, sampler.shards, jobs)
    return [total * np.sqrt(sampler.stage.folds / 2 / (squares + 1e-12)) for total, squares in sums]
