"""Sums of scores over the groups that a subject may be in, from which Louis's observed information follows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bnp_dask.trajectories.evaluation.uncertainty import variance_of_scores

TILE = 2048


def tiles(n_subjects: int, size: int = TILE) -> Iterator[slice]:
    """At least one, so that a shard with nobody in it still gives sums of the right shapes."""
    return (slice(first, first + size) for first in range(0, max(n_subjects, 1), size))


class ScoreSums(NamedTuple):
    """Over subjects with weights w, chances r of each group, and scores s."""

    slopes: np.ndarray
    """(group, entry): Σ w r s"""
    curvature: np.ndarray
    scatter: np.ndarray
    """(group, entry, entry): Σ w r s s'"""
    across: np.ndarray
    """Σ w (r s)(r s)', with all the groups' entries side by side."""

    @classmethod
    def of(cls, weights: np.ndarray, chances: np.ndarray, scores: np.ndarray, curvature: np.ndarray) -> ScoreSums:
        expected = scores * chances[..., None]
        flat, weighted = side_by_side(expected), expected * weights[:, None]
        return cls(weighted.sum(axis=1), curvature, weighted.mT @ scores, flat.T * weights @ flat)

    def complete(self, changes: np.ndarray) -> np.ndarray:
        """By free parameter, which make these changes (group, entry, free)."""
        return (changes.mT @ self.curvature @ changes).sum(axis=0)

    def missing(self, changes: np.ndarray) -> np.ndarray:
        return variance_of_scores(changes, self.scatter, self.across)


def side_by_side(values: np.ndarray) -> np.ndarray:
    """(group, subject, entry) as (subject, group and entry)."""
    return values.swapaxes(0, 1).reshape(values.shape[1], len(values) * values.shape[2])
