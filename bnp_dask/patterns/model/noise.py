"""The distribution of a count given its rate. No other file knows its form, but for `ladder.py`.

    x ~ Poisson(g m λ),  g ~ Gamma(r, r)

The factor m is the site's scale times the cell's rung of the ladder. With g summed out, x is negative binomial with
mean m λ and dispersion r. Under `poisson`, g = 1 and there is no ladder, as in the paper.
"""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.gamma import fill_gammas, log_gamma
from bnp_dask.numerics.jit import allocator, helper, routine
from bnp_dask.patterns.model.cells import Child

POISSON_DISPERSION = 1e15
"""Stands for r = ∞ where a formula has no Poisson branch."""
ONE, FOUR, SIX, HALF, THIRD, LARGE = map(np.float32, (1, 4, 6, 1 / 2, 1 / 3, 1e6))


def variance(rates: np.ndarray, dispersion: np.ndarray | float, poisson: bool) -> np.ndarray:
    """λ + λ² / r, of a count that is no struggle."""
    return rates if poisson else rates + rates**2 / dispersion


def divergence(true: np.ndarray, other: np.ndarray, dispersion: np.ndarray | float) -> np.ndarray:
    """Kullback-Leibler, of a count with the `other` rate from one with the `true` rate."""
    return true * np.log(true / other) - (true + dispersion) * np.log1p((true - other) / (other + dispersion))


@helper
def log_kernel(count: float, mean: float, r: float, poisson: bool) -> float:
    """The terms of log p(x | μ) that hold the mean μ: x log μ - (x + r) log(μ + r), or x log μ - μ."""
    return count * log(mean) - (mean if poisson else (count + r) * log(mean + r))


@helper
def log_constant(count: float, r: float, poisson: bool) -> float:
    """The other terms."""
    return (0.0 if poisson else log_gamma(count + r) - log_gamma(r) + r * log(r)) - log_gamma(count + 1)


@helper
def score(count: float, rate: float, factor: float, r: float) -> tuple[float, float]:
    """∂ log p(x | m λ) / ∂λ, and the Fisher information about λ."""
    weight = r / ((r + factor * rate) * rate)
    return weight * (count - factor * rate), weight * factor


@routine
def score_tail(least: float, rate: float, factor: float, r: float, poisson: bool) -> tuple[float, float, float]:
    """Like `score`, for log P(x ≥ least), which comes third. Terms are summed outwards from `least`, as they fall."""
    mean, upwards = factor * rate, least > factor * rate
    _, base, slope = recurrence(mean, r, poisson)
    first, count, term, total = log_kernel(least, mean, r, poisson) + log_constant(least, r, poisson), least, 1.0, 0.0
    while term > 1e-10 * total and (upwards or count > 0):
        if upwards:
            total, term, count = total + term, term * (base + slope * count) / (count + 1), count + 1
        else:
            term, count = term * count / (base + slope * (count - 1)), count - 1
            total += term
    tail = first + log(total) if upwards else log(max(1 - math.exp(first) * total, 1e-12))
    slope = least * math.exp(first - tail) / rate
    return slope, slope * max(slope - score(least, rate, factor, r)[0] + 1 / rate, slope / 4), tail


@helper
def gain_terms(count: float, rate: float, factor: float, r: float) -> tuple[float, float, float, float]:
    """What `max_gain` needs of a cell. The first and the last leave room for its rounding."""
    mean = factor * rate
    return count * (1 + 1e-5), factor / (mean + r), min(r / mean, 1e36), r * (1 - 1e-5)


@helper
def max_gain(count: np.float32, unit: np.float32, ratio: np.float32, r: np.float32, added: np.float32) -> np.float32:
    """An upper bound, with no logarithm, on log p(x | μ + a) - log p(x | μ) = x log(1 + u) + r log(1 - t).

    Here t = a / (μ + r + a) and u = t r / μ. Padé gives log(1 + u) ≤ u (6 + u) / (6 + 4u), and Taylor
    log(1 - t) ≤ -t - t²/2 - t³/3. Single precision puts twice the lanes in a vector.
    """
    t = added * unit / (ONE + added * unit)
    u = min(t * ratio, LARGE)
    return count * u * (SIX + u) / (SIX + FOUR * u) - r * t * (ONE + t * (HALF + t * THIRD))


@helper
def recurrence(mean: float, r: float, poisson: bool) -> tuple[float, float, float]:
    """log p(0), and the a and b of p(x + 1) = p(x) (a + b x) / (x + 1)."""
    if poisson:
        return -mean, mean, 0.0
    ratio = mean / (mean + r)
    return -r * math.log1p(mean / r), ratio * r, ratio


@helper
def draw_noise(child: Child, size: int, poisson: bool, out: np.ndarray, spare: np.ndarray, rng: Generator) -> None:
    """g | x ~ Gamma(r + x, r + m λ) for each cell. `out` gets g m, and row 0 of `spare` (2, cell) gets log g - g."""
    if not poisson:
        for j in range(size):
            spare[0, j] = child.dispersion[j] + child.counts[j]
        fill_gammas(spare[0], size, out, spare[1], rng)
    for j in range(size):
        noise = 1.0 if poisson else out[j] / (child.dispersion[j] + child.factors[j] * child.rates[j])
        out[j], spare[0, j] = noise * child.factors[j], log(noise) - noise


@allocator
def draw_count(mean: float, r: float, poisson: bool, rng: Generator) -> int:
    """Numba's Poisson draw makes a list, so this cannot be a plain helper."""
    return rng.poisson(min(mean if poisson else mean * rng.standard_gamma(r) / r, 1e18))
