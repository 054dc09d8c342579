"""Matching patterns between draws, chains and fits."""

from collections.abc import Sequence

import numpy as np

from bnp_dask.fit.matching import match
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.privacy import MIN_GROUP_SIZE

SAME_PATTERN = 0.8
"""The least cosine between two estimates of one pattern."""
SAME_IN_A_DRAW = 0.7
"""A single draw is noisier."""
MIN_INFORMATION = 0.5
"""A pattern fainter than this cannot be told from noise in any one child."""


def same_patterns(ours: np.ndarray, theirs: np.ndarray, tasks: TaskTotals, least: float = SAME_PATTERN) -> np.ndarray:
    """For each of our columns, theirs that is the same pattern, or -1."""
    return match(tasks.directions(ours).T @ tasks.directions(theirs), least)


def reportable(draw: Parameters, tasks: TaskTotals) -> np.ndarray:
    """The columns of the patterns that are neither a few children's outliers nor too faint to see."""
    visible = tasks.observed @ draw.information() >= MIN_INFORMATION * tasks.n_subjects
    return 1 + np.flatnonzero((visible & (draw.users >= MIN_GROUP_SIZE))[1:])


def locate(references: np.ndarray, draws: Sequence[Parameters], tasks: TaskTotals) -> np.ndarray:
    """(draw, reference): the pattern's column in the draw, or -1."""
    columns = np.full((len(draws), references.shape[1]), -1)
    for row, draw in zip(columns, draws, strict=True):
        common = reportable(draw, tasks)
        row[:] = np.append(common, -1)[same_patterns(references, draw.loadings[:, common], tasks, SAME_IN_A_DRAW)]
    return columns


def aligned(values: Sequence[np.ndarray], columns: np.ndarray) -> np.ndarray:
    """Each draw's values by reference on the last axis; NaN where the draw lacks the pattern."""
    return np.array([np.where(row >= 0, value[..., row], np.nan) for value, row in zip(values, columns, strict=True)])


def averaged(draws: Sequence[Parameters]) -> Parameters:
    """The last of a chain's draws, with each pattern's loadings averaged over those that have its label."""
    last = draws[-1]
    columns = np.array([[*np.flatnonzero(draw.labels == label), -1][0] for draw in draws for label in last.labels])
    loadings = aligned([draw.loadings for draw in draws], columns.reshape(len(draws), -1))
    return last.replace(loadings=np.ascontiguousarray(np.nanmean(loadings, axis=0)))
