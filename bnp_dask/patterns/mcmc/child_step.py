"""One sweep of each of a shard's children, given the global parameters. Compiled."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import allocator, helper, kernel, routine
from bnp_dask.numerics.lanes import padded
from bnp_dask.patterns.mcmc.augmentation import allocate_counts, new_allocation
from bnp_dask.patterns.mcmc.child_moves import (
    LEAST_ADDED,
    Proposals,
    draw_strength,
    flip_patterns,
    load_child,
    log_likelihood,
    median_pace,
    new_proposals,
    pace_of,
    replace_own_patterns,
    walk_pace,
    walk_strengths,
)
from bnp_dask.patterns.mcmc.ownership import TAIL
from bnp_dask.patterns.mcmc.trades import trade_struggles
from bnp_dask.patterns.model.cells import Cells, Child, new_child
from bnp_dask.patterns.model.ladder import draw_rungs
from bnp_dask.patterns.model.parameters import Model


class Room(NamedTuple):
    """What one child's moves work in."""

    child: Child
    proposals: Proposals
    marks: np.ndarray


@allocator
def new_room(offsets: np.ndarray, columns: int) -> Room:
    child = new_child(offsets, columns)
    return Room(child, new_proposals(columns, len(child.rates)), np.zeros((3, len(child.rates)), np.int64))


@routine
def move_child(
    room: Room,
    rungs: np.ndarray,
    strengths: np.ndarray,
    model: Model,
    median: float,
    in_order: np.ndarray,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    walk: bool,
    rng: Generator,
) -> float:
    """Draw the loaded child's `rungs`, and move their patterns and pace. Returns the log likelihood L."""
    child, size, order = room.child, len(rungs), room.proposals.order
    if not model.poisson:
        draw_rungs(child, rungs, rng)
    fit = log_likelihood(child, size, 0, 0.0, model.poisson)
    if not model.poisson:
        fit = trade_struggles(child, rungs, room.marks, strengths, model, order, rules, users, n_subjects, fit, rng)
    fit = flip_patterns(child, size, strengths, model, room.proposals, in_order, rules, users, n_subjects, fit, rng)
    if walk:
        fit = walk_strengths(child, size, strengths, model, order, fit, rng)
    return walk_pace(child, size, strengths, model, median, fit, rng)


@helper
def _shuffle_columns(order: np.ndarray, loadings: np.ndarray, in_order: np.ndarray, rng: Generator) -> None:
    """A fixed order would be biased, since it follows the patterns' ages."""
    for i in range(len(order) - 1, 0, -1):
        j = int(rng.random() * (i + 1))
        order[i], order[j] = order[j], order[i]
    for task in range(len(loadings)):
        for i in range(len(order)):
            in_order[task, i] = max(loadings[task, order[i]], LEAST_ADDED)


@kernel
def move_children(
    cells: Cells,
    model: Model,
    strengths: np.ndarray,
    rules: np.ndarray,
    n_subjects: int,
    parents: np.ndarray,
    uniforms: np.ndarray,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Update `strengths` (child, column) in place. `parents` gives the child in whom each column is born, or -1.

    Counts are split with `uniforms` from `draw_uniforms`. With none, the strengths take a random walk. Returns each
    cell's rung, and the sums of `Allocation`.
    """
    columns, n_tasks, spent = strengths.shape[1], len(model.loadings), 0
    room, users = new_room(cells.offsets, columns), np.zeros(columns, np.int64)
    for n in range(len(strengths)):
        for k in range(columns):
            users[k] += strengths[n, k] > 0
    child, fresh, in_order = room.child, np.zeros(columns), np.zeros((n_tasks, padded(columns)), np.float32)
    split = len(uniforms) > 0
    sums = new_allocation(child, len(model.site_paces) * split, n_tasks)
    rungs = np.zeros(len(cells.tasks), np.int8)
    _shuffle_columns(room.proposals.order, model.loadings, in_order, rng)
    for n in range(len(strengths)):
        mine, theirs = strengths[n], rungs[cells.offsets[n] : cells.offsets[n + 1]]
        size, site = load_child(child, cells, n, model, mine), cells.sites[n]
        median = median_pace(cells, n, model.site_paces, model.pace_slopes)
        fit = move_child(room, theirs, mine, model, median, in_order, rules, users, n_subjects, not split, rng)
        changed = False
        for k in range(len(parents)):
            fresh[k] = 0.0 if rules[k] == TAIL and users[k] == 1 else mine[k]
            if parents[k] == n:
                fresh[k] = draw_strength(model.strength_shapes[k], model.strength_shapes[k] / pace_of(mine, model), rng)
            changed |= fresh[k] != mine[k]
        if changed:
            replace_own_patterns(child, size, mine, fresh, model, users, fit, rng)
        if split:
            spent += allocate_counts(child, size, mine, model, sums, site, uniforms[spent:], rng)
    for cell in range(len(rungs)):
        sums.noises[1, np.uint32(cells.tasks[cell])] += rungs[cell] > 0
    return rungs, sums.noises, sums.allocated, sums.exposure, sums.totals
