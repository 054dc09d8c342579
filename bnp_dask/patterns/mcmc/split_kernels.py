"""The split of each count among a child's patterns, which makes the other updates conjugate. Compiled."""

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.patterns.model.kernels import Cells, Model, draw_strength, fill_gammas, list_active, load_cells, new_child

MAX_DARTS, DARTS_AT_ONCE = 128, 32


@helper
def _throw(darts: np.ndarray, first: int, count: int, share: float) -> int:
    """How many of `count` uniform 32-bit darts fall below this share of their range."""
    limit, hits = np.uint32(min(share * 2.0**32, 2.0**32 - 1)), 0
    # Whole vectors, some of whose lanes are ignored, are quicker than a loop whose end cannot be predicted.
    for i in range(np.uint64((count // DARTS_AT_ONCE + 1) * DARTS_AT_ONCE)):
        hits += (darts[np.uint64(first) + i] < limit) & (i < np.uint64(count))
    return hits


@kernel
def allocate_counts(
    cells: Cells, held_fold: int, model: Model, strengths: np.ndarray, darts: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the noise g and split each count among the child's patterns, then redraw the strengths.

    Returns the split counts and the exposures, by task and column. `darts` come from
    `draw_darts`. With none, which is for the search alone, expected splits under Fisher-scoring weights
    stand in: cheaper, and quicker to converge.
    """
    columns, exact, thrown = strengths.shape[1], len(darts) > 0, 0
    allocated, exposure = np.zeros(model.loadings.shape), np.zeros(model.loadings.shape)
    child, active = new_child(cells, columns), np.zeros(columns + 1, np.uint32)
    noise, spare, shapes = np.ones(len(child.rates)), np.ones(len(child.rates)), np.ones(len(child.rates))
    shares = np.zeros(child.loadings.shape)
    for n in range(len(strengths)):
        size, used = load_cells(child, cells, n, held_fold, model), list_active(strengths, n, active)
        for j in range(size):
            rate = 0.0
            for a in range(used):
                child.loadings[a, j] = model.loadings[np.uint32(child.tasks[j]), active[a]]
                rate += strengths[n, active[a]] * child.loadings[a, j]
            child.rates[j], shapes[j] = rate, child.dispersion[j] + child.counts[j]
        if not model.poisson:
            if exact:
                fill_gammas(shapes, size, noise, spare, rng)
            for j in range(size):
                noise[j] = (noise[j] if exact else child.dispersion[j]) / (child.dispersion[j] + child.rates[j])
        for j in range(size if exact else 0):
            count, rate, given, passed = int(child.counts[j]), child.rates[j], 0, 0.0
            for a in range(used - 1, 0, -1):
                part = strengths[n, active[a]] * child.loadings[a, j]
                if count <= MAX_DARTS:
                    taken = _throw(darts, thrown, count, (passed + part) / rate) - given
                else:  # a time that is bounded however large the count
                    taken = rng.binomial(count - given, part / max(rate - passed, part))
                shares[a, j], given, passed = taken, given + taken, passed + part
            shares[0, j] = count - given
            thrown += count if count <= MAX_DARTS else 0
        for a in range(used):
            k, old = active[a], strengths[n, active[a]]
            for j in range(0 if exact else size):
                shares[a, j] = child.counts[j] * noise[j] * old * child.loadings[a, j] / child.rates[j]
            got = exposed = model.strength_shapes[k]
            for j in range(size):
                got += shares[a, j]
                exposed += noise[j] * child.loadings[a, j]
            new = strengths[n, k] = draw_strength(got, exposed, rng)
            for j in range(size):
                allocated[np.uint32(child.tasks[j]), k] += shares[a, j]
                exposure[np.uint32(child.tasks[j]), k] += noise[j] * new
    return allocated, exposure


def draw_darts(counts: np.ndarray, rng: Generator) -> np.ndarray:
    """A random word for each unit of each small count, drawn in bulk."""
    needed = int((counts * (counts <= MAX_DARTS)).sum())
    return rng.bit_generator.random_raw((needed + DARTS_AT_ONCE) // 2 + 1).view(np.uint32)


@kernel
def column_sums(strengths: np.ndarray) -> np.ndarray:
    """By column: the users, and the sums of their strengths and of the logarithms."""
    sums = np.zeros((3, strengths.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            present = strengths[n, k] > 0
            sums[0, k] += present
            sums[1, k] += strengths[n, k]
            sums[2, k] += log(strengths[n, k] if present else 1.0)
    return sums
