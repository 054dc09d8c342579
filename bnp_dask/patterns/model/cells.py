"""The data as the kernels take them: the observed cells x[v, n] of task v and child n."""

from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.jit import allocator, helper
from bnp_dask.numerics.lanes import LANES, padded
from bnp_storage.stores.block import row_positions


class Cells(NamedTuple):
    """Observed cells, child by child."""

    offsets: np.ndarray
    sites: np.ndarray
    """By child: their row of the sites' parameters."""
    covariates: np.ndarray
    """(child, inner column)"""
    tasks: np.ndarray
    counts: np.ndarray
    censored: np.ndarray


NEVER = -1e30
"""Stands for the logarithm of 0."""
SCRATCH_ROWS = 34


def select_cells(cells: Cells, wanted: np.ndarray) -> Cells:
    chosen = np.flatnonzero(wanted)
    offsets = np.searchsorted(chosen, cells.offsets)
    return Cells(offsets, cells.sites, cells.covariates, *(column[chosen] for column in cells[3:]))


def take_children(cells: Cells, children: np.ndarray) -> Cells:
    rows, offsets = row_positions(cells.offsets, children), np.append(0, np.cumsum(np.diff(cells.offsets)[children]))
    return Cells(offsets, cells.sites[children], cells.covariates[children], *(column[rows] for column in cells[3:]))


class Child(NamedTuple):
    """Room for one child's cells side by side, padded to whole vectors with cells that count for nothing."""

    counts: np.ndarray
    dispersion: np.ndarray
    log_struggle: np.ndarray
    factors: np.ndarray
    """A count's mean over its rate: the site's scale, times the rung once that is drawn."""
    rates: np.ndarray
    tasks: np.ndarray
    slopes: np.ndarray
    """(column, cell): ∂ rate / ∂ strength. Only the columns that the child has are sure to be filled in.

    One more row is spare."""
    weights: np.ndarray
    """Scratch for the noise, (row, lane)."""


@allocator
def new_child(offsets: np.ndarray, columns: int) -> Child:
    """Wide enough for any of the children that `offsets` mark out, with `LANES` spare cells at the end."""
    width = LANES
    for n in range(len(offsets) - 1):
        width = max(width, offsets[n + 1] - offsets[n] + LANES)
    width += LANES - width % LANES
    counts, dispersion, log_struggle, factors = np.zeros(width), np.ones(width), np.zeros(width), np.ones(width)
    slopes, weights = np.zeros((columns + 1, width)), np.zeros((SCRATCH_ROWS, LANES))
    return Child(counts, dispersion, log_struggle, factors, np.ones(width), np.zeros(width, np.int32), slopes, weights)


@helper
def load_cells(child: Child, cells: Cells, n: int, noise: np.ndarray, factors: np.ndarray) -> int:
    """Gather child n's cells. Returns their number.

    `noise` is (task, [dispersion, log odds of a struggle]), and `factors` is (site, task).
    """
    size, site = np.uint64(0), np.uint32(cells.sites[n])
    for cell in range(np.uint64(cells.offsets[n]), np.uint64(cells.offsets[n + 1])):
        task = np.uint32(cells.tasks[cell])
        child.tasks[size], child.counts[size], child.factors[size] = task, cells.counts[cell], factors[site, task]
        child.dispersion[size], child.log_struggle[size] = noise[task, 0], noise[task, 1]
        size += np.uint64(1)
    for j in range(np.int64(size), padded(np.int64(size))):
        child.counts[j], child.dispersion[j], child.log_struggle[j], child.factors[j] = 0.0, 0.0, NEVER, 1.0
    return int(np.int64(size))
