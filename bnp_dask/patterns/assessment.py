"""Shard steps after the fit: each child's patterns, and checks of the predictions."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import stream
from bnp_dask.engine.summary import Summary
from bnp_dask.members import keep_membership, kept_membership
from bnp_dask.patterns.coding import select_cells
from bnp_dask.patterns.posterior import Forecast, Posterior
from bnp_dask.patterns.subgroups import Subgroups, count_combinations
from bnp_storage.block import Block

CHECKED_CELLS = 40_000
HELD_OUT = 0.15
COVERAGES = (0.5, 0.8, 0.9, 0.95)
LEVELS = sorted((1 + side * coverage) / 2 for coverage in COVERAGES for side in (-1, 1))
BIN_EDGES = 2.0 ** np.arange(-3, 31, 0.5)


@dataclass(frozen=True)
class Members(Summary):
    chances: np.ndarray
    combinations: Counter[bytes]


def assign_children(resident: Resident, posterior: Posterior) -> Members:
    cells = resident.derive("cells", lambda: posterior.coding.cells(resident.read()))
    membership = posterior.membership(cells)
    keep_membership(resident, membership)
    return Members(membership.sum(axis=0), count_combinations(membership))


def size_subgroups(resident: Resident, subgroups: Subgroups) -> np.ndarray:
    return np.bincount(subgroups(kept_membership(resident)) - 1, minlength=len(subgroups.combinations))


@dataclass(frozen=True)
class Checks(Summary):
    """Of cells that their child's strengths were not inferred from. The global parameters did see them."""

    cells: int
    log_density: float
    covered: np.ndarray
    bins: np.ndarray
    """By band of predicted count: cells, and the sums of predicted, observed and squared observed counts."""


def _hold_out(block: Block, posterior: Posterior, held: np.ndarray, levels: list[float]) -> Forecast:
    cells = posterior.coding.cells(block)
    given = select_cells(cells, ~held & (cells.tasks >= 0))
    counts = block.rows["count"].to_numpy(float)[held]
    return posterior.forecast(given, block.owners[held], cells.tasks[held], counts, levels)


def _held(resident: Resident, block: Block) -> np.ndarray:
    chosen = stream("checks", resident.shard.key).random(len(block.rows)) < HELD_OUT
    return chosen & ~block.rows["in_progress"].to_numpy()


def check_forecasts(resident: Resident, posterior: Posterior) -> Checks:
    block = resident.read()
    held = _held(resident, block)
    forecast, counts = _hold_out(block, posterior, held, LEVELS), block.rows["count"].to_numpy(float)[held]
    lower, upper = forecast.quantiles[:, len(COVERAGES) - 1 :: -1], forecast.quantiles[:, len(COVERAGES) :]
    covered = ((lower <= counts[:, None]) & (counts[:, None] <= upper)).sum(axis=0)
    bands = np.searchsorted(BIN_EDGES, forecast.mean - posterior.coding.floor)
    bins = [np.bincount(bands, w, len(BIN_EDGES) + 1) for w in (None, forecast.mean, counts, counts**2)]
    return Checks(len(counts), float(forecast.log_density.sum()), covered, np.array(bins))


def compare_models(resident: Resident, new: Posterior, old: Posterior) -> np.ndarray:
    """Children, cells, and the sum and sum of squares of each child's log density under `new` over `old`."""
    block = resident.read()
    held = _held(resident, block) & block.rows["task"].isin(old.coding.tasks).to_numpy()
    held &= block.rows["count"].to_numpy() >= old.coding.floor
    ours, theirs = (_hold_out(block, model, held, []).log_density for model in (new, old))
    gains = np.bincount(block.owners[held], ours - theirs, len(block))
    return np.array([len(block), held.sum(), gains.sum(), gains @ gains])
