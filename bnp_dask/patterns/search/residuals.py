"""The shard step that tells the search how its last change did, and where the fit is still poor."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.mcmc.shard import Stage, slot_key, strengths_of
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.mcmc.validation import validation_cells
from bnp_dask.patterns.model.noise import variance
from bnp_dask.patterns.model.rate import cell_rates

SURPRISE = 2.5
"""Standard deviations above its rate at which a count hints at a missing pattern."""


@dataclass(frozen=True)
class Residuals(Summary):
    """What the search needs to judge its last change and choose the next."""

    gain: float
    gain_squares: float
    """Of each child's validation log density, in the chain's slot over the other."""
    overlap: np.ndarray
    surprises: np.ndarray
    excess: np.ndarray
    misfit: np.ndarray
    """By task and column, squared residuals less their expectation, shared out like the counts."""


def summarise_residuals(resident: Resident, stage: Stage, chain: Chain) -> Residuals:
    cells, parameters, strengths = stage.cells(resident), chain.parameters, strengths_of(resident, chain)
    mine = resident.state[slot_key(chain, chain.slot, "density")]
    other = resident.state.get(slot_key(chain, 1 - chain.slot, "density"), mine)
    running = np.append(0, np.cumsum(np.log(mine / other)))
    gains = np.diff(running[validation_cells(resident, stage, chain).offsets])

    rates = cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    variances = variance(rates, parameters.dispersion[cells.tasks], stage.poisson)
    high = np.flatnonzero(cells.counts > rates + 1 + SURPRISE * np.sqrt(variances))
    tasks, n_tasks = cells.tasks[high], len(parameters.loadings)
    excess = np.bincount(tasks, np.log(cells.counts[high] - rates[high]), n_tasks)
    # A task's own dispersion has already widened to hide any misfit, so the median one is the measure.
    usual = variance(rates, parameters.hyper["dispersion_median"], stage.poisson)
    squares = (np.minimum((cells.counts - rates) ** 2 / usual, 9) - 0.8) / rates * ~cells.censored
    by_task = csr_array((squares, cells.tasks, cells.offsets), shape=(len(strengths), n_tasks)).T
    misfit = by_task @ strengths * parameters.loadings
    surprises = np.bincount(tasks, None, n_tasks)
    return Residuals(gains.sum(), gains @ gains, strengths.T @ strengths, surprises, excess, misfit)
