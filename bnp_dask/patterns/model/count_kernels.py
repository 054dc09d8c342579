"""A cell's rate and density, and the final count of a task in progress. Compiled."""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.patterns.model.kernels import TINY, Cells, Model, list_active


@helper
def _log_gamma(value: float) -> float:
    """Stirling's series, six steps up."""
    y = value + 6
    t = 1 / (y * y)
    tail = (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t / 1680))) / y
    steps = value * (value + 1) * (value + 2) * (value + 3) * (value + 4) * (value + 5)
    return (y - 0.5) * log(y) - y + 0.9189385332046727 + tail - log(steps)


@kernel
def cell_rates(offsets: np.ndarray, tasks: np.ndarray, loadings: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    rates, active = np.zeros(len(tasks)), np.zeros(strengths.shape[1] + 1, np.uint32)
    for n in range(len(strengths)):
        for a in range(list_active(strengths, n, active)):
            strength = strengths[n, active[a]]
            for cell in range(np.uint64(offsets[n]), np.uint64(offsets[n + 1])):
                rates[cell] += strength * loadings[np.uint32(tasks[cell]), active[a]]
    return rates


@kernel
def log_densities(counts: np.ndarray, rates: np.ndarray, dispersion: np.ndarray, poisson: bool) -> np.ndarray:
    """The complete log probability of each count."""
    out = np.empty(len(counts))
    for i in range(len(counts)):
        count, rate, r = float(counts[i]), max(rates[i], TINY), dispersion[i]
        spread = _log_gamma(count + r) - _log_gamma(r) + r * log(r) - (count + r) * log(r + rate)
        out[i] = count * log(rate) - _log_gamma(count + 1) + (-rate if poisson else spread)
    return out


@kernel
def draw_at_least(least: int, rate: float, dispersion: float, poisson: bool, rng: Generator) -> float:
    """A count given that it is at least `least`: by plain rejection, or from a geometric bound on the tail."""
    while least <= rate:
        count = rng.poisson(rate if poisson else rate * rng.standard_gamma(dispersion) / dispersion)
        if count >= least:
            return float(count)
    ratio = rate if poisson else rate / (rate + dispersion)
    bound = ratio / (least + 1) if poisson else ratio * max(1.0, (least + dispersion) / (least + 1))
    while True:
        extra = np.floor(-rng.standard_exponential() / math.log(bound))
        fit = extra * math.log(ratio / bound) - math.lgamma(least + extra + 1) + math.lgamma(least + 1.0)
        if not poisson:
            fit += math.lgamma(least + extra + dispersion) - math.lgamma(least + dispersion)
        if fit >= -rng.standard_exponential():
            return least + extra


@kernel
def complete_counts(
    cells: Cells, first: int, last: int, model: Model, strengths: np.ndarray, counts: np.ndarray, rng: Generator
) -> None:
    """Draw into `counts` a final count for each task in progress of children `first` to `last`."""
    for n in range(first, last):
        for cell in range(cells.offsets[n], cells.offsets[n + 1]):
            if cells.censored[cell]:
                task, rate = cells.tasks[cell], TINY
                for k in range(strengths.shape[1]):
                    rate += strengths[n - first, k] * model.loadings[task, k]
                drawn = draw_at_least(cells.counts[cell], rate, model.dispersion[task], model.poisson, rng)
                counts[cell] = min(drawn, 2**31 - 1)
