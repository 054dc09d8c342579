"""How well each class recurs: the bands are refitted to random halves of the cohort, and grouped afresh."""

from dataclasses import replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.grouping import Grouping, group
from bnp_dask.trajectories.inference.local_step import View, statistics_of
from bnp_dask.trajectories.inference.search import Search, SearchState

HALVES, CYCLES, TOLERANCE = 10, 8, 0.05
LEAST_SUBJECTS, LEAST_IN_CLASS = 4000, 400
"""A large cohort's halves come from a sample that has about so many."""


def cross_tabulate(resident: Resident, whole: Mixture, halves: list[Mixture]) -> tuple[np.ndarray, ...]:
    """For each half, subjects by their likeliest class in the whole fit and in that half's."""
    statistics = statistics_of(resident, whole.design)
    ours, *theirs = (
        np.eye(m.grouping.n_classes)[m.responsibilities(statistics).argmax(axis=1)] for m in (whole, *halves)
    )
    return tuple(ours.T @ other for other in theirs)


def recurrence(search: Search, state: SearchState, density: Density, grouping: Grouping, seed: int) -> np.ndarray:
    """By class, the mean over the halves of its Jaccard index with the most similar class (Hennig, 2007)."""
    if len(grouping.classes) == 1:
        return np.ones(1)
    fits, sizes = search.best(state), grouping.total(density.counts)
    size = search.size_near(int(max(LEAST_SUBJECTS, LEAST_IN_CLASS * sizes.sum() / max(sizes.min(), 1))))
    ascent = search.on(size, state.effects).rough
    seeds = np.random.SeedSequence(seed).generate_state(HALVES)
    each = replace(ascent, view=View(halves=seeds))
    found = each.climb(each.start(fits.expected[np.zeros(HALVES, int)]), CYCLES, TOLERANCE)
    halves = []
    for half in (found[[number]] for number in range(HALVES)):
        regrouped = grouping if search.wanted else group(density.refitted(half), ascent.prior.anchors)
        halves.append(Mixture(ascent.design, half.expected, regrouped))
    tables = search.engine.total(cross_tabulate, ascent.shards, Mixture(ascent.design, fits.expected, grouping), halves)
    indices = [both / np.maximum(both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both, 1) for both in tables]
    return np.mean([index.max(axis=1) for index in indices], axis=0)
