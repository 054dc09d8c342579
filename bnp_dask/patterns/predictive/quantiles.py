"""Quantiles of a count's posterior predictive distribution, a mixture over draws. Compiled."""

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.reseeding import reseed
from bnp_dask.patterns.model.noise import draw_count, recurrence

SUMMED_TERMS = (2000, 3_000_000)
"""The most terms of an exact sum: for each draw, or else for all together."""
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

    Counts into the thousands are summed exactly, term by term. Larger ones are simulated, in a time that does not grow.
    """
    n_draws = rates.shape[1]
    most = max(SUMMED_TERMS[0], SUMMED_TERMS[1] // n_draws)
    out, simulated = np.zeros((len(rates), len(levels))), np.zeros(SIMULATIONS)
    terms, bases, slopes = np.zeros(n_draws), np.zeros(n_draws), np.zeros(n_draws)
    for row in range(len(rates)):
        reached, mass, mean, least = 0, 0.0, 0.0, 1.0
        for d in range(n_draws):
            of_zero, bases[d], slopes[d] = recurrence(rates[row, d], dispersion[row, d], poisson)
            terms[d] = of_zero / n_draws
            mean, least = mean + rates[row, d] / n_draws, min(least, terms[d])
        for count in range(most if 3 * mean < most and least > 1e-190 else 0):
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
                d = i * n_draws // SIMULATIONS
                simulated[i] = draw_count(rates[row, d], dispersion[row, d], poisson, rng)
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
