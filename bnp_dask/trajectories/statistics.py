"""Each subject reduced once to sums over their visits, so that a pass costs the same however many there are.

Subjects run along the last axis. A symmetric matrix is packed as its upper triangle.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bnp_dask.trajectories.design import Visits
from bnp_dask.trajectories.kernels import STRIP, Flags
from bnp_dask.trajectories.visit_kernels import sum_visits

TILE = 16 * STRIP
"""Subjects that NumPy handles at once: their intermediate arrays stay in the processor's cache."""


@cache
def triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of the packed entries, how often each stands in the matrix, and where."""
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, np.where(rows == columns, 1.0, 2.0), places


def pack_for_trace(matrices: np.ndarray) -> np.ndarray:
    """So that a dot product with a packed matrix is the trace of the two's product."""
    rows, columns, times, _ = triangle(matrices.shape[-1])
    return matrices[..., rows, columns] * times


class Statistics(NamedTuple):
    features: np.ndarray
    """Per continuous target [X y]'[X y] packed and the number of visits; then per binary one X'(y - 1/2)."""
    zz: np.ndarray
    """(continuous target, packed, subject)"""
    zx: np.ndarray
    """Z'[X y] by (continuous target, random effect, column, subject)."""
    flags: Flags

    @property
    def n_subjects(self) -> int:
        return self.features.shape[1]

    def tiles(self) -> Iterator[tuple[slice, "Statistics"]]:
        for start in range(0, self.n_subjects, TILE):
            part, flags = slice(start, min(start + TILE, self.n_subjects)), self.flags
            strips = flags.strips[:, start // STRIP : (start + TILE) // STRIP + 1].copy()
            flags = flags._replace(strips=strips, offsets=flags.offsets[:, start : part.stop + 1].copy())
            yield (
                part,
                Statistics(self.features[:, part].copy(), self.zz[..., part].copy(), self.zx[..., part].copy(), flags),
            )

    def flag_rows(self, d: int) -> tuple[np.ndarray, csr_array]:
        """A binary target's distinct rows of predictors, and how often each subject has each."""
        flags = self.flags
        (first, last), offsets = flags.strips[d, [0, -1]], flags.offsets[d]
        kinds = flags.kinds[offsets[0] : offsets[-1]] - first
        shape = (self.n_subjects, last - first)
        return flags.x[first:last], csr_array((np.ones(len(kinds)), kinds, offsets - offsets[0]), shape=shape)


def reduce_visits(visits: Visits, n_continuous: int) -> Statistics:
    x, z, y = (np.ascontiguousarray(values) for values in (visits.x, visits.z, visits.y))
    features, zz, zx = sum_visits(visits.offsets, x, z, y, n_continuous)
    return Statistics(features, zz, zx, _flags(visits.offsets, x, y[:, n_continuous:]))


def _flags(offsets: np.ndarray, x: np.ndarray, y: np.ndarray) -> Flags:
    (targets, rows), n = np.nonzero(~np.isnan(y.T)), len(offsets) - 1
    owners, n_strips = np.repeat(np.arange(n), np.diff(offsets))[rows], -(-n // STRIP)
    strips = targets * n_strips + owners // STRIP
    kinds = strips
    for column in x.T if len(rows) else ():
        kinds = pd.factorize(kinds * len(rows) + pd.factorize(column[rows])[0])[0]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
    each = np.arange(y.shape[1])[:, None]
    return Flags(
        x=x[rows[firsts]],
        strips=np.searchsorted(strips[firsts], each * n_strips + np.arange(n_strips + 1)),
        offsets=np.searchsorted(targets * n + owners, each * n + np.arange(n + 1)),
        kinds=kinds.astype(np.uint32),
    )
