"""Which patterns recur in other children: those that separate searches of random halves of them agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.patterns.evaluation.alignment import SAME_PATTERN, reportable, same_patterns
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_storage.io.records import Record

MIN_STABILITY, KEPT_STABILITY = 0.6, 0.35
"""The share of halves that must find a pattern: a new one, and one that the earlier run reported."""
SECOND_TASK = (8.0, 0.03)
"""One task is no pattern. A second needs this squared z-score in a half, and this share of the squared direction."""
SURPLUS = 1.25
"""Patterns in a half beyond those that recur. One that is not confirmed counts as a quarter."""
CONFIRMED = 2.0
"""The z-score that a pattern needs in the children left out, on average over the halves that have it."""
LIKE_PACE = 0.95
"""A pattern with this cosine to the usual rates is no set of tasks, but children who are slow at everything."""


@dataclass(frozen=True)
class Consensus(Record):
    loadings: np.ndarray
    stability: np.ndarray

    @classmethod
    def empty(cls, n_tasks: int) -> Self:
        return cls(np.zeros((n_tasks, 0)), np.zeros(0))

    def select(self, chosen: np.ndarray) -> Self:
        return type(self)(self.loadings[:, chosen], self.stability[chosen])

    def joined(self, other: Consensus) -> Self:
        return type(self)(np.hstack([self.loadings, other.loadings]), np.append(self.stability, other.stability))

    def among(self, loadings: np.ndarray, tasks: TaskTotals) -> np.ndarray:
        """Which of these patterns are one of those columns."""
        return same_patterns(self.loadings, loadings, tasks) >= 0


@dataclass(frozen=True)
class Half(Record):
    """What the search of one half found."""

    estimates: Parameters
    z_scores: np.ndarray
    """By column, from `confirmation.py`."""


def task_sets(half: Parameters, tasks: TaskTotals) -> np.ndarray:
    """The columns that are patterns of several tasks, and not of all alike."""
    columns = reportable(half, tasks)
    unit = tasks.directions(half.loadings[:, columns])
    evidence = (tasks.observed[:, None] / tasks.n_subjects * half.users * half.information())[:, columns]
    several = ((evidence >= SECOND_TASK[0]) & (unit**2 >= SECOND_TASK[1] * (unit**2).max(axis=0))).sum(axis=0) > 1
    usual = tasks.directions(np.column_stack([half.loadings[:, 0], half.mean_rates]))
    alike = (usual.T @ unit > LIKE_PACE) & (np.log(half.loadings[:, columns] / half.loadings[:, :1]).std(axis=0) < 1.5)
    return columns[several & ~alike.any(axis=0)]


def find_consensus(halves: Sequence[Half], tasks: TaskTotals) -> Consensus:
    """The confirmed patterns of two halves or more, with the share of halves that have them."""
    found = [task_sets(half.estimates, tasks) for half in halves]
    loadings = np.hstack([half.estimates.loadings[:, sets] for half, sets in zip(halves, found, strict=True)])
    z_scores = np.hstack([half.z_scores[sets] for half, sets in zip(halves, found, strict=True)])
    owners = np.repeat(np.arange(len(found)), list(map(len, found)))
    unit, free, means, votes = tasks.directions(loadings), np.ones(len(owners), bool), [], []
    while free.sum() > 1:
        centres = unit[:, free]
        for least in (SAME_PATTERN - 0.1, SAME_PATTERN):
            # (centre, half, pattern), from which each half gives its nearest.
            cosines = (centres.T @ unit * free)[:, None] * (owners == np.arange(len(found))[:, None])
            nearest, cosines = cosines.argmax(axis=2), cosines.max(axis=2)
            centres = (unit[:, nearest] * (cosines >= least)).sum(axis=2)
            centres /= np.linalg.norm(centres, axis=0) + 1e-12
        best = ((cosines - 0.6) * (cosines >= SAME_PATTERN)).sum(axis=1).argmax()
        members = nearest[best, cosines[best] >= SAME_PATTERN]
        if len(members) < 2:
            break
        if z_scores[members].mean() >= CONFIRMED:
            means.append(loadings[:, members].mean(axis=1))
            votes.append(len(members))
        free[members] = False
    return Consensus(np.reshape(means, (len(means), len(loadings))).T, np.array(votes) / len(found))


def is_clear(found: Consensus) -> bool:
    """Whether every pattern is in all the halves or in few, so that more of them would hardly change the verdict."""
    return not ((found.stability > KEPT_STABILITY) & (found.stability < 1)).any()


def is_near_the_bar(found: Consensus, halves: int) -> bool:
    """Whether a pattern's stability is within a standard error of what it needs."""
    error = np.sqrt(MIN_STABILITY * (1 - MIN_STABILITY) / halves)
    return bool((np.abs(found.stability - MIN_STABILITY) < error).any())


def recurring(found: Consensus, earlier: np.ndarray, tasks: TaskTotals) -> Consensus:
    """A lower bar for the `earlier` run's patterns keeps one near the bar from coming and going each night."""
    return found.select(found.stability >= np.where(found.among(earlier, tasks), KEPT_STABILITY, MIN_STABILITY))


def has_surplus(halves: Sequence[Half], consensus: Consensus, tasks: TaskTotals) -> bool:
    """Whether counts are tied together in more ways than recur. Only confirmed patterns prove a tie."""
    held = np.mean([len(reportable(half.estimates, tasks)) for half in halves])
    sure = np.mean([(half.z_scores[task_sets(half.estimates, tasks)] >= CONFIRMED).sum() for half in halves])
    return bool(sure >= 1 and sure - consensus.stability.sum() + (held - sure) / 4 >= SURPLUS)
