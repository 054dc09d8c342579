"""Wider intervals for what the mixture cannot know: that its variances are right, and where one class's tail ends."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.information import Information

BOUNDARY_SD = 1.0
"""Of the log odds between two classes where they overlap, if either has no normal shape to settle them."""


def square_root(matrix: np.ndarray, least: float = 0.0) -> np.ndarray:
    """The symmetric one, with no eigenvalue below `least`."""
    sizes, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(np.maximum(sizes, least)) @ axes.T


def boundary_columns(root: np.ndarray, overlaps: np.ndarray, grouping: Grouping) -> np.ndarray:
    """Further columns of a root (band and entry, free), from Σ r[j] s[j] r[k] by (band j and entry, class of k)."""
    owners, n_in_class = np.repeat(grouping.classes, len(root) // len(grouping.classes)), np.bincount(grouping.classes)
    # Tilting the odds moves the subjects who could be in either, and the estimates follow their scores.
    pulls = [
        (owners == one) * overlaps[:, other] - (owners == other) * overlaps[:, one]
        for one, other in combinations(range(grouping.n_classes), 2)
        if max(n_in_class[[one, other]]) > 1
    ]
    return BOUNDARY_SD * root @ (root.T @ np.reshape(pulls, (-1, len(root))).T)


def allow_for_misfit(bands: Uncertainty, information: Information, grouping: Grouping) -> Uncertainty:
    assert information.across is not None
    n_bands, size, _ = bands.root.shape
    root = bands.root.reshape(n_bands * size, -1)
    overlaps = grouping.total(information.across[:, size - 1 :: size])  # A share's score is 1.
    total = overlaps.sum(axis=1)
    # The sandwich estimator, in the directions in which it is the wider.
    excess = root.T @ (information.across - np.outer(total, total) / information.counts.sum()) @ root
    columns = [root @ square_root(excess, least=1), boundary_columns(root, overlaps, grouping)]
    return replace(bands, root=np.hstack(columns).reshape(n_bands, size, -1))
