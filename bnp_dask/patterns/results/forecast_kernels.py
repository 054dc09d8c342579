"""From a fit's draws to a child's strengths, and on to the quantiles of their counts. Compiled."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.patterns.model.count_kernels import complete_counts
from bnp_dask.patterns.model.kernels import (
    TINY,
    Cells,
    Child,
    Model,
    Offers,
    load_child,
    new_child,
    new_offers,
    rescale,
    switch,
)

SUMMED_TERMS = (2000, 3_000_000)
"""The most terms of an exact sum: for each draw, or else for all together."""
SIMULATIONS = 4000


class Draws(NamedTuple):
    """A `Model` for each posterior draw, padded to one width, and how to walk from one to the next."""

    loadings: np.ndarray
    """Padded further, to whole vectors."""
    dispersion: np.ndarray
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    poisson: bool
    rules: np.ndarray
    repeats: int
    """Samples under each draw."""
    draw: np.ndarray
    """The draw that each sample is taken under. This and the rest are by sample."""
    sources: np.ndarray
    """The column that each column had in the sample before, or -1."""
    sweeps: np.ndarray


@helper
def reseed(seed: int, words: np.ndarray, rng: Generator) -> None:
    """`words` is `rng`'s own state."""
    for i in range(4):
        words[i] = seed + np.uint64(i)
    for _ in range(12):
        rng.random()


@helper
def _walk_child(
    child: Child,
    offers: Offers,
    cells: Cells,
    filled: Cells,
    n: int,
    draws: Draws,
    first: int,
    users: np.ndarray,
    out: np.ndarray,
    rng: Generator,
) -> None:
    """Child n's samples under one draw, from sample `first` on. `filled` gets counts for their tasks in progress."""
    d, censored, size = draws.draw[first], False, -1
    model = Model(
        draws.loadings[d],
        draws.dispersion[d],
        draws.log_odds[d],
        draws.strength_shapes[d],
        draws.information[d],
        draws.poisson,
    )
    for cell in range(cells.offsets[n], cells.offsets[n + 1]):
        censored |= cells.censored[cell]
    for s in range(first, first + draws.repeats):
        mine = out[n, s]
        mine[0] = 1.0
        for k in range(len(mine)):
            if draws.sources[s, k] >= 0:
                mine[k] = out[n, s - 1, draws.sources[s, k]]
        for _ in range(draws.sweeps[s]):
            if censored:
                complete_counts(cells, n, n + 1, model, out[n, s : s + 1], filled.counts, rng)
            if censored or size < 0:
                size = load_child(child, filled, n, np.int64(-1), model, mine)
            fit = switch(child, size, mine, model, offers, model.loadings, draws.rules[d], users, len(out), rng)
            rescale(child, size, mine, model, offers, fit, rng)


@kernel
def infer_strengths(cells: Cells, draws: Draws, seeds: np.ndarray, words: np.ndarray, rng: Generator) -> np.ndarray:
    """Each child's strengths by (child, sample, column).

    A stream for each child keeps an answer from depending on who else is asked. All children take a draw before
    the next, so that it stays in the processor's cache.
    """
    samples, columns = draws.sources.shape
    out, streams = np.zeros((len(seeds), samples, columns)), np.zeros((len(seeds), len(words)), np.uint64)
    child, offers = new_child(cells, columns), new_offers(columns)
    users = np.zeros(columns, np.int64)
    filled = Cells(cells.offsets, cells.tasks, cells.counts.copy(), cells.censored, cells.folds)
    for first in range(0, samples, draws.repeats):
        for n in range(len(seeds)):
            for i in range(len(words)):
                words[i] = streams[n, i]
            if first == 0:
                reseed(seeds[n], words, rng)
            _walk_child(child, offers, cells, filled, n, draws, first, users, out, rng)
            for i in range(len(words)):
                streams[n, i] = words[i]
    return out


@kernel
def sample_rates(draws: Draws, strengths: np.ndarray, children: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """(row, sample): the rate of each row's child on its task."""
    rates = np.zeros((len(tasks), len(draws.draw)))
    for row in range(len(tasks)):
        for s, d in enumerate(draws.draw):
            rate = TINY
            for k in range(strengths.shape[2]):
                rate += strengths[children[row], s, k] * draws.loadings[d, tasks[row], k]
            rates[row, s] = rate
    return rates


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
            rate, r = rates[row, d], dispersion[row, d]
            slopes[d] = 0.0 if poisson else rate / (rate + r)
            bases[d] = rate if poisson else slopes[d] * r
            terms[d] = math.exp(-rate if poisson else r * math.log(1 - slopes[d])) / n_draws
            mean, least = mean + rate / n_draws, min(least, terms[d])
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
