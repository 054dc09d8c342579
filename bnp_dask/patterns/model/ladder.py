"""The noise's heavy tail. A struggle multiplies a count's mean by 3, or by 9, 27 and so on, each a ninth as often.

So the chance of a count c times its rate falls as 1 / c², and no count is too large to be noise. Each task has its
own odds of a struggle. The rungs are divided by their mean, which leaves the rate as the count's mean.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import betainc, gammainc

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import allocator, helper, kernel, routine
from bnp_dask.numerics.lanes import LANES, padded
from bnp_dask.patterns.model.cells import NEVER, SCRATCH_ROWS, Child, new_child
from bnp_dask.patterns.model.noise import draw_count, log_constant, log_kernel
from bnp_dask.patterns.model.rate import TINY

STEP, CLIMB = 3.0, 1 / 9
"""One rung over the one below, and the chance that a struggle reaches the next."""
RUNGS = SCRATCH_ROWS - 3
TOP, TOTAL, DRAWN = range(RUNGS, SCRATCH_ROWS)
NEGLIGIBLE = 14.0
"""The sum over rungs ends where its terms are falling, and this far below the largest in logarithm."""
PLAIN_TRIES = 3


@helper
def mean_rung(odds: float) -> float:
    return (1 + odds * STEP * (1 - CLIMB) / (1 - STEP * CLIMB)) / (1 + odds)


@helper
def rung_chance(rung: int, odds: float) -> float:
    return (1.0 if rung == 0 else odds * (1 - CLIMB) * CLIMB ** (rung - 1)) / (1 + odds)


@routine
def _weigh_rungs(child: Child, start: int) -> int:
    """For `LANES` cells, each rung's posterior weight over the largest, into `child.weights`. Returns the rungs used.

    Row `TOP` gets the largest one's logarithm, less x log(m λ) and the terms without λ. Row `TOTAL` gets their sum.
    """
    weights, rungs, step, prior, rising = child.weights, 1, 1.0, math.log(1 - CLIMB), 1
    for lane in range(LANES):
        j = np.uint64(start + lane)
        r = child.dispersion[j]
        weights[0, lane] = weights[TOP, lane] = -(child.counts[j] + r) * log(child.factors[j] * child.rates[j] + r)
        weights[TOTAL, lane] = 0.0
    while rising and rungs < RUNGS:
        step, rising, rung = step * STEP, 0, np.uint64(rungs)
        for lane in range(LANES):
            j = np.uint64(start + lane)
            count, r, mean = child.counts[j], child.dispersion[j], step * child.factors[j] * child.rates[j]
            term = child.log_struggle[j] + prior + count * rungs * math.log(STEP) - (count + r) * log(mean + r)
            weights[rung, lane], weights[TOP, lane] = term, max(term, weights[TOP, lane])
            rising += (mean < count) | (term + math.log(CLIMB) > weights[TOP, lane] - NEGLIGIBLE)
        rungs, prior = rungs + 1, prior + math.log(CLIMB)
    for row in range(np.uint64(rungs)):
        for lane in range(LANES):
            weights[row, lane] = exp(weights[row, lane] - weights[TOP, lane])
            weights[TOTAL, lane] += weights[row, lane]
    return rungs


@helper
def climb(child: Child, rungs: np.ndarray) -> None:
    """Multiply each cell's factor by its rung."""
    for j in range(len(rungs)):
        for _ in range(rungs[j]):
            child.factors[j] *= STEP


@routine
def _settle_doubts(child: Child, count: int, rungs: np.ndarray) -> None:
    """Rungs for so many cells in the spare lanes, by their `DRAWN` uniforms. Their `tasks` say which they are."""
    spare = len(child.rates) - LANES
    for j in range(spare + count, spare + LANES):
        child.counts[j], child.log_struggle[j] = 0.0, NEVER
    used = _weigh_rungs(child, spare)
    for lane in range(count):
        left, rung = child.weights[DRAWN, lane] * child.weights[TOTAL, lane] - child.weights[0, lane], 0
        while left > 0 and rung + 1 < used:
            rung += 1
            left -= child.weights[rung, lane]
        rungs[child.tasks[spare + lane]] = rung


@routine
def draw_rungs(child: Child, rungs: np.ndarray, rng: Generator) -> None:
    """Draw each of the child's cells' `rungs` given its count, and climb them.

    No mean makes a count likelier by more than exp(z² / 2), where z is its excess in standard deviations. That bounds
    the odds of a struggle, and settles nearly every cell without a sum over the ladder.
    """
    bounds, spare, doubts = child.slopes[len(child.slopes) - 1], len(child.rates) - LANES, 0
    for j in range(padded(len(rungs))):
        mean, r = child.factors[j] * child.rates[j], child.dispersion[j] + TINY
        bounds[j] = exp(child.log_struggle[j] + max(child.counts[j] - mean, 0.0) ** 2 * r / (2 * mean * (r + mean)))
    for j in range(len(rungs)):
        rungs[j], drawn = 0, rng.random()
        if drawn * (1 + bounds[j]) > 1:
            at, child.weights[DRAWN, doubts] = spare + doubts, drawn
            child.counts[at], child.dispersion[at], child.tasks[at] = child.counts[j], child.dispersion[j], j
            child.log_struggle[at], child.rates[at] = child.log_struggle[j], child.factors[j] * child.rates[j]
            doubts += 1
        if doubts == LANES or (doubts and j + 1 == len(rungs)):
            _settle_doubts(child, doubts, rungs)
            doubts = 0
    climb(child, rungs)


