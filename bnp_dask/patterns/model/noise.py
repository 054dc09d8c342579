"""The distribution of a count given its rate. No other file knows its form.

    x ~ Poisson(g λ),  g ~ Gamma(r, r)

With g summed out, x is negative binomial with mean λ and dispersion r. Under `poisson`, g = 1, as in the paper.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import betainc, gammainc

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.gamma import fill_gammas, log_gamma
from bnp_dask.numerics.jit import allocator, helper, kernel
from bnp_dask.patterns.model.cells import Child
from bnp_dask.patterns.model.rate import TINY

POISSON_DISPERSION = 1e15
"""Stands for r = ∞ where a formula has no Poisson branch."""


def variance(rates: np.ndarray, dispersion: np.ndarray | float, poisson: bool) -> np.ndarray:
    """λ + λ² / r"""
    return rates if poisson else rates + rates**2 / dispersion


def divergence(true: np.ndarray, other: np.ndarray, dispersion: np.ndarray | float) -> np.ndarray:
    """Kullback-Leibler, of a count with the `other` rate from one with the `true` rate."""
    return true * np.log(true / other) - (true + dispersion) * np.log1p((true - other) / (other + dispersion))


def at_least(least: np.ndarray, rates: np.ndarray, dispersion: np.ndarray, poisson: bool) -> np.ndarray:
    """P(x ≥ least)"""
    tail = gammainc(least, rates) if poisson else betainc(least, dispersion, rates / (rates + dispersion))
    return np.where(least > 0, tail, 1)


@helper
def log_kernel(count: float, rate: float, r: float, poisson: bool) -> float:
    """The terms of log p(x | λ) that hold λ: x log λ - (x + r) log(λ + r), or x log λ - λ."""
    return count * log(rate) - (rate if poisson else (count + r) * log(rate + r))


@kernel
def log_densities(counts: np.ndarray, rates: np.ndarray, dispersion: np.ndarray, poisson: bool) -> np.ndarray:
    """log p(x | λ), complete. All arrays are by cell."""
    out = np.empty(len(counts))
    for i in range(len(counts)):
        count, r = float(counts[i]), dispersion[i]
        constant = 0.0 if poisson else log_gamma(count + r) - log_gamma(r) + r * log(r)
        out[i] = log_kernel(count, max(rates[i], TINY), r, poisson) + constant - log_gamma(count + 1)
    return out


@helper
def max_gain(count: float, rate: float, r: float, added: float) -> float:
    """An upper bound, with no logarithm, on log p(x | λ + a) - log p(x | λ) = x log(1 + u) + r log(1 - t).

    Here u = a r / (λ (λ + r + a)) and t = a / (λ + r + a). Padé gives log(1 + u) ≤ u (6 + u) / (6 + 4u), and Taylor
    log(1 - t) ≤ -t - t²/2 - t³/3. One division serves both.
    """
    below, above = (rate + r + added) * rate, added * r
    reciprocal = 1 / (below * (6 * below + 4 * above))
    t = added * rate * reciprocal * (6 * below + 4 * above)
    return count * above * reciprocal * (6 * below + above) - r * t * (1 + t * (1 / 2 + t / 3))


@helper
def recurrence(rate: float, r: float, poisson: bool) -> tuple[float, float, float]:
    """p(0), and the a and b of p(x + 1) = p(x) (a + b x) / (x + 1)."""
    if poisson:
        return math.exp(-rate), rate, 0.0
    ratio = rate / (rate + r)
    return math.exp(r * math.log(1 - ratio)), ratio * r, ratio


@helper
def draw_noise(child: Child, size: int, poisson: bool, out: np.ndarray, spare: np.ndarray, rng: Generator) -> None:
    """g | x ~ Gamma(r + x, r + λ) for each cell, into `out`, which stays 1 under `poisson`. `spare` is (2, cell)."""
    if poisson:
        return
    for j in range(size):
        spare[0, j] = child.dispersion[j] + child.counts[j]
    fill_gammas(spare[0], size, out, spare[1], rng)
    for j in range(size):
        out[j] /= child.dispersion[j] + child.rates[j]


@helper
def scoring_weights(child: Child, size: int, poisson: bool, out: np.ndarray) -> None:
    """Fisher scoring's weight λ / variance = r / (r + λ) for each cell, into `out`."""
    for j in range(0 if poisson else size):
        out[j] = child.dispersion[j] / (child.dispersion[j] + child.rates[j])


@allocator
def draw_count(rate: float, r: float, poisson: bool, rng: Generator) -> int:
    """Numba's Poisson draw makes a list, so this cannot be a plain helper."""
    return rng.poisson(rate if poisson else rate * rng.standard_gamma(r) / r)


@kernel
def draw_at_least(least: int, rate: float, dispersion: float, poisson: bool, rng: Generator) -> float:
    """A count given that it is at least `least`: by plain rejection, or from a geometric bound on the tail."""
    while least <= rate:
        count = draw_count(rate, dispersion, poisson, rng)
        if count >= least:
            return float(count)
    ratio = rate if poisson else rate / (rate + dispersion)
    bound = ratio / (least + 1) if poisson else ratio * max(1.0, (least + dispersion) / (least + 1))
    while True:
        extra = np.floor(-rng.standard_exponential() / math.log(bound))
        log_acceptance = extra * math.log(ratio / bound) - math.lgamma(least + extra + 1) + math.lgamma(least + 1.0)
        if not poisson:
            log_acceptance += math.lgamma(least + extra + dispersion) - math.lgamma(least + dispersion)
        if log_acceptance >= -rng.standard_exponential():
            return least + extra
