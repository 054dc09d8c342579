"""Each subject reduced once to sums over their visits, so that a pass costs the same however many there are.

Subjects run along the last axis. A symmetric matrix is packed as its upper triangle.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.trajectories.design import Visits

TILE = 2048
"""Subjects handled at once: their intermediate arrays stay in the processor's cache."""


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


@dataclass(frozen=True)
class Flags:
    """A binary target's distinct rows of predictors, and how often each subject has each."""

    x: np.ndarray
    squares: np.ndarray
    counts: csr_array


@dataclass(frozen=True)
class Tile:
    features: np.ndarray
    """Per continuous target [X y]'[X y] packed and the number of visits; then per binary one X'(y - 1/2)."""
    zz: np.ndarray
    """(continuous target, packed, subject)"""
    zx: np.ndarray
    """Z'[X y] by (continuous target, random effect, column, subject)."""
    flags: list[Flags]

    def __len__(self) -> int:
        return self.features.shape[1]


def reduce_visits(visits: Visits, n_continuous: int) -> list[Tile]:
    starts = range(0, len(visits.offsets) - 1, TILE)
    return [_tile(visits, visits.offsets[start : start + TILE + 1], n_continuous) for start in starts]


def _tile(visits: Visits, offsets: np.ndarray, n_continuous: int) -> Tile:
    x, z, y = (values[offsets[0] : offsets[-1]] for values in (visits.x, visits.z, visits.y))
    n, n_terms, n_effects = len(offsets) - 1, x.shape[1], z.shape[1]
    features, flags = [], []
    zz = np.zeros((n_continuous, n_effects * (n_effects + 1) // 2, n))
    zx = np.zeros((n_continuous, n_effects, n_terms + 1, n))
    for d, target in enumerate(y.T):
        seen = ~np.isnan(target)
        add_up = csr_array((seen.astype(float), np.arange(len(x)), offsets - offsets[0]), shape=(n, len(x)))
        if d >= n_continuous:
            features.append((add_up @ (x * np.nan_to_num(target - 0.5)[:, None])).T)
            flags.append(_flags(x, add_up))
            continue
        both = np.column_stack([x, np.nan_to_num(target)])
        features += [(add_up @ (both[:, j:] * both[:, [j]])).T for j in range(n_terms + 1)]
        features.append(add_up.sum(axis=1)[None])
        zz[d] = (add_up @ _squares(z)).T
        for a in range(n_effects):
            zx[d, a] = (add_up @ (both * z[:, [a]])).T
    return Tile(np.ascontiguousarray(np.vstack(features)), zz, zx, flags)


def _squares(x: np.ndarray) -> np.ndarray:
    rows, columns, _, _ = triangle(x.shape[1])
    return x[:, rows] * x[:, columns]


def _flags(x: np.ndarray, add_up: csr_array) -> Flags:
    seen = np.flatnonzero(add_up.data)
    keys = np.ascontiguousarray(x[seen]).view(f"V{x.shape[1] * x.itemsize}").ravel()
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    which = csr_array((np.ones(len(seen)), (seen, kinds)), shape=(len(x), len(first)))
    return Flags(x[seen[first]], _squares(x[seen[first]]), add_up @ which)
