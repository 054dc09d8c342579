"""The data as the kernels take them: the observed cells x[v, n] of task v and child n."""

from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.jit import allocator, helper
from bnp_dask.numerics.lanes import LANES, padded
from bnp_storage.stores.block import row_positions


class Cells(NamedTuple):
    """Observed cells, child by child. `folds` sorts them at random, for validation."""

    offsets: np.ndarray
    tasks: np.ndarray
    counts: np.ndarray
    censored: np.ndarray
    folds: np.ndarray


NO_FOLD = -1
"""As the fold to hold out, it holds out nothing."""


def select_cells(cells: Cells, wanted: np.ndarray) -> Cells:
    chosen = np.flatnonzero(wanted)
    return Cells(np.searchsorted(chosen, cells.offsets), *(column[chosen] for column in cells[1:]))


def take_children(cells: Cells, children: np.ndarray) -> Cells:
    rows = row_positions(cells.offsets, children)
    return Cells(np.append(0, np.cumsum(np.diff(cells.offsets)[children])), *(column[rows] for column in cells[1:]))


class Child(NamedTuple):
    """Room for one child's cells side by side, padded to whole vectors with cells that count for nothing."""

    counts: np.ndarray
    dispersion: np.ndarray
    rates: np.ndarray
    tasks: np.ndarray
    slopes: np.ndarray
    """(column, cell): ∂ rate / ∂ strength. Only the columns that the child has are sure to be filled in."""


@allocator
def new_child(offsets: np.ndarray, columns: int) -> Child:
    """Wide enough for any of the children that `offsets` mark out."""
    width = LANES
    for n in range(len(offsets) - 1):
        width = max(width, offsets[n + 1] - offsets[n] + LANES)
    width -= width % LANES
    tasks = np.zeros(width, np.int32)
    return Child(np.zeros(width), np.ones(width), np.ones(width), tasks, np.zeros((columns, width)))


@helper
def load_cells(child: Child, cells: Cells, n: int, held_fold: int, dispersion: np.ndarray) -> int:
    """Gather child n's cells that are outside the held fold. Returns their number."""
    size = np.uint64(0)
    for cell in range(np.uint64(cells.offsets[n]), np.uint64(cells.offsets[n + 1])):
        child.tasks[size] = cells.tasks[cell]
        child.counts[size] = cells.counts[cell]
        child.dispersion[size] = dispersion[np.uint32(cells.tasks[cell])]
        size += np.uint64(cells.folds[cell] != held_fold)
    for j in range(np.int64(size), padded(np.int64(size))):
        child.counts[j], child.dispersion[j] = 0.0, 0.0
    return int(np.int64(size))
