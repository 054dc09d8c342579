"""Metropolis moves of a child's z and f, with the noise g and the split of the counts summed out. Compiled."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.gamma import fill_gammas
from bnp_dask.numerics.jit import allocator, helper, kernel
from bnp_dask.numerics.lanes import LANES, padded
from bnp_dask.patterns.mcmc.ownership import TAIL, may_flip
from bnp_dask.patterns.model.cells import Cells, Child, load_cells, new_child
from bnp_dask.patterns.model.noise import log_kernel, max_gain
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import TINY, set_rates, set_slopes, shift_rates, shifted_rate, slope


class Proposals(NamedTuple):
    """Strengths from the prior for `LANES` patterns at a time, and the most that each could gain."""

    order: np.ndarray
    """The columns, in the order in which they are tried."""
    shapes: np.ndarray
    strengths: np.ndarray
    bounds: np.ndarray


@allocator
def new_proposals(columns: int) -> Proposals:
    return Proposals(np.arange(columns), np.ones(LANES), np.zeros(LANES), np.zeros(LANES))


@helper
def draw_strength(shape: float, rate: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape) / rate, TINY)


@helper
def load_child(child: Child, cells: Cells, n: int, held_fold: int, model: Model, strengths: np.ndarray) -> int:
    """Gather child n's cells and work out their rates. Returns their number."""
    size = load_cells(child, cells, n, held_fold, model.dispersion)
    set_rates(child, size, model.loadings, strengths)
    return size


@helper
def _log_likelihood(child: Child, size: int, k: int, change: float, poisson: bool) -> float:
    """L = Σ_v log p(x[v] | λ[v]) up to a constant, with strength k changed."""
    total = 0.0
    for start in range(0, size, LANES):
        # A test inside the lanes' loop would keep it from becoming vector code.
        if poisson:
            total += _lanes_log_likelihood(child, start, k, change, True)
        else:
            total += _lanes_log_likelihood(child, start, k, change, False)
    return total


@helper
def _lanes_log_likelihood(child: Child, start: int, k: int, change: float, poisson: bool) -> float:
    total = 0.0
    for lane in range(LANES):
        j = np.uint64(start + lane)
        total += log_kernel(child.counts[j], shifted_rate(child, j, k, change), child.dispersion[j], poisson)
    return total


@helper
def _max_gain(child: Child, j: int, added: float) -> float:
    return max_gain(child.counts[j], child.rates[j], child.dispersion[j], added)


@helper
def _bound_gains(proposals: Proposals, child: Child, size: int, in_order: np.ndarray, first: int) -> None:
    """Most proposals are hopeless, and an upper bound on their log likelihood ratio shows it without a logarithm."""
    for lane in range(LANES):
        proposals.bounds[lane] = 0.0
    # With one cell at a time, the compiler would unroll the lanes and not vectorise them.
    for j in range(0, size, 2):
        one, other = child.tasks[j], child.tasks[j + 1]
        for lane in range(LANES):
            strength, column = proposals.strengths[lane], np.uint64(first + lane)
            gain = _max_gain(child, j, strength * slope(in_order, one, column))
            proposals.bounds[lane] += gain + _max_gain(child, j + 1, strength * slope(in_order, other, column))


@helper
def _draw_proposals(proposals: Proposals, count: int, shape: float, rng: Generator) -> None:
    """All patterns share one shape."""
    for lane in range(LANES):
        proposals.shapes[lane] = shape
    fill_gammas(proposals.shapes, count, proposals.strengths, proposals.bounds, rng)
    for lane in range(LANES):
        proposals.strengths[lane] = max(proposals.strengths[lane] / shape, TINY) if lane < count else 0.0


