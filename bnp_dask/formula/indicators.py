"""Terms that set a few subjects apart, such as a diagnosis of one child coded 0 and 1, or a rare interaction."""

from collections.abc import Callable

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.errors import InputError

Matrix = Callable[[Resident], tuple[np.ndarray, np.ndarray]]
"""A shard's terms by row, and where each subject begins."""


def count_sides(resident: Resident, matrix: Matrix, means: np.ndarray) -> np.ndarray:
    """(4, side, term), below and above each term's mean: the subjects, and their distances to the powers 0, 1 and 2."""
    x, starts = matrix(resident)
    gaps, sums = x - means, []
    for side in (gaps < -1e-9 * np.abs(means), gaps > 1e-9 * np.abs(means)):
        subjects, distances = np.logical_or.reduceat(side, starts).sum(axis=0), gaps * side
        sums.append([subjects, side.sum(axis=0), distances.sum(axis=0), np.vecdot(distances.T, distances.T)])
    return np.swapaxes(sums, 0, 1)


def check_indicators(engine: Engine, shards: list[Shard], matrix: Matrix, terms: list[str], means: np.ndarray) -> bool:
    """Refuse such a term. Returns whether any term is like an indicator, with one value on a side of its mean."""
    subjects, rows, total, squares = engine.total(count_sides, shards, matrix, means)
    tied = subjects.all(axis=0) & (total**2 >= (1 - 1e-9) * rows * squares)
    for term in np.flatnonzero(((subjects < MIN_GROUP_SIZE) & tied[::-1]).any(axis=0))[:1]:
        raise InputError(
            f"The term {terms[term]} sets fewer than {MIN_GROUP_SIZE} subjects apart, so its coefficient would "
            "describe them. Take it out of the formula."
        )
    return bool(tied.any())
