"""A cell's rate.

    λ[v, n] = h[n] (b[v] + Σ_k w[v, k] f[k, n] z[k, n])

The sum is the paper's η. Column 0 of `loadings` (task, column) is the background b, and column 0 of `strengths`
(child, column) is the pace h. The other strengths are kept multiplied by it, and are 0 where the child lacks the
pattern, so one array holds h f z. The site's scale goes with the noise, in `Child.factors`.

The sampler relies only on λ being linear in each strength and in each loading.
"""

import numpy as np

from bnp_dask.numerics.jit import helper, kernel, routine
from bnp_dask.numerics.lanes import LANES, padded
from bnp_dask.patterns.model.cells import Child, new_child

TINY = 1e-30
"""The least rate, strength or loading, so that each has a logarithm."""


@helper
def slope(loadings: np.ndarray, task: int, k: int) -> float:
    """∂λ / ∂f[k] = w[v, k]"""
    return loadings[np.uint32(task), k]


@helper
def add_exposure(exposure: np.ndarray, child: Child, size: int, k: int, strength: float, noise: np.ndarray) -> None:
    """Add g ∂λ / ∂w[v, k] = g f[k] for each of the child's cells to `exposure` (task, column)."""
    for j in range(size):
        exposure[np.uint32(child.tasks[j]), k] += noise[j] * strength


def mean_rates(loadings: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """E λ[v] = Σ_k w[v, k] π[k], by task, at a pace of 1, since strengths have mean 1."""
    return loadings @ prevalence


@routine
def set_rates(child: Child, size: int, loadings: np.ndarray, strengths: np.ndarray) -> None:
    """λ = Σ_k f[k] slope[k] on the first `size` of `child.tasks`, from one child's `strengths` (column)."""
    for j in range(padded(size)):
        child.rates[j] = 0.0
    for k in range(len(strengths)):
        if strengths[k] > 0:
            set_slopes(child, size, k, loadings)
            shift_rates(child, size, k, strengths[k])


@helper
def set_slopes(child: Child, size: int, k: int, loadings: np.ndarray) -> None:
    for j in range(size):
        child.slopes[k, j] = slope(loadings, child.tasks[j], k)
    for j in range(size, padded(size)):
        child.slopes[k, j] = 0.0


@helper
def shifted_rate(child: Child, j: int, k: int, change: float) -> float:
    """Cell j's rate, were strength k to change by this much."""
    return max(child.rates[j] + change * child.slopes[k, j], TINY)


@helper
def shift_rates(child: Child, size: int, k: int, change: float) -> None:
    for start in range(0, size, LANES):
        for lane in range(LANES):
            j = np.uint64(start + lane)
            child.rates[j] = shifted_rate(child, j, k, change)


@helper
def rate_on(loadings: np.ndarray, task: int, strengths: np.ndarray) -> float:
    """One cell's λ."""
    rate = 0.0
    for k in range(len(strengths)):
        rate += strengths[k] * slope(loadings, task, k)
    return max(rate, TINY)


@kernel
def cell_rates(offsets: np.ndarray, tasks: np.ndarray, loadings: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """λ by cell."""
    rates, child = np.empty(len(tasks)), new_child(offsets, strengths.shape[1])
    for n in range(len(strengths)):
        first, size = offsets[n], offsets[n + 1] - offsets[n]
        for j in range(size):
            child.tasks[j] = tasks[first + j]
        set_rates(child, size, loadings, strengths[n])
        for j in range(size):
            rates[first + j] = child.rates[j]
    return rates