@kernel
def log_densities(
    counts: np.ndarray, means: np.ndarray, dispersion: np.ndarray, struggle: np.ndarray, poisson: bool
) -> np.ndarray:
    """log p(x | its mean), complete, with the rung summed out. All arrays are by cell; `struggle` holds odds."""
    out, child = np.empty(len(counts)), new_child(np.zeros(1, np.int64), 0)
    for i in range(len(counts)):
        out[i] = log_constant(float(counts[i]), dispersion[i], poisson)
    for i in range(len(counts) if poisson else 0):
        out[i] += log_kernel(counts[i], max(means[i], TINY), 0.0, True)
    for start in range(0, 0 if poisson else len(counts), LANES):
        used = min(LANES, len(counts) - start)
        for lane in range(LANES):
            cell = np.uint64(start + min(lane, used - 1))
            child.counts[lane], child.dispersion[lane] = counts[cell], dispersion[cell]
            child.rates[lane], child.log_struggle[lane] = max(means[cell], TINY), struggle[cell]
        for lane in range(LANES):
            odds = child.log_struggle[lane]
            child.factors[lane], child.log_struggle[lane] = 1 / mean_rung(odds), log(odds)
            child.slopes[0, lane] = 1 + odds
        _weigh_rungs(child, 0)
        for lane in range(LANES):
            lowest = child.counts[lane] * log(child.factors[lane] * child.rates[lane])
            child.weights[TOP, lane] += lowest + log(child.weights[TOTAL, lane] / child.slopes[0, lane])
        for lane in range(used):
            out[start + lane] += child.weights[TOP, lane]
    return out


def at_least(
    least: np.ndarray, means: np.ndarray, dispersion: np.ndarray, struggle: np.ndarray, poisson: bool
) -> np.ndarray:
    """P(x ≥ least)"""
    if poisson:
        return np.where(least > 0, gammainc(least, means), 1)
    lowest, tail = means / mean_rung.py_func(struggle), np.zeros(means.shape)
    for rung in range(RUNGS):
        mean = lowest * STEP**rung
        chance = rung_chance.py_func(rung, struggle)
        tail += chance * betainc(least, dispersion, mean / (mean + dispersion))
        if rung and (chance * CLIMB <= tail * math.exp(-NEGLIGIBLE)).all():
            break
    return np.where(least > 0, tail, 1)


@routine
def _log_envelope(least: float, mean: float, r: float, poisson: bool) -> tuple[float, float]:
    """The log mass of a geometric bound on p(x) from `least` up, and its ratio. (0, 0) if p itself has less mass."""
    ratio = mean / (least + 1) if poisson else mean / (mean + r) * max(1.0, (least + r) / (least + 1))
    if ratio >= 1 or least <= mean:
        return 0.0, 0.0
    mass = log_kernel(least, mean, r, poisson) + log_constant(least, r, poisson) - math.log1p(-ratio)
    return (mass, ratio) if mass < 0 else (0.0, 0.0)


@routine
def _pick_rung(least: float, lowest: float, r: float, odds: float, rng: Generator) -> int:
    """In proportion to its chance times its envelope's mass, which is 1 from the rung that passes `least` upwards."""
    picked, best, rung = 0, NEVER, 0
    while rung == 0 or lowest * STEP**rung < least:
        key = log(rung_chance(rung, odds)) + _log_envelope(least, lowest * STEP**rung, r, False)[0]
        key -= log(rng.standard_exponential())
        picked, best = (rung, key) if key > best else (picked, best)
        rung += 1
    if log(rung_chance(rung, odds) / (1 - CLIMB)) - log(rng.standard_exponential()) < best:
        return picked
    while rng.random() < CLIMB:
        rung += 1
    return rung


@allocator
def _try_rung(least: float, mean: float, r: float, poisson: bool, rng: Generator) -> float:
    """One round of rejection sampling under the envelope. Returns -1 if it fails."""
    ratio = _log_envelope(least, mean, r, poisson)[1]
    if ratio == 0:
        return float(draw_count(mean, r, poisson, rng))
    count = least + np.floor(-rng.standard_exponential() / math.log(ratio))
    gain = log_kernel(count, mean, r, poisson) + log_constant(count, r, poisson) - (count - least) * math.log(ratio)
    start = log_kernel(least, mean, r, poisson) + log_constant(least, r, poisson)
    return count if gain - start >= -rng.standard_exponential() else -1.0


@kernel
def draw_at_least(least: int, mean: float, r: float, odds: float, poisson: bool, rng: Generator) -> float:
    """A count given that it is at least `least`: by plain rejection, or else under bounds on each rung's tail."""
    lowest, count, tries = max(mean, TINY) / mean_rung(odds), -1.0, 0
    while count < least:
        bound, rung = 0.0 if tries < PLAIN_TRIES else float(least), 0
        if not poisson:
            rung = _pick_rung(bound, lowest, r, odds, rng)
        count, tries = _try_rung(bound, lowest * STEP**rung, r, poisson, rng), tries + 1
    return count
