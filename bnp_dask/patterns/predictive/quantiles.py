"""The mean and quantiles of a count's posterior predictive distribution, a mixture over samples. Compiled."""

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import exp
from bnp_dask.numerics.jit import kernel, routine
from bnp_dask.numerics.reseeding import reseed
from bnp_dask.patterns.model.ladder import CLIMB, RUNGS, STEP, draw_at_least, mean_rung, rung_chance
from bnp_dask.patterns.model.noise import recurrence

SUMMED_TERMS = (2000, 3_000_000)
"""The most terms of an exact sum: for each sample, or else for all together."""
SIMULATIONS = 4000
LEAST_TAIL, LEAST_LOG_TERM = 1e-9, -190.0
"""Below these, a sum loses its digits."""
GOLDEN = (5**0.5 - 1) / 2
"""Its multiples' fractional parts spread evenly, however many are taken."""
TERM, BASE, SLOPE, BELOW, PARTIAL, TAIL = range(6)


@routine
def _sum_up_to(least: int, sums: np.ndarray) -> None:
    """Step each sample's `TERM` p(0) on to p(least). `BELOW` gains Σ p(x) on the way, and `PARTIAL` Σ x p(x)."""
    for count in range(least):
        for s in range(sums.shape[1]):
            sums[BELOW, s] += sums[TERM, s]
            sums[PARTIAL, s] += count * sums[TERM, s]
            sums[TERM, s] *= (sums[BASE, s] + sums[SLOPE, s] * count) / (count + 1)


@routine
def _begin(sums: np.ndarray, s: int, mean: float, r: float, poisson: bool) -> bool:
    """Returns whether p(0) is large enough to start from."""
    of_zero, sums[BASE, s], sums[SLOPE, s] = recurrence(mean, r, poisson)
    sums[TERM, s], sums[BELOW, s], sums[PARTIAL, s] = exp(of_zero), 0.0, 0.0
    return of_zero > LEAST_LOG_TERM


@routine
def _weigh_tails(
    least: int, means: np.ndarray, r: np.ndarray, odds: np.ndarray, poisson: bool, sums: np.ndarray, tails: np.ndarray
) -> int:
    """P(rung, x ≥ least) into `tails` (rung, sample), as far up as it differs from the rung's own chance.

    Row `TAIL` of `sums` gets their total, and the last row of `tails` Σ x p(x) below `least`. Returns the rungs, or -1.
    """
    highest, rungs = 0.0, 0
    for s in range(len(means)):
        highest, sums[TAIL, s], tails[RUNGS, s] = max(highest, least / means[s]), 1.0, 0.0
    while least and rungs < (1 if poisson else RUNGS) and (rungs < 3 or STEP**rungs < 30 * highest):
        for s in range(len(means)):
            mean = means[s] / mean_rung(odds[s]) * STEP**rungs
            if not _begin(sums, s, mean, r[s], poisson) and mean < 2 * least:
                return -1
        _sum_up_to(least, sums)
        for s in range(len(means)):
            chance = rung_chance(rungs, odds[s])
            tails[rungs, s] = chance * max(1 - sums[BELOW, s], 0.0)
            sums[TAIL, s] -= chance * sums[BELOW, s]
            tails[RUNGS, s] += chance * sums[PARTIAL, s]
        rungs += 1
    return rungs


@routine
def _spread_over_rungs(
    least: int, means: np.ndarray, r: np.ndarray, odds: np.ndarray, poisson: bool, sums: np.ndarray, tails: np.ndarray
) -> float:
    """Give each sample one rung, evenly by their chances, and start its sum at `least`. Returns the mean, or -1."""
    rungs, mean = _weigh_tails(least, means, r, odds, poisson, sums, tails), 0.0
    for s in range(len(means)):
        if rungs < 0 or sums[TAIL, s] < LEAST_TAIL:
            return -1.0
        mean += (means[s] - tails[RUNGS, s]) / sums[TAIL, s] / len(means)
        left, rung = (s + 0.5) * GOLDEN % 1 * sums[TAIL, s], -1
        while rung < 0 or (left > 0 and not poisson and rung < RUNGS):
            rung += 1
            left -= tails[rung, s] if rung < rungs else rung_chance(rung, odds[s])
        if not _begin(sums, s, means[s] / mean_rung(odds[s]) * STEP**rung, r[s], poisson):
            return -1.0
    _sum_up_to(least, sums)
    for s in range(len(means)):
        sums[TERM, s] /= max(1 - sums[BELOW, s], LEAST_TAIL * CLIMB) * len(means)
    return mean


@kernel
def count_quantiles(
    means: np.ndarray,
    dispersion: np.ndarray,
    struggle: np.ndarray,
    poisson: bool,
    least: np.ndarray,
    levels: np.ndarray,
    seeds: np.ndarray,
    words: np.ndarray,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """By row the mean, and by (row, level) the quantiles, of a count that is at least `least`. Levels rise.

    The first three are by (row, sample). Counts into the thousands are summed term by term. Larger ones are simulated,
    in a time that does not grow.
    """
    n_samples = means.shape[1]
    most = max(SUMMED_TERMS[0], SUMMED_TERMS[1] // n_samples)
    expected, out, simulated = np.zeros(len(means)), np.zeros((len(means), len(levels))), np.zeros(SIMULATIONS)
    sums, tails = np.zeros((TAIL + 1, n_samples)), np.zeros((RUNGS + 1, n_samples))
    for row in range(len(means)):
        reached, mass, mean, r, odds = 0, 0.0, 0.0, dispersion[row], struggle[row]
        for s in range(n_samples):
            mean += means[row, s] / n_samples
        summed = 3 * (mean + least[row]) < most
        expected[row] = _spread_over_rungs(least[row], means[row], r, odds, poisson, sums, tails) if summed else -1.0
        for count in range(least[row], most if expected[row] >= 0 else 0):
            step = 1 / (count + 1)
            for s in range(n_samples):
                mass += sums[TERM, s]
                # The floor keeps spent terms out of the subnormal range, where arithmetic is slow.
                sums[TERM, s] = max(sums[TERM, s] * (sums[BASE, s] + sums[SLOPE, s] * count) * step, 1e-200)
            while reached < len(levels) and mass >= levels[reached]:
                out[row, reached] = count
                reached += 1
            if reached == len(levels):
                break
        if reached < len(levels):
            reseed(seeds[row], words, rng)
            total = 0.0
            for i in range(SIMULATIONS):
                s = i * n_samples // SIMULATIONS
                simulated[i] = draw_at_least(least[row], means[row, s], r[s], odds[s], poisson, rng)
                total += simulated[i]
            for level in range(reached, len(levels)):
                out[row, level] = _select(simulated, int(levels[level] * SIMULATIONS))
            if expected[row] < 0:
                expected[row] = total / SIMULATIONS if least[row] else mean
    return expected, out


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
