"""The split of each count among a child's columns, which makes f and w conjugate. Compiled.

The parts are the paper's auxiliary variables R and T, drawn here as one multinomial.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import allocator, helper, routine
from bnp_dask.patterns.mcmc.child_moves import draw_strength, pace_of
from bnp_dask.patterns.model.cells import Child
from bnp_dask.patterns.model.noise import draw_noise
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
    limit, hits = np.uint32(min(share * 2.0**32, 2.0**32 - 1)), np.uint32(0)
    # Whole vectors, some of whose lanes are ignored, are quicker than a loop whose end cannot be predicted.
    for i in range(np.uint64((count // UNIFORMS_AT_ONCE + 1) * UNIFORMS_AT_ONCE)):
        hits = np.uint32(hits + ((uniforms[np.uint64(first) + i] < limit) & (np.uint32(i) < np.uint32(count))))
    return int(np.int64(hits))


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
def _draw_given_parts(
    child: Child,
    size: int,
    k: int,
    prior_shape: float,
    pace: float,
    parts: np.ndarray,
    noise: np.ndarray,
    rng: Generator,
) -> float:
    """h f[k] ~ Gamma(a + Σ_v R[v], a / h + Σ_v g[v] m[v] slope[v]): the paper's α₁' and β₁'."""
    shape, rate = prior_shape, prior_shape / pace
    for j in range(size):
        shape += parts[j]
        rate += noise[j] * child.slopes[k, j]
    return draw_strength(shape, rate, rng)


class Allocation(NamedTuple):
    """The sums over a shard's children, and room for one child's split."""

    allocated: np.ndarray
    """(task, column): Σ_n R."""
    exposure: np.ndarray
    """(site, task, column): Σ_n g m h f z."""
    totals: np.ndarray
    """(site, task): Σ_n x."""
    noises: np.ndarray
    """([cells, struggles, Σ_n log g - g], task)"""
    active: np.ndarray
    noise: np.ndarray
    spare: np.ndarray
    parts: np.ndarray


@allocator
def new_allocation(child: Child, n_sites: int, n_tasks: int) -> Allocation:
    columns, width = len(child.slopes) - 1, len(child.rates)
    sums = np.zeros((n_tasks, columns)), np.zeros((n_sites, n_tasks, columns)), np.zeros((n_sites, n_tasks))
    active, parts = np.zeros(columns + 1, np.uint32), np.zeros((columns, width))
    return Allocation(
        sums[0], sums[1], sums[2], np.zeros((3, n_tasks)), active, np.ones(width), np.ones((2, width)), parts
    )


@routine
def allocate_counts(
    child: Child,
    size: int,
    strengths: np.ndarray,
    model: Model,
    sums: Allocation,
    site: int,
    uniforms: np.ndarray,
    rng: Generator,
) -> int:
    """Draw one child's noise g and parts R, and then their `strengths`. Returns how many `uniforms` it spent."""
    active, noise, parts = sums.active[: _list_active(strengths, sums.active)], sums.noise, sums.parts
    draw_noise(child, size, model.poisson, noise, sums.spare, rng)
    pace, spent = pace_of(strengths, model), _draw_parts(child, size, strengths, active, uniforms, parts, rng)
    for j in range(size):
        sums.totals[site, np.uint32(child.tasks[j])] += child.counts[j]
        sums.noises[0, np.uint32(child.tasks[j])] += 1
        sums.noises[2, np.uint32(child.tasks[j])] += sums.spare[0, j]
    for a in range(len(active)):
        k = active[a]
        if k or not model.paced:
            strengths[k] = _draw_given_parts(child, size, k, model.strength_shapes[k], pace, parts[a], noise, rng)
        add_exposure(sums.exposure[site], child, size, k, strengths[k], noise)
        for j in range(size):
            sums.allocated[np.uint32(child.tasks[j]), k] += parts[a, j]
    return spent
