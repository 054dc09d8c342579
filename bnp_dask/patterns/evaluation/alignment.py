"""Which patterns recur: draws from all chains are matched to common reference patterns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnp_dask.fit.matching import match
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.io.records import Record

SAME_PATTERN = 0.8
"""The least cosine between two versions of one pattern."""
MIN_STABILITY = 0.6
"""The share of draws in which a reported pattern is present: more than half of the chains."""
MIN_INFORMATION = 0.5
"""A pattern fainter than this cannot be told from noise in any one child."""


@dataclass(frozen=True)
class Consensus(Record):
    loadings: np.ndarray
    stability: np.ndarray


def directions(loadings: np.ndarray, tasks: TaskTotals) -> np.ndarray:
    """Unit columns, on a scale on which neither a long task nor a seldom-seen one decides a match."""
    scaled = loadings * np.sqrt(tasks.observed / (tasks.means + 0.5))[:, None]
    return scaled / np.linalg.norm(scaled, axis=0)


def same_patterns(ours: np.ndarray, theirs: np.ndarray, tasks: TaskTotals) -> np.ndarray:
    """For each of our columns, theirs that is the same pattern, or -1."""
    return match(directions(ours, tasks).T @ directions(theirs, tasks), SAME_PATTERN)


def reportable(draw: Parameters, tasks: TaskTotals) -> np.ndarray:
    """The columns of the patterns that are neither one child's outliers nor too faint to see."""
    visible = tasks.observed @ draw.information() >= MIN_INFORMATION * tasks.n_subjects
    return 1 + np.flatnonzero((visible & (draw.users >= MIN_GROUP_SIZE))[1:])


def locate(references: np.ndarray, draws: Sequence[Parameters], tasks: TaskTotals) -> np.ndarray:
    """(draw, reference): the pattern's column in the draw, or -1."""
    columns = np.full((len(draws), references.shape[1]), -1)
    for row, draw in zip(columns, draws, strict=True):
        common = reportable(draw, tasks)
        row[:] = np.append(common, -1)[same_patterns(references, draw.loadings[:, common], tasks)]
    return columns


def aligned(values: Sequence[np.ndarray], columns: np.ndarray) -> np.ndarray:
    """Each draw's values by reference on the last axis; NaN where the draw lacks the pattern."""
    return np.array([np.where(row >= 0, value[..., row], np.nan) for value, row in zip(values, columns, strict=True)])


def find_consensus(chains: Sequence[Sequence[Parameters]], tasks: TaskTotals) -> Consensus:
    draws = [draw for chain in chains for draw in chain]
    references = _distinct(_lasting_patterns(chains, tasks), tasks)
    for least in (0.1, 0.25, MIN_STABILITY):
        columns = locate(references, draws, tasks)
        stability = (columns >= 0).mean(axis=0)
        columns, stability = columns[:, stability >= least], stability[stability >= least]
        references = np.nanmean(aligned([draw.loadings for draw in draws], columns), axis=0)
        if least < MIN_STABILITY:
            references = _distinct(references[:, np.argsort(-stability, kind="stable")], tasks)
    return Consensus(references, stability)


def _lasting_patterns(chains: Sequence[Sequence[Parameters]], tasks: TaskTotals) -> np.ndarray:
    """The mean of each pattern that lives through much of a chain, the most used first."""
    lives = defaultdict(list)
    for number, chain in enumerate(chains):
        for draw in chain:
            for k in reportable(draw, tasks):
                lives[number, draw.labels[k]].append((draw.loadings[:, k], draw.users[k]))
    lasting = [life for life in lives.values() if len(life) >= len(chains[0]) / 4]
    lasting.sort(key=lambda life: (-len(life), -sum(users for _, users in life)))
    means = [np.mean([loadings for loadings, _ in life], axis=0) for life in lasting]
    return np.reshape(means, (len(means), len(chains[0][0].dispersion))).T


def _distinct(loadings: np.ndarray, tasks: TaskTotals) -> np.ndarray:
    """Leave out each pattern that repeats an earlier one."""
    unit, kept = directions(loadings, tasks), np.zeros(loadings.shape[1], bool)
    for k in range(len(kept)):
        kept[k] = not (unit[:, k] @ unit[:, kept] > (1 + SAME_PATTERN) / 2).any()
    return loadings[:, kept]
