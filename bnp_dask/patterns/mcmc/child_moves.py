"""Metropolis moves of a child's z, f and pace, given their rungs. The noise g and the split are summed out."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.gamma import fill_gammas
from bnp_dask.numerics.jit import allocator, helper, routine
from bnp_dask.numerics.lanes import LANES, padded
from bnp_dask.patterns.mcmc.ownership import log_odds, may_flip
from bnp_dask.patterns.model.cells import Cells, Child, load_cells
from bnp_dask.patterns.model.noise import gain_terms, log_kernel, max_gain
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import TINY, set_rates, set_slopes, shift_rates, shifted_rate, slope

PACE_STEPS = 2
LEAST_ADDED = np.float32(1e-12)
"""A bound on a gain takes strengths and loadings as at least this, which keeps slow subnormal numbers away."""


class Proposals(NamedTuple):
    """Strengths from the prior for `LANES` patterns at a time, and the most that each could gain."""

    order: np.ndarray
    """The columns, in the order in which they are tried."""
    shapes: np.ndarray
    strengths: np.ndarray
    spare: np.ndarray
    rough: np.ndarray
    """The strengths in single precision, as are the rest."""
    bounds: np.ndarray
    terms: np.ndarray
    """(term, cell): `gain_terms`."""


@allocator
def new_proposals(columns: int, width: int) -> Proposals:
    rough, bounds, terms = np.ones(LANES, np.float32), np.zeros(LANES, np.float32), np.zeros((4, width), np.float32)
    return Proposals(np.arange(columns), np.ones(LANES), np.zeros(LANES), np.ones(LANES), rough, bounds, terms)


@helper
def draw_strength(shape: float, rate: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape) / rate, TINY)


@routine
def load_child(child: Child, cells: Cells, n: int, model: Model, strengths: np.ndarray) -> int:
    """Gather child n's cells and work out their rates. Returns their number."""
    size = load_cells(child, cells, n, model.noise, model.factors)
    set_rates(child, size, model.loadings, strengths)
    return size


@routine
def log_likelihood(child: Child, size: int, k: int, change: float, poisson: bool) -> float:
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
        mean = child.factors[j] * shifted_rate(child, j, k, change)
        total += log_kernel(child.counts[j], mean, child.dispersion[j], poisson)
    return total


@helper
def _set_terms(proposals: Proposals, child: Child, size: int) -> None:
    terms = proposals.terms
    for j in range(np.uint64(padded(size))):
        found = gain_terms(child.counts[j], child.rates[j], child.factors[j], child.dispersion[j])
        terms[0, j], terms[1, j], terms[2, j], terms[3, j] = found


@helper
def _max_gain(terms: np.ndarray, j: int, added: np.float32) -> np.float32:
    return max_gain(terms[0, j], terms[1, j], terms[2, j], terms[3, j], max(added, LEAST_ADDED))


@helper
def _bound_gains(proposals: Proposals, child: Child, size: int, in_order: np.ndarray, first: int) -> None:
    """Most proposals are hopeless, and an upper bound on their log likelihood ratio shows it without a logarithm."""
    terms, bounds, rough = proposals.terms, proposals.bounds, proposals.rough
    for lane in range(LANES):
        bounds[lane], rough[lane] = 0.0, max(proposals.strengths[lane], LEAST_ADDED)
    # With one cell at a time, the compiler would unroll the lanes and not vectorise them.
    for j in range(0, size, 2):
        one, other = child.tasks[j], child.tasks[j + 1]
        for lane in range(LANES):
            column = np.uint64(first + lane)
            gain = _max_gain(terms, np.uint32(j), rough[lane] * slope(in_order, one, column))
            bounds[lane] += gain + _max_gain(terms, np.uint32(j + 1), rough[lane] * slope(in_order, other, column))


@helper
def _draw_proposals(proposals: Proposals, count: int, shape: float, pace: float, rng: Generator) -> None:
    """All patterns share one shape."""
    for lane in range(LANES):
        proposals.shapes[lane] = shape
    fill_gammas(proposals.shapes, count, proposals.strengths, proposals.spare, rng)
    for lane in range(LANES):
        proposals.strengths[lane] = max(proposals.strengths[lane] * pace / shape, TINY) if lane < count else 0.0


