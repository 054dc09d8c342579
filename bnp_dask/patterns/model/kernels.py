"""Metropolis moves of each child's patterns, compiled, and the layouts that all the patterns' kernels use.

Column 0 of `loadings` (task, column) and `strengths` (child, column) is the background, which every child
has. A child lacks a pattern where its strength is 0, so one array holds both z and f.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import allocator, helper, kernel

FREE, FROZEN, KEPT, TAIL = range(4)
"""What a shard may do with a pattern: anything; nothing; keep its last user; treat it as its own."""
LANES = 16
"""Loops of this fixed length compile to straight vector code."""
TINY = 1e-30
ENDLESS = 1e15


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
    """`ENDLESS` under the Poisson likelihood."""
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
    """By column. Only those that the child has are sure to be filled in."""


class Offers(NamedTuple):
    """Strengths from the prior for `LANES` patterns at a time, and the most that each could gain."""

    order: np.ndarray
    """The columns, in the order in which they are tried."""
    shapes: np.ndarray
    strengths: np.ndarray
    bounds: np.ndarray


@allocator
def new_child(cells: Cells, columns: int) -> Child:
    width = LANES
    for n in range(len(cells.offsets) - 1):
        width = max(width, cells.offsets[n + 1] - cells.offsets[n] + LANES)
    width -= width % LANES
    tasks = np.zeros(width, np.int32)
    return Child(np.zeros(width), np.ones(width), np.ones(width), tasks, np.zeros((columns, width)))


@allocator
def new_offers(columns: int) -> Offers:
    return Offers(np.arange(columns), np.ones(LANES), np.zeros(LANES), np.zeros(LANES))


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
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@helper
def load_child(child: Child, cells: Cells, n: int, held_fold: int, model: Model, strengths: np.ndarray) -> int:
    """Gather child n's cells, loadings and rates. Returns their number."""
    size = load_cells(child, cells, n, held_fold, model)
    for j in range(padded(size)):
        child.rates[j] = 0.0
    for j in range(size, padded(size)):
        child.counts[j], child.dispersion[j] = 0.0, 0.0
    for k in range(len(strengths)):
        if strengths[k] > 0:
            _load_column(child, size, k, model)
            _shift(child, size, k, strengths[k])
    return size


@helper
def _load_column(child: Child, size: int, k: int, model: Model) -> None:
    for j in range(size):
        child.loadings[k, j] = model.loadings[np.uint32(child.tasks[j]), k]
    for j in range(size, padded(size)):
        child.loadings[k, j] = 0.0


@helper
def _shift(child: Child, size: int, k: int, change: float) -> None:
    for start in range(0, size, LANES):
        for lane in range(LANES):
            j = np.uint64(start + lane)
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
def fill_gammas(shapes: np.ndarray, size: int, out: np.ndarray, spare: np.ndarray, rng: Generator) -> None:
    """Marsaglia and Tsang's test on whole vectors. The few that fail it are drawn afresh, one by one."""
    for j in range(size):
        out[j], spare[j] = rng.standard_normal(), 1 - rng.random()
    for start in range(0, size, LANES):
        for lane in range(LANES):
            i = np.uint64(start + lane)
            normal, base = out[i], max(shapes[i] - 1 / 3, 0.5)
            cube = max(1 + normal / math.sqrt(9 * base), 1e-9) ** 3
            passed = log(spare[i]) < normal * normal / 2 + base * (1 - cube + log(cube))
            out[i] = base * cube if passed & (shapes[i] >= 1) & (cube > 1e-26) else -1.0
    for j in range(size):
        if out[j] < 0:
            out[j] = rng.standard_gamma(shapes[j])


@helper
def _most_gain(child: Child, j: int, added: float) -> float:
    """Cell j gains count * log(1 + x) + r * log(1 - t). Pade's bound serves for the first, Taylor's for the second."""
    count, r, rate = child.counts[j], child.dispersion[j], child.rates[j]
    whole, pull = (rate + r + added) * rate, added * r
    share = 1 / (whole * (6 * whole + 4 * pull))
    t = added * rate * share * (6 * whole + 4 * pull)
    return count * pull * share * (6 * whole + pull) - r * t * (1 + t * (1 / 2 + t / 3))


@helper
def _bound_gains(offers: Offers, child: Child, size: int, in_order: np.ndarray, first: int) -> None:
    """Most offers are hopeless, and an upper bound on their log likelihood ratio shows it without a logarithm."""
    for lane in range(LANES):
        offers.bounds[lane] = 0.0
    # With one cell at a time, the compiler would unroll the lanes and not vectorise them.
    for j in range(0, size, 2):
        one, other = np.uint32(child.tasks[j]), np.uint32(child.tasks[j + 1])
        for lane in range(LANES):
            strength, column = offers.strengths[lane], np.uint64(first + lane)
            gain = _most_gain(child, j, strength * in_order[one, column])
            offers.bounds[lane] += gain + _most_gain(child, j + 1, strength * in_order[other, column])


