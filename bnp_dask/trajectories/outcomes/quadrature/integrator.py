"""A row-wise outcome's visits as the kernel takes them, and what it finds for each subject."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from bnp_dask.numerics.packed import packed_size
from bnp_dask.numerics.quadrature import cubature
from bnp_dask.numerics.strips import STRIP, count_strips, new_strips
from bnp_dask.trajectories.outcomes.base import Visits
from bnp_dask.trajectories.outcomes.quadrature import slabs as layout
from bnp_dask.trajectories.outcomes.quadrature.slabs import Found
from bnp_dask.trajectories.outcomes.quadrature.subjects import integrate
from bnp_dask.trajectories.outcomes.quadrature.visits import on_slab

if TYPE_CHECKING:
    from bnp_dask.trajectories.outcomes.row_family import RowFamily

VECTOR = 8
"""A slab's width is a multiple of this."""
NUDGE = 1e-4


@dataclass(frozen=True)
class Slabs:
    visits: layout.Visits
    bounds: np.ndarray
    """Each strip's first slab."""
    keys: np.ndarray
    """The distinct ones, which have the codes from 1 on."""
    lanes: np.ndarray
    """(strip, STRIP): where each subject lies in their strip."""
    sizes: np.ndarray
    """(strip, STRIP): the visits in each lane."""

    @classmethod
    def of(cls, visits: Visits, family: RowFamily, scale: float) -> Self:
        """The predictors are scaled, so that inner coefficients give the link's units."""
        n_subjects, rows = len(visits.offsets) - 1, np.flatnonzero(~np.isnan(visits.y))
        first, spans = visits.offsets[0], np.diff(visits.offsets)
        owners = np.repeat(np.arange(n_subjects), spans)[rows - first]
        counts = np.bincount(owners, minlength=count_strips(n_subjects) * STRIP)
        order = np.argsort(-counts.reshape(-1, STRIP), axis=1, kind="stable")
        lanes, sizes = np.argsort(order, axis=1), np.take_along_axis(counts.reshape(-1, STRIP), order, axis=1)
        bounds = np.append(0, np.cumsum(sizes[:, 0]))
        slabs = bounds[owners // STRIP] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[owners]
        starts = np.append(0, np.cumsum(-(-np.bincount(slabs) // VECTOR) * VECTOR))
        places, y = starts[slabs] + lanes.ravel()[owners], visits.y[rows]

        def laid_out(values: np.ndarray) -> np.ndarray:
            out = np.zeros((*values.shape[1:], starts[-1]), values.dtype)
            out[..., places] = values.T
            return out

        keys, codes = np.unique(family.keys(y), return_inverse=True)
        offset = visits.offset[rows] - family.origins(y)
        columns = map(laid_out, (codes.astype(np.uint32) + 1, offset, scale * visits.x[rows], scale * visits.z[rows]))
        return cls(layout.Visits(starts, *columns), bounds, keys, lanes, sizes.astype(float))


def _tables(family: RowFamily, keys: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's keys and constants by code, and the constants' slopes in the noise. Code 0 adds nothing."""
    size = noise.shape[-1]
    if not size:
        noise = noise[:1]
    nudged = noise[:, None, None] + NUDGE * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])[:, None]
    keys = np.append(keys[:1] if len(keys) else 0, keys)
    table = np.stack(np.broadcast_arrays(keys, *family.constants(keys, nudged), np.zeros(nudged.shape[:-1]))[:-1], -1)
    table[..., 0, 3] = 0
    changes = (table[:, 1 : size + 1, :, 1:4] - table[:, size + 1 :, :, 1:4]) / (2 * NUDGE)
    return np.ascontiguousarray(table[:, 0]), changes


class Integrator:
    """For tiles of up to so many strips, under parameters by (row, ...)."""

    def __init__(
        self,
        slabs: Slabs,
        family: RowFamily,
        coefficients: np.ndarray,
        precisions: np.ndarray,
        noise: np.ndarray,
        rough: bool,
        n_strips: int,
    ) -> None:
        terms, size, pairs = len(slabs.visits.x), len(slabs.visits.z), precisions.shape[-1]
        nodes, weights = cubature(size, rough)
        rule = np.column_stack([nodes, np.log(weights) + np.vecdot(nodes, nodes) / 2])
        longest = np.diff(slabs.bounds).max(initial=0)
        rows = (layout.LANE_ROWS, size, size, size, size, pairs, size * terms, 1)
        scratch = layout.Scratch(new_strips(longest, layout.SLAB_ROWS), *map(new_strips, rows))
        parameters = (np.array(values, order="C") for values in (coefficients, precisions))
        self._slabs, self._address = slabs, on_slab(type(family).visit).address
        self._given = (*parameters, *_tables(family, slabs.keys, noise), rule, scratch)
        entries = (1, terms, noise.shape[-1], packed_size(terms), pairs, size, size * terms)
        self._found = Found(*(new_strips(n_strips, len(coefficients), count, fill=None) for count in entries))

    def __call__(self, tile: slice) -> Found:
        """In the lanes' order. The next call overwrites it."""
        bounds = self._slabs.bounds[tile.start : tile.stop + 1]
        integrate(self._address, self._slabs.visits, bounds, *self._given, self._found)
        return Found(*(values[: len(bounds) - 1] for values in self._found))

    def by_subject(self, tile: slice) -> Found:
        """As (row, subject, entry)."""
        lanes = self._slabs.lanes[tile]
        strips = np.arange(len(lanes))[:, None]
        return Found(
            *(np.moveaxis(v[strips, :, :, lanes].reshape(lanes.size, *v.shape[1:3]), 0, 1) for v in self(tile))
        )