@routine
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
    current: float,
    rng: Generator,
) -> float:
    """Propose to flip each z[k], with a new strength from its prior. Returns the log likelihood L.

    Gaining k is accepted with probability min(1, exp(L' - L) π / (1 - π)), and losing it by the reciprocal ratio.
    `in_order` is the loadings in single precision, with their columns in `proposals.order`.
    """
    has_terms = False
    for first in range(0, len(strengths), LANES):
        count, drawn, bounded = min(LANES, len(strengths) - first), False, False
        for lane in range(count):
            k = proposals.order[first + lane]
            old, new, shape = strengths[k], 0.0, model.strength_shapes[k]
            others = users[k] - (old > 0)
            if k == 0 or not may_flip(rules[k], others):
                continue
            odds = log_odds(model, rules, k, others, n_subjects)
            needed = (odds if old > 0 else -odds) - rng.standard_exponential()
            if old == 0:
                if not drawn:
                    _draw_proposals(proposals, count, shape, pace_of(strengths, model), rng)
                if not has_terms:
                    _set_terms(proposals, child, size)
                if not bounded:
                    _bound_gains(proposals, child, size, in_order, first)
                drawn = bounded = has_terms = True
                if proposals.bounds[lane] < needed:
                    continue
                new = proposals.strengths[lane]
                set_slopes(child, size, k, model.loadings)
            proposed = log_likelihood(child, size, k, new - old, model.poisson)
            if proposed - current > needed:
                shift_rates(child, size, k, new - old)
                users[k] += int(new > 0) - int(old > 0)
                strengths[k], current, bounded, has_terms = new, proposed, False, False
    return current


@routine
def walk_strengths(
    child: Child, size: int, strengths: np.ndarray, model: Model, order: np.ndarray, current: float, rng: Generator
) -> float:
    """A random walk on each log f[k] that the child has. Returns the log likelihood L.

    Under the prior Gamma(a, a), the log acceptance ratio is L' - L + a (log(f' / f) - f' + f).
    """
    for k in order:
        old, shape = strengths[k], model.strength_shapes[k]
        if old == 0 or (k == 0 and model.paced):
            continue
        spread = 1.0 if rng.random() < 0.1 else 2.2 / math.sqrt(shape + size * model.information[k])
        step = spread * rng.standard_normal()
        new = max(old * math.exp(step), TINY)
        proposed = log_likelihood(child, size, k, new - old, model.poisson)
        if proposed - current + shape * (step - (new - old) / pace_of(strengths, model)) > -rng.standard_exponential():
            shift_rates(child, size, k, new - old)
            strengths[k], current = new, proposed
    return current


@helper
def pace_of(strengths: np.ndarray, model: Model) -> float:
    return strengths[0] if model.paced else 1.0


@helper
def median_pace(cells: Cells, n: int, site_paces: np.ndarray, slopes: np.ndarray) -> float:
    """P exp(x'β): of children at n's site, with n's covariates."""
    shift = 0.0
    for j in range(len(slopes)):
        shift += cells.covariates[n, j] * slopes[j]
    return site_paces[cells.sites[n]] * math.exp(shift)


@routine
def walk_pace(
    child: Child, size: int, strengths: np.ndarray, model: Model, median: float, current: float, rng: Generator
) -> float:
    """A random walk on log h, which takes the strengths with it. Returns the log likelihood L.

    Its prior is normal about the log of the `median`, with precision `level_shape`.
    """
    spare, precision, information = len(child.slopes) - 1, model.strength_shapes[0], 0.0
    for j in range(padded(size)):
        child.slopes[spare, j] = child.rates[j]
        information += child.dispersion[j] * (child.counts[j] + 0.5) / (child.dispersion[j] + child.counts[j] + 0.5)
    for _ in range(PACE_STEPS * model.paced):
        step = 2.4 * rng.standard_normal() / math.sqrt(precision + information)
        change = math.expm1(step)
        proposed = log_likelihood(child, size, spare, change, model.poisson)
        cost = precision * step * (math.log(strengths[0] / median) + step / 2)
        if proposed - current - cost > -rng.standard_exponential():
            shift_rates(child, size, spare, change)
            for j in range(padded(size)):
                child.slopes[spare, j] = child.rates[j]
            for k in range(len(strengths)):
                strengths[k] *= 1 + change
            current = proposed
    return current


@routine
def replace_own_patterns(
    child: Child,
    size: int,
    strengths: np.ndarray,
    fresh: np.ndarray,
    model: Model,
    users: np.ndarray,
    current: float,
    rng: Generator,
) -> None:
    """The Indian buffet's birth and death move, whose acceptance ratio is exp(L' - L).

    In `fresh`, newborn patterns from the prior stand in place of those that the child alone has.
    """
    set_rates(child, size, model.loadings, fresh)
    if log_likelihood(child, size, 0, 0.0, model.poisson) - current < -rng.standard_exponential():
        set_rates(child, size, model.loadings, strengths)
        return
    for k in range(len(strengths)):
        users[k] += int(fresh[k] > 0) - int(strengths[k] > 0)
        strengths[k] = fresh[k]
