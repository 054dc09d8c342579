"""Values by cell, laid out for NumPy and SciPy."""

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.patterns.model.cells import Cells


def owners(cells: Cells) -> np.ndarray:
    """Each cell's child."""
    return np.repeat(np.arange(len(cells.sites)), np.diff(cells.offsets))


def by_child(cells: Cells, n_tasks: int, values: np.ndarray | None = None) -> csr_array:
    """(child, task), with 1 in each cell by default. It is a copy, since SciPy may sort it in place."""
    values = np.ones(len(cells.tasks)) if values is None else values
    return csr_array((values, cells.tasks, cells.offsets), (len(cells.sites), n_tasks), copy=True)
