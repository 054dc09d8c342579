"""A Metropolis move of each task's loadings, proposed from the likelihood's slope and curvature. Compiled.

Given the noise g and the split of the counts, a loading hardly moves: a small one takes hundreds of sweeps to come or
go. This move sums both out. It takes two passes, one at the loadings and one at the proposal.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bnp_dask.engine.summary import Summary
from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.gamma import log_gamma
from bnp_dask.numerics.jit import kernel, routine
from bnp_dask.numerics.lanes import padded
from bnp_dask.patterns.mcmc.child_moves import load_child
from bnp_dask.patterns.model.cells import Cells, new_child
from bnp_dask.patterns.model.ladder import climb
from bnp_dask.patterns.model.noise import log_kernel, score, score_tail
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import TINY

MAX_SUMMED = 1000
AT_ONCE = 8
"""About how many of a task's loadings move. More would seldom be accepted together."""


@dataclass(frozen=True)
class Scores(Summary):
    log_likelihood: np.ndarray
    """By task, up to a constant."""
    derivatives: np.ndarray
    """(task, column, [slope, Fisher information, that shared with the background])"""


@kernel
def score_loadings(
    cells: Cells, so_far: np.ndarray, rungs: np.ndarray, model: Model, strengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `Scores`, given each cell's rung. `cells` hold drawn totals, and `so_far` the counts as seen.

    Those totals would pin the loadings too, so they are summed out wherever that is quick.
    """
    child, n_tasks = new_child(cells.offsets, strengths.shape[1]), len(model.loadings)
    fits, sums, each = np.zeros(n_tasks), np.zeros((n_tasks, strengths.shape[1], 3)), np.zeros((3, len(child.rates)))
    for n in range(len(strengths)):
        size, first = load_child(child, cells, n, model, strengths[n]), cells.offsets[n]
        climb(child, rungs[first : first + size])
        for j in range(padded(size)):
            count, rate, factor, r = child.counts[j], child.rates[j], child.factors[j], child.dispersion[j]
            each[0, j], each[1, j] = score(count, rate, factor, r)
            each[2, j] = log_kernel(count, factor * rate, r, False)
        for j in range(size):
            least, rate, factor, r = float(so_far[first + j]), child.rates[j], child.factors[j], child.dispersion[j]
            if cells.censored[first + j] and least <= MAX_SUMMED:
                each[0, j], each[1, j], each[2, j] = score_tail(least, rate, factor, r, model.poisson)
            elif model.poisson:
                each[2, j] = log_kernel(child.counts[j], factor * rate, r, True)
            fits[np.uint32(child.tasks[j])] += each[2, j]
        for k in range(strengths.shape[1]):
            strength = strengths[n, k]
            for j in range(size if strength > 0 else 0):
                task = np.uint32(child.tasks[j])
                sums[task, k, 0] += strength * each[0, j]
                sums[task, k, 1] += strength * strength * each[1, j]
                sums[task, k, 2] += strength * strengths[n, 0] * each[1, j]
    return fits, sums


@routine
def _log_gamma_density(value: float, shape: float, rate: float) -> float:
    """Of the logarithm."""
    return shape * log(rate * value) - rate * value - log_gamma(shape)


@routine
def _offer_peak(
    best: float, precision: float, shape: float, rate: float, value: float, rng: Generator
) -> tuple[float, float]:
    """`_offer` for a prior with no spike: one gamma, with the posterior's mode and curvature in the logarithm."""
    pull = best * precision - rate
    root = math.sqrt(pull * pull + 4 * precision * shape)
    mode = (root + pull) / (2 * precision) if pull > 0 else 2 * shape / (root - pull)
    sharpness = shape + 0.9 * precision * mode * mode
    if value < 0:
        value = max(rng.standard_gamma(sharpness) * mode / sharpness, TINY)
    return value, _log_gamma_density(value, sharpness, sharpness / mode)


@routine
def _offer(
    best: float, precision: float, shape: float, rate: float, value: float, rng: Generator
) -> tuple[float, float]:
    """The `value`, or else a draw, with its logarithm's log density under two gammas.

    They stand for the prior Gamma(shape, rate) times a normal likelihood: one for its spike at 0, one for the rest.
    """
    if shape >= 1:
        return _offer_peak(best, precision, shape, rate, value, rng)
    sd = 1 / math.sqrt(precision + rate * rate)
    z = (best * precision - rate) * sd
    spike_rate = max((math.sqrt(z * z + 2) - z) / 2, 0.7) / sd
    pulled = z + (shape - 1) / max(z, 1.0)
    mean = sd * (pulled + math.sqrt(pulled * pulled + 2)) / 2
    slab_shape = max(0.9 * (mean / sd) ** 2, 1.5)
    spike = log_gamma(shape) - shape * log(spike_rate) - z * z / 2
    slab = log(1.25 * sd * math.erfc((0.7 - max(z, -5.0)) / math.sqrt(2))) + (shape - 1) * log(mean)
    share = min(max(1 / (1 + exp(slab - spike)), 0.003), 0.99)
    if value < 0:
        spiked = rng.random() < share
        value = rng.standard_gamma(shape) / spike_rate if spiked else rng.standard_gamma(slab_shape) * mean / slab_shape
        value = max(value, TINY)
    one = log(share) + _log_gamma_density(value, shape, spike_rate)
    other = log(1 - share) + _log_gamma_density(value, slab_shape, slab_shape / mean)
    return value, max(one, other) + log(1 + exp(-abs(one - other)))


@kernel
def offer_loadings(
    start: np.ndarray,
    derivatives: np.ndarray,
    shapes: np.ndarray,
    rates: np.ndarray,
    moving: np.ndarray,
    offered: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """By task, the log of the prior over the proposal's density, at the `offered` loadings. Negative ones are drawn.

    `shapes` (column) and `rates` are the prior's. The background comes last, and makes room for the others.
    """
    ratios = np.zeros(len(start))
    for task in range(len(start)):
        slope, information = derivatives[task, 0, 0], derivatives[task, 0, 1] + TINY
        for k in range(len(shapes) - 1, -1, -1):
            if not moving[task, k]:
                continue
            own, precision, shared = derivatives[task, k, 0], derivatives[task, k, 1], derivatives[task, k, 2]
            if k == 0:
                own = slope
            elif moving[task, 0]:
                own -= shared / information * derivatives[task, 0, 0]
                precision = max(precision - shared * shared / information, 0.2 * precision)
            best = start[task, k] + own / (precision + TINY)
            value, density = _offer(best, precision, shapes[k], rates[task, k], offered[task, k], rng)
            ratios[task] += shapes[k] * log(value) - rates[task, k] * value - density
            offered[task, k], slope = value, slope - shared * (value - start[task, k])
    return ratios