@helper
def switch(
    child: Child,
    size: int,
    strengths: np.ndarray,
    model: Model,
    offers: Offers,
    in_order: np.ndarray,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    rng: Generator,
) -> float:
    """Offer the child each pattern that they lack, and the loss of each that they have."""
    current = _log_likelihood(child, size, 0, 0.0, model.poisson)
    for first in range(0, len(strengths), LANES):
        count, drawn, bounded = min(LANES, len(strengths) - first), False, False
        for lane in range(count):
            k = offers.order[first + lane]
            old, new, shape = strengths[k], 0.0, model.strength_shapes[k]
            others = users[k] - (old > 0)
            if k == 0 or rules[k] == FROZEN or (rules[k] != FREE and others == 0):
                continue
            odds = math.log(others / (n_subjects - others)) if rules[k] == TAIL else model.log_odds[k]
            needed = (odds if old > 0 else -odds) - rng.standard_exponential()
            if old == 0:
                if not drawn:
                    _draw_offers(offers, count, shape, rng)
                if not bounded:
                    _bound_gains(offers, child, size, in_order, first)
                drawn = bounded = True
                if offers.bounds[lane] < needed:
                    continue
                new = offers.strengths[lane]
                _load_column(child, size, k, model)
            proposed = _log_likelihood(child, size, k, new - old, model.poisson)
            if proposed - current > needed:
                _shift(child, size, k, new - old)
                users[k] += int(new > 0) - int(old > 0)
                strengths[k], current, bounded = new, proposed, False
    return current


@helper
def _draw_offers(offers: Offers, count: int, shape: float, rng: Generator) -> None:
    """All patterns share one shape."""
    for lane in range(LANES):
        offers.shapes[lane] = shape
    fill_gammas(offers.shapes, count, offers.strengths, offers.bounds, rng)
    for lane in range(LANES):
        offers.strengths[lane] = max(offers.strengths[lane] / shape, TINY) if lane < count else 0.0


@helper
def rescale(
    child: Child, size: int, strengths: np.ndarray, model: Model, offers: Offers, current: float, rng: Generator
) -> float:
    """A random walk on the logarithm of each strength that the child has."""
    for k in offers.order:
        old, shape = strengths[k], model.strength_shapes[k]
        if old == 0:
            continue
        spread = 1.0 if rng.random() < 0.1 else 2.2 / math.sqrt(shape + size * model.information[k])
        step = spread * rng.standard_normal()
        new = max(old * math.exp(step), TINY)
        proposed = _log_likelihood(child, size, k, new - old, model.poisson)
        if proposed - current + shape * (step - new + old) > -rng.standard_exponential():
            _shift(child, size, k, new - old)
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
    offers, fresh, in_order = new_offers(columns), np.zeros(columns), np.zeros((len(model.loadings), padded(columns)))
    # A fixed order would be biased, since it follows the patterns' ages.
    for i in range(columns - 1, 0, -1):
        j = int(rng.random() * (i + 1))
        offers.order[i], offers.order[j] = offers.order[j], offers.order[i]
    for task in range(len(in_order)):
        for i in range(columns):
            in_order[task, i] = model.loadings[task, offers.order[i]]
    for n in range(len(strengths)):
        mine = strengths[n]
        size = load_child(child, cells, n, held_fold, model, mine)
        current = switch(child, size, mine, model, offers, in_order, rules, users, n_subjects, rng)
        if walk:
            current = rescale(child, size, mine, model, offers, current, rng)
        changed = False
        for k in range(len(parents)):
            fresh[k] = 0.0 if rules[k] == TAIL and users[k] == 1 else mine[k]
            if parents[k] == n:
                fresh[k] = draw_strength(model.strength_shapes[k], model.strength_shapes[k], rng)
            changed |= fresh[k] != mine[k]
        if changed:
            load_child(child, cells, n, held_fold, model, fresh)
            if _log_likelihood(child, size, 0, 0.0, model.poisson) - current > -rng.standard_exponential():
                for k in range(columns):
                    users[k] += int(fresh[k] > 0) - int(mine[k] > 0)
                    mine[k] = fresh[k]


@kernel
def mix_columns(strengths: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Their product, in which most strengths are 0. Patterns born in another shard have no column here yet."""
    mixed = np.zeros((len(strengths), mixing.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            for column in range(mixing.shape[1] if strengths[n, k] else 0):
                mixed[n, column] += strengths[n, k] * mixing[k, column]
    return mixed


@helper
def list_active(strengths: np.ndarray, n: int, active: np.ndarray) -> int:
    count = 0
    for k in range(strengths.shape[1]):
        active[count] = k
        count += strengths[n, k] > 0
    return count
