"""Wider intervals for what the mixture cannot know: that its variances are right, and where one class's tail ends."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.information import Information

BOUNDARY_SD = 1.0
"""Of the log odds between two classes where they overlap, if either has no normal shape to settle them."""


def allow_for_misfit(bands: Uncertainty, information: Information, grouping: Grouping) -> Uncertainty:
    assert information.across is not None
    n_bands, size, _ = bands.root.shape
    root = bands.root.reshape(n_bands * size, -1)
    # A share's score is 1, so its columns hold Σ r[j] s[j] r[k]: by (band j and entry, class of k).
    overlaps = grouping.total(information.across[:, size - 1 :: size])
    total = overlaps.sum(axis=1)
    # The sandwich estimator, in the directions in which it is the wider.
    excess, axes = np.linalg.eigh(
        root.T @ (information.across - np.outer(total, total) / information.counts.sum()) @ root
    )
    columns = [root @ (axes * np.sqrt(np.maximum(excess, 1))) @ axes.T]
    owners, n_in_class = np.repeat(grouping.classes, size), np.bincount(grouping.classes)
    for one, other in combinations(range(grouping.n_classes), 2):
        if max(n_in_class[[one, other]]) > 1:
            # Tilting the odds moves the subjects who could be in either, and the estimates follow their scores.
            pull = (owners == one) * overlaps[:, other] - (owners == other) * overlaps[:, one]
            columns.append(BOUNDARY_SD * root @ (root.T @ pull[:, None]))
    return replace(bands, root=np.hstack(columns).reshape(n_bands, size, -1))