@helper
def flip_patterns(
    child: Child,
    size: int,
    strengths: np.ndarray,
    model: Model,
    proposals: Proposals,
    in_order: np.ndarray,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    rng: Generator,
) -> float:
    """Propose to flip each z[k], with a new strength from its prior. Returns the log likelihood L.

    Gaining k is accepted with probability min(1, exp(L' - L) π / (1 - π)), and losing it by the reciprocal ratio.
    For a `TAIL` pattern π is summed out, and the odds are m / (N - m) with m the other `users` (column).
    `in_order` is the loadings, with their columns in `proposals.order`.
    """
    current = _log_likelihood(child, size, 0, 0.0, model.poisson)
    for first in range(0, len(strengths), LANES):
        count, drawn, bounded = min(LANES, len(strengths) - first), False, False
        for lane in range(count):
            k = proposals.order[first + lane]
            old, new, shape = strengths[k], 0.0, model.strength_shapes[k]
            others = users[k] - (old > 0)
            if k == 0 or not may_flip(rules[k], others):
                continue
            odds = math.log(others / (n_subjects - others)) if rules[k] == TAIL else model.log_odds[k]
            needed = (odds if old > 0 else -odds) - rng.standard_exponential()
            if old == 0:
                if not drawn:
                    _draw_proposals(proposals, count, shape, rng)
                if not bounded:
                    _bound_gains(proposals, child, size, in_order, first)
                drawn = bounded = True
                if proposals.bounds[lane] < needed:
                    continue
                new = proposals.strengths[lane]
                set_slopes(child, size, k, model.loadings)
            proposed = _log_likelihood(child, size, k, new - old, model.poisson)
            if proposed - current > needed:
                shift_rates(child, size, k, new - old)
                users[k] += int(new > 0) - int(old > 0)
                strengths[k], current, bounded = new, proposed, False
    return current


@helper
def walk_strengths(
    child: Child, size: int, strengths: np.ndarray, model: Model, proposals: Proposals, current: float, rng: Generator
) -> float:
    """A random walk on each log f[k] that the child has. Returns the log likelihood L.

    Under the prior Gamma(a, a), the log acceptance ratio is L' - L + a (log(f' / f) - f' + f).
    """
    for k in proposals.order:
        old, shape = strengths[k], model.strength_shapes[k]
        if old == 0:
            continue
        spread = 1.0 if rng.random() < 0.1 else 2.2 / math.sqrt(shape + size * model.information[k])
        step = spread * rng.standard_normal()
        new = max(old * math.exp(step), TINY)
        proposed = _log_likelihood(child, size, k, new - old, model.poisson)
        if proposed - current + shape * (step - new + old) > -rng.standard_exponential():
            shift_rates(child, size, k, new - old)
            strengths[k], current = new, proposed
    return current


@helper
def _shuffle_columns(order: np.ndarray, loadings: np.ndarray, in_order: np.ndarray, rng: Generator) -> None:
    """A fixed order would be biased, since it follows the patterns' ages."""
    for i in range(len(order) - 1, 0, -1):
        j = int(rng.random() * (i + 1))
        order[i], order[j] = order[j], order[i]
    for task in range(len(loadings)):
        for i in range(len(order)):
            in_order[task, i] = loadings[task, order[i]]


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
    """Update `strengths` (child, column) in place. `parents` gives the child in whom each column is born, or -1.

    Unless `parents` is empty, each child's newborn columns, fresh from the prior, are proposed in place of the
    patterns that it alone has. This is the Indian buffet's birth and death move, with acceptance ratio exp(L' - L).
    """
    columns = strengths.shape[1]
    child, users = new_child(cells.offsets, columns), np.zeros(columns, np.int64)
    for n in range(len(strengths)):
        for k in range(columns):
            users[k] += strengths[n, k] > 0
    proposals, fresh = new_proposals(columns), np.zeros(columns)
    in_order = np.zeros((len(model.loadings), padded(columns)))
    _shuffle_columns(proposals.order, model.loadings, in_order, rng)
    for n in range(len(strengths)):
        mine = strengths[n]
        size = load_child(child, cells, n, held_fold, model, mine)
        current = flip_patterns(child, size, mine, model, proposals, in_order, rules, users, n_subjects, rng)
        if walk:
            current = walk_strengths(child, size, mine, model, proposals, current, rng)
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
