"""From bands to classes. A mixture mends any misfit with more components, so a class is a mode of it, not a part."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from bnp_dask.trajectories.inference.density import Density, Saddle

SHALLOW = 0.85
"""A saddle above this part of the lower peak parts nothing, however many subjects show it."""
STANDARD_ERRORS = 3.0
OVERLAP = 0.35
"""Bands whose data overlap more are what a mixture cuts a continuum into. For two normals it is 2.9 sds apart."""


@dataclass(frozen=True)
class Grouping:
    classes: np.ndarray
    """Each band's class, as a position."""

    @classmethod
    def one_each(cls, n_bands: int) -> Self:
        return cls(np.arange(n_bands))

    @cached_property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def is_one_each(self) -> bool:
        return self.n_classes == len(self.classes)

    @cached_property
    def indicator(self) -> np.ndarray:
        """(band, class)"""
        return np.eye(self.n_classes)[self.classes]

    def total(self, by_band: np.ndarray) -> np.ndarray:
        """Sums over the last axis."""
        return by_band @ self.indicator

    def weights(self, shares: np.ndarray) -> np.ndarray:
        """(..., class, band): each band's part of its class."""
        parts = shares[..., None, :] * self.indicator.T
        return parts / parts.sum(axis=-1, keepdims=True)


def is_distinct(depth: float, subjects: float) -> bool:
    """Whether a dip, as the log of the lower peak over the saddle, parts a group of so many from a higher one.

    About half of a group lies near its peak, so were there no dip, each log height would have a variance of 2 / n.
    """
    return bool(depth > -np.log(SHALLOW) and depth * np.sqrt(subjects) / 2 > STANDARD_ERRORS)


def _ties(density: Density) -> list[Saddle]:
    """Near the end of a scale, coefficients far apart give much the same data, and a dip between them means nothing.

    A band that lies under others ties none, since a broad one overlaps them all.
    """
    if density.overlaps is None:
        return []
    exposed = np.flatnonzero(density.densest(density.means) == np.arange(len(density.counts))).tolist()
    return [Saddle(np.inf, j, k) for j, k in combinations(exposed, 2) if density.overlaps[j, k] > OVERLAP]


def group(
    density: Density, anchors: tuple[int, ...] = (), start: Grouping | None = None, sizes: np.ndarray | None = None
) -> Grouping:
    """Join bands from the highest saddle down. `anchors` are the first bands' classes, if a prior has set them.

    The bands that `start` joins stay joined. `sizes` are the bands' effective ones, if subjects have weights.
    """
    n_bands, pinned = len(density.counts), len(anchors)
    labels = np.array([*anchors, *range(pinned, n_bands)])
    if start:
        labels = start.classes + pinned * (start.classes >= len(set(anchors)))
    sizes = density.counts if sizes is None else sizes
    heights = density.log_at(density.peaks)
    saddles = [saddle for pair in combinations(range(n_bands), 2) for saddle in density.saddles(*pair)]
    for saddle, j, k in sorted(saddles + _ties(density), reverse=True):
        first, second = sorted((labels[j], labels[k]))
        if first == second or second < pinned:
            continue
        lower = min((labels == first, labels == second), key=lambda bands: heights[bands].max())
        if not is_distinct(heights[lower].max() - saddle, sizes[lower].sum()):
            labels[labels == second] = first
    return Grouping(np.unique(labels, return_inverse=True)[1])
