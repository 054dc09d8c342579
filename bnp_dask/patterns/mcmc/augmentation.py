"""The split of each count among a child's columns, which makes f and w conjugate. Compiled.

The parts are the paper's auxiliary variables R and T, drawn here as one multinomial.
"""

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.patterns.mcmc.child_moves import draw_strength, load_child
from bnp_dask.patterns.model.cells import Cells, Child, new_child
from bnp_dask.patterns.model.noise import draw_noise, scoring_weights
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import add_exposure

MAX_UNIFORMS, UNIFORMS_AT_ONCE = 128, 32


def draw_uniforms(counts: np.ndarray, rng: Generator) -> np.ndarray:
    """A random word for each unit of each small count, drawn in bulk."""
    needed = int((counts * (counts <= MAX_UNIFORMS)).sum())
    return rng.bit_generator.random_raw((needed + UNIFORMS_AT_ONCE) // 2 + 1).view(np.uint32)


@helper
def _count_below(uniforms: np.ndarray, first: int, count: int, share: float) -> int:
    """How many of `count` uniform 32-bit words fall below this share of their range."""
    limit, hits = np.uint32(min(share * 2.0**32, 2.0**32 - 1)), 0
    # Whole vectors, some of whose lanes are ignored, are quicker than a loop whose end cannot be predicted.
    for i in range(np.uint64((count // UNIFORMS_AT_ONCE + 1) * UNIFORMS_AT_ONCE)):
        hits += (uniforms[np.uint64(first) + i] < limit) & (i < np.uint64(count))
    return hits


@helper
def _list_active(strengths: np.ndarray, active: np.ndarray) -> int:
    count = 0
    for k in range(len(strengths)):
        active[count] = k
        count += strengths[k] > 0
    return count


@helper
def _draw_parts(
    child: Child,
    size: int,
    strengths: np.ndarray,
    active: np.ndarray,
    uniforms: np.ndarray,
    parts: np.ndarray,
    rng: Generator,
) -> int:
    """R[·] ~ Multinomial(x, f slope / λ) into `parts` (active column, cell). Returns how many `uniforms` it spent."""
    spent = 0
    for j in range(size):
        count, rate, given, passed = int(child.counts[j]), child.rates[j], 0, 0.0
        for a in range(len(active) - 1, 0, -1):
            term = strengths[active[a]] * child.slopes[active[a], j]
            if count <= MAX_UNIFORMS:
                taken = _count_below(uniforms, spent, count, (passed + term) / rate) - given
            else:  # a time that is bounded however large the count
                taken = rng.binomial(count - given, term / max(rate - passed, term))
            parts[a, j], given, passed = taken, given + taken, passed + term
        parts[0, j] = count - given
        spent += count if count <= MAX_UNIFORMS else 0
    return spent


@helper
def _expect_parts(
    child: Child, size: int, strengths: np.ndarray, active: np.ndarray, weights: np.ndarray, parts: np.ndarray
) -> None:
    """E R[k] = x f[k] slope[k] / λ, times each cell's weight, into `parts` (active column, cell)."""
    for a in range(len(active)):
        k, strength = active[a], strengths[active[a]]
        for j in range(size):
            parts[a, j] = child.counts[j] * weights[j] * strength * child.slopes[k, j] / child.rates[j]


@helper
def _draw_given_parts(
    child: Child, size: int, k: int, prior_shape: float, parts: np.ndarray, noise: np.ndarray, rng: Generator
) -> float:
    """f[k] ~ Gamma(a + Σ_v R[v], a + Σ_v g[v] slope[v]): the paper's α₁' and β₁'."""
    shape = rate = prior_shape
    for j in range(size):
        shape += parts[j]
        rate += noise[j] * child.slopes[k, j]
    return draw_strength(shape, rate, rng)


@kernel
def allocate_counts(
    cells: Cells, held_fold: int, model: Model, strengths: np.ndarray, uniforms: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the noise g and the parts R, and then `strengths` (child, column) in place.

    Returns Σ_n R and Σ_n g f z, by (task, column). `uniforms` come from `draw_uniforms`. With none, which is for the
    search alone, expected parts under Fisher-scoring weights stand in: cheaper, and quicker to converge.
    """
    columns, exact, spent = strengths.shape[1], len(uniforms) > 0, 0
    allocated, exposure = np.zeros(model.loadings.shape), np.zeros(model.loadings.shape)
    child, active = new_child(cells.offsets, columns), np.zeros(columns + 1, np.uint32)
    noise, spare, parts = np.ones(len(child.rates)), np.ones((2, len(child.rates))), np.zeros(child.slopes.shape)
    for n in range(len(strengths)):
        mine = strengths[n]
        size, used = load_child(child, cells, n, held_fold, model, mine), _list_active(mine, active)
        if exact:
            draw_noise(child, size, model.poisson, noise, spare, rng)
            spent += _draw_parts(child, size, mine, active[:used], uniforms[spent:], parts, rng)
        else:
            scoring_weights(child, size, model.poisson, noise)
            _expect_parts(child, size, mine, active[:used], noise, parts)
        for a in range(used):
            k = active[a]
            mine[k] = _draw_given_parts(child, size, k, model.strength_shapes[k], parts[a], noise, rng)
            add_exposure(exposure, child, size, k, mine[k], noise)
            for j in range(size):
                allocated[np.uint32(child.tasks[j]), k] += parts[a, j]
    return allocated, exposure
