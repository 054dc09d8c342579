"""Quantiles of a predictive distribution, which is a mixture of negative binomials over the draws."""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.patterns.kernels import kernel, reseed

MOST_TERMS = 2000
MOST_RATE = 300.0
SIMULATIONS = 4000


@kernel
def count_quantiles(
    rates: np.ndarray,
    dispersion: np.ndarray,
    poisson: bool,
    levels: np.ndarray,
    seeds: np.ndarray,
    words: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """(row, level), from rates and dispersions by (row, draw). Levels rise.

    Small counts are summed exactly, term by term. Large ones are simulated, in a time that does not grow.
    """
    n_draws = rates.shape[1]
    out, simulated = np.zeros((len(rates), len(levels))), np.zeros(SIMULATIONS)
    terms, bases, slopes = np.zeros(n_draws), np.zeros(n_draws), np.zeros(n_draws)
    for row in range(len(rates)):
        reached, mass, largest = 0, 0.0, 0.0
        for d in range(n_draws):
            rate, r = rates[row, d], dispersion[row, d]
            slopes[d] = 0.0 if poisson else rate / (rate + r)
            bases[d] = rate if poisson else slopes[d] * r
            terms[d] = math.exp(-rate if poisson else r * math.log(1 - slopes[d])) / n_draws
            largest = max(largest, rate)
        for count in range(MOST_TERMS if largest < MOST_RATE else 0):
            step = 1 / (count + 1)
            for d in range(n_draws):
                mass += terms[d]
                # The floor keeps spent terms out of the subnormal range, where arithmetic is slow.
                terms[d] = max(terms[d] * (bases[d] + slopes[d] * count) * step, 1e-200)
            while reached < len(levels) and mass >= levels[reached]:
                out[row, reached] = count
                reached += 1
            if reached == len(levels):
                break
        if reached < len(levels):
            reseed(seeds[row], words, rng)
            for i in range(SIMULATIONS):
                rate, r = rates[row, i * n_draws // SIMULATIONS], dispersion[row, i * n_draws // SIMULATIONS]
                simulated[i] = rng.poisson(rate if poisson else rate * rng.standard_gamma(r) / r)
            for level in range(reached, len(levels)):
                out[row, level] = _select(simulated, int(levels[level] * SIMULATIONS))
    return out


@kernel
def _select(counts: np.ndarray, rank: int) -> float:
    """The count of this rank, by bisection on its value. Numba's sort takes seconds to compile."""
    low, high = -1.0, 2.0**53
    while high - low > 1:
        middle, below = np.floor(min((low + high) / 2, 4 * low + 1024)), 0
        for count in counts:
            below += count <= middle
        low, high = (low, middle) if below > rank else (middle, high)
    return high
