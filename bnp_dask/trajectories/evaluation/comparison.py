"""Two fits on the same subjects: whose classes are the same, and which predicts better."""

from typing import NamedTuple

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.criteria import waic_of
from bnp_dask.trajectories.inference.local_step import membership_of, reduce_rows
from bnp_dask.trajectories.inference.state import Expectations


class Fitted(NamedTuple):
    design: Design
    model: Expectations


def can_read(new: Design, old: Design) -> bool:
    """Whether today's data has the columns that the old model needs."""
    return old.recipe.kinds.items() <= new.recipe.kinds.items()


def cross_classify(resident: Resident, new: Fitted, old: Fitted) -> np.ndarray:
    """The joint class probabilities, summed over subjects."""
    block = new.design.recipe.read(resident)
    ours, theirs = (np.nan_to_num(membership_of(design.rows(block), design, model)) for design, model in (new, old))
    return ours.T @ theirs


def compare_models(resident: Resident, new: Fitted, old: Fitted, old_share: float) -> np.ndarray:
    """`Job.compare`'s sums, from each model's draws. `old` was fitted to about this share of today's data."""
    block, densities, counted = new.design.recipe.read(resident), [], []
    for (design, draws), share in ((new, 1.0), (old, old_share)):
        rows = design.rows(block)
        log_density, penalty = waic_of(reduce_rows(rows, design), design, draws)
        densities.append(log_density - share * penalty - rows.observed @ design.log_scales)
        counted.append(rows.observed.sum(axis=1))
    # A subject with a level that the old model never saw cannot be compared.
    gains = (densities[0] - densities[1])[(counted[0] == counted[1]) & (counted[0] > 0)]
    return np.array([len(gains), counted[0].sum(), gains.sum(), gains @ gains])
