"""Checks of the forecasts on held-out cells, for one fit and between two."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.engine.summary import Summary
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.model.cells import Cells, select_cells
from bnp_dask.patterns.predictive.forecasts import FORECAST_SAMPLES, Forecaster
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_storage.stores.block import Block

CHECKED_CELLS = 40_000
HELD_OUT = 0.15
COVERAGES = (0.5, 0.8, 0.9, 0.95)
LEVELS = sorted((1 + side * coverage) / 2 for coverage in COVERAGES for side in (-1, 1))
BIN_EDGES = 2.0 ** np.arange(-3, 31, 0.5)


def checking_sample(cohort: Cohort) -> list[Shard]:
    return cohort.shards((256, 8192), max(300, CHECKED_CELLS * cohort.n_subjects // cohort.n_rows), pack=True)


@dataclass(frozen=True)
class Checks(Summary):
    """Of cells that their child's strengths were not inferred from. The global parameters did see them."""

    cells: int
    log_density: float
    covered: np.ndarray
    bins: np.ndarray
    """By band of predicted count: cells, and the sums of predicted, observed and squared observed counts."""


def _hold_out(block: Block, posterior: Posterior, held: np.ndarray) -> tuple[Cells, np.ndarray, np.ndarray, np.ndarray]:
    """The cells that remain, and the children, tasks and counts of those held out."""
    cells = posterior.encoding.cells(block)
    given = select_cells(cells, ~held & (cells.tasks >= 0))
    return given, block.owners[held], cells.tasks[held], block.rows["count"].to_numpy(float)[held]


def _held(resident: Resident, block: Block, posterior: Posterior) -> np.ndarray:
    chosen = stream("checks", resident.shard.key).random(len(block.rows)) < HELD_OUT
    known = block.rows["task"].isin(posterior.encoding.tasks) & (block.rows["count"] >= posterior.encoding.floor)
    return chosen & (known & ~block.rows["in_progress"]).to_numpy()


def check_forecasts(resident: Resident, posterior: Posterior) -> Checks:
    block = posterior.encoding.read(resident)
    given, children, tasks, counts = _hold_out(block, posterior, _held(resident, block, posterior))
    forecast = Forecaster(posterior, samples=FORECAST_SAMPLES).forecast(given, children, tasks, counts, LEVELS)
    lower, upper = forecast.quantiles[:, len(COVERAGES) - 1 :: -1], forecast.quantiles[:, len(COVERAGES) :]
    covered = ((lower <= counts[:, None]) & (counts[:, None] <= upper)).sum(axis=0)
    bands = np.searchsorted(BIN_EDGES, forecast.mean - posterior.encoding.floor)
    bins = [np.bincount(bands, w, len(BIN_EDGES) + 1) for w in (None, forecast.mean, counts, counts**2)]
    return Checks(len(counts), float(forecast.log_density.sum()), covered, np.array(bins))


def compare_models(resident: Resident, new: Posterior, old: Posterior, old_share: float) -> np.ndarray:
    """`Job.compare`'s sums. `old` was fitted to about this share of today's cells."""
    block = new.encoding.read(resident)
    held = _held(resident, block, new) & _held(resident, block, old)
    (ours, our_optimism), (theirs, their_optimism) = (
        Forecaster(m).waic(*_hold_out(block, m, held)) for m in (new, old)
    )
    ours, theirs = ours - our_optimism, theirs - old_share * their_optimism
    gains = np.bincount(block.owners[held], ours - theirs, len(block))
    return np.array([len(block), held.sum(), gains.sum(), gains @ gains])
