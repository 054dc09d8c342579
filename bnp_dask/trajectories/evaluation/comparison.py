"""Two fits on the same subjects: whose classes are the same, and which predicts better."""

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of


def can_read(new: Design, old: Design) -> bool:
    """Whether today's data has the columns that the old model needs."""
    return old.recipe.kinds.items() <= new.recipe.kinds.items()


def cross_classify(resident: Resident, new: Mixture, old: Mixture) -> np.ndarray:
    """The joint class probabilities, summed over subjects."""
    block = new.design.recipe.read(resident)
    ours, theirs = (np.nan_to_num(fit.plain.membership(block)) for fit in (new, old))
    return ours.T @ theirs


def compare_models(resident: Resident, new: Mixture, old: Mixture, optimism: tuple[float, float]) -> np.ndarray:
    """`Job.compare`'s sums. Each model's `optimism` is what a subject's log density owes to having been fitted."""
    block, densities, counted = new.design.recipe.read(resident), [], []
    for fit, flattery in zip((new.plain, old.plain), optimism, strict=True):
        rows = fit.design.rows(block)
        log_density = responsibilities_of(reduce_rows(rows, fit.design), fit.design, fit.bands)[1]
        for outcome, visits, values in zip(fit.design.outcomes, rows.outcomes, rows.values.T, strict=True):
            seen = ~np.isnan(visits.y)
            log_density += np.bincount(block.owners[seen], outcome.log_jacobians(values[seen]), len(block))
        densities.append(log_density - flattery)
        counted.append(rows.observed.sum(axis=1))
    # A subject with a level that the old model never saw cannot be compared.
    gains = (densities[0] - densities[1])[(counted[0] == counted[1]) & (counted[0] > 0)]
    return np.array([len(gains), counted[0].sum(), gains.sum(), gains @ gains])
