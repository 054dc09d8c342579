"""The held-out cells by which the search judges a change."""

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.patterns.mcmc.shard import N_FOLDS, Stage, cell_log_densities, slot_key
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.cells import Cells, select_cells


def validation_cells(resident: Resident, stage: Stage, chain: Chain) -> Cells:
    def select() -> Cells:
        cells = stage.cells(resident)
        return select_cells(cells, (cells.folds == chain.number % N_FOLDS) & ~cells.censored)

    return resident.derive(("validation", chain.number % N_FOLDS), select)


def score_validation(resident: Resident, stage: Stage, chain: Chain, strengths: np.ndarray, scored: int) -> None:
    """Keep the running mean of each validation cell's density."""
    cells, key = validation_cells(resident, stage, chain), slot_key(chain, chain.slot, "density")
    density = np.exp(np.maximum(cell_log_densities(cells, chain.parameters, strengths, stage.poisson), -40))
    before = resident.state[key] if scored > 1 else density
    resident.state[key] = before + (density - before) / scored
