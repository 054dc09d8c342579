"""Metropolis moves of each child's patterns, compiled, and the layouts that all the patterns' kernels use.

Column 0 of `loadings` (task, column) and `strengths` (child, column) is the background, which every child
has. A child lacks a pattern where its strength is 0, so one array holds both z and f.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.compiled import allocator, helper, kernel, log

FREE, FROZEN, KEPT, TAIL = range(4)
"""What a shard may do with a pattern: anything; nothing; keep its last user; treat it as its own."""
LANES = 16
"""Loops of this fixed length compile to straight vector code."""
TINY = 1e-30


class Cells(NamedTuple):
    """Observed cells, child by child. `folds` sorts them at random, for validation."""

    offsets: np.ndarray
    tasks: np.ndarray
    counts: np.ndarray
    censored: np.ndarray
    folds: np.ndarray


class Model(NamedTuple):
    loadings: np.ndarray
    dispersion: np.ndarray
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    """About a log strength, per observed cell. It sets the size of Metropolis steps."""
    poisson: bool


class Child(NamedTuple):
    """One child's cells side by side, padded to whole vectors with cells that weigh nothing."""

    counts: np.ndarray
    dispersion: np.ndarray
    rates: np.ndarray
    tasks: np.ndarray
    loadings: np.ndarray
    order: np.ndarray


@allocator
def new_child(cells: Cells, columns: int) -> Child:
    width = LANES
    for n in range(len(cells.offsets) - 1):
        width = max(width, cells.offsets[n + 1] - cells.offsets[n] + LANES)
    width -= width % LANES
    tasks = np.zeros(width, np.int32)
    return Child(np.zeros(width), np.ones(width), np.ones(width), tasks, np.zeros((columns, width)), np.arange(columns))


@helper
def load_cells(child: Child, cells: Cells, n: int, held_fold: int, model: Model) -> int:
    size = np.uint64(0)
    for cell in range(np.uint64(cells.offsets[n]), np.uint64(cells.offsets[n + 1])):
        child.tasks[size] = cells.tasks[cell]
        child.counts[size] = cells.counts[cell]
        child.dispersion[size] = model.dispersion[np.uint32(cells.tasks[cell])]
        size += np.uint64(cells.folds[cell] != held_fold)
    return int(np.int64(size))


@helper
def load_child(child: Child, cells: Cells, n: int, held_fold: int, model: Model, strengths: np.ndarray) -> int:
    """Gather child n's cells, loadings and rates. Returns their padded number."""
    size = load_cells(child, cells, n, held_fold, model)
    padded = (size + LANES - 1) // LANES * LANES
    for j in range(padded):
        child.rates[j] = 0.0
    for j in range(size, padded):
        child.counts[j], child.dispersion[j] = 0.0, 0.0
    for k in range(len(strengths)):
        for j in range(size):
            child.loadings[k, j] = model.loadings[np.uint32(child.tasks[j]), k]
        for j in range(size, padded):
            child.loadings[k, j] = 0.0
        if strengths[k] > 0:
            _shift(child, padded, k, strengths[k])
    return padded


@helper
def _shift(child: Child, size: int, k: int, change: float) -> None:
    for j in range(size):
        child.rates[j] = max(child.rates[j] + change * child.loadings[k, j], TINY)


@helper
def _log_likelihood(child: Child, size: int, k: int, change: float, poisson: bool) -> float:
    """Up to a constant, with strength k changed, and with the noise g and the split summed out."""
    total = 0.0
    for start in range(0, size, LANES):
        if poisson:
            for lane in range(LANES):
                j = np.uint64(start + lane)
                rate = max(child.rates[j] + change * child.loadings[k, j], TINY)
                total += child.counts[j] * log(rate) - rate
            continue
        for lane in range(LANES):
            j = np.uint64(start + lane)
            rate = max(child.rates[j] + change * child.loadings[k, j], TINY)
            count, dispersion = child.counts[j], child.dispersion[j]
            total += count * log(rate) - (count + dispersion) * log(rate + dispersion)
    return total


@helper
def draw_strength(shape: float, rate: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape) / rate, TINY)


@helper
def move_child(
    child: Child,
    size: int,
    strengths: np.ndarray,
    model: Model,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    walk: bool,
    rng: Generator,
) -> float:
    """Metropolis moves for one child: switch each pattern, then, if `walk`, rescale each strength."""
    columns, order = len(strengths), child.order
    # A fixed order would be biased, since it follows the patterns' ages.
    for i in range(columns - 1, 1, -1):
        j = 1 + int(rng.random() * i)
        order[i], order[j] = order[j], order[i]
    current = _log_likelihood(child, size, 0, 0.0, model.poisson)
    for attempt in range(1, columns * (1 + walk)):
        k = order[attempt % columns]
        old, shape = strengths[k], model.strength_shapes[k]
        if attempt < columns:
            others = users[k] - (old > 0)
            if rules[k] == FROZEN or (rules[k] != FREE and others == 0):
                continue
            odds = math.log(others / (n_subjects - others)) if rules[k] == TAIL else model.log_odds[k]
            new, prior = (0.0, -odds) if old > 0 else (draw_strength(shape, shape, rng), odds)
        elif old > 0:
            spread = 1.0 if rng.random() < 0.1 else 2.2 / math.sqrt(shape + size * model.information[k])
            step = spread * rng.standard_normal()
            new = max(old * math.exp(step), TINY)
            prior = shape * (step - new + old)
        else:
            continue
        proposed = _log_likelihood(child, size, k, new - old, model.poisson)
        if proposed - current + prior > -rng.standard_exponential():
            _shift(child, size, k, new - old)
            users[k] += int(new > 0) - int(old > 0)
            strengths[k], current = new, proposed
    return current


@kernel
def move_children(
    cells: Cells,
    held_fold: int,
    model: Model,
    strengths: np.ndarray,
    rules: np.ndarray,
    n_subjects: int,
    parents: np.ndarray,
    walk: bool,
    rng: Generator,
) -> None:
    """Update every child's patterns in place.

    Unless `parents` is empty, each child is also offered the columns whose parent it is, fresh from the
    prior, in place of the patterns that it alone has: the Indian buffet's birth and death move.
    """
    columns = strengths.shape[1]
    child, users = new_child(cells, columns), np.zeros(columns, np.int64)
    for n in range(len(strengths)):
        for k in range(columns):
            users[k] += strengths[n, k] > 0
    offer = np.zeros(columns)
    for n in range(len(strengths)):
        mine = strengths[n]
        size = load_child(child, cells, n, held_fold, model, mine)
        current = move_child(child, size, mine, model, rules, users, n_subjects, walk, rng)
        changed = False
        for k in range(len(parents)):
            offer[k] = 0.0 if rules[k] == TAIL and users[k] == 1 else mine[k]
            if parents[k] == n:
                offer[k] = draw_strength(model.strength_shapes[k], model.strength_shapes[k], rng)
            changed |= offer[k] != mine[k]
        if changed:
            load_child(child, cells, n, held_fold, model, offer)
            if _log_likelihood(child, size, 0, 0.0, model.poisson) - current > -rng.standard_exponential():
                for k in range(columns):
                    users[k] += int(offer[k] > 0) - int(mine[k] > 0)
                    mine[k] = offer[k]


@helper
def list_active(strengths: np.ndarray, n: int, active: np.ndarray) -> int:
    count = 0
    for k in range(strengths.shape[1]):
        active[count] = k
        count += strengths[n, k] > 0
    return count
