"""The global step: one function for each conditional. Gamma(shape, rate) throughout.

N is the number of children, K of patterns, V of tasks, and m[k] of pattern k's users.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from bnp_dask.patterns.mcmc.hyperparameters import gamma_log_likelihood, update_hyperparameter, walk_scales
from bnp_dask.patterns.mcmc.multipliers import (
    draw_dispersion,
    draw_paces,
    draw_site_scales,
    draw_struggle,
    stretch_paces,
)
from bnp_dask.patterns.mcmc.state import Chain, ColumnSums, Sweep
from bnp_dask.patterns.model.parameters import NO_BACKGROUND, Parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY


def prior_shapes(parameters: Parameters) -> np.ndarray:
    """By column, the shape α₀ of the loadings' gamma prior."""
    hyper = parameters.hyper
    return np.append(hyper["background_shape"], np.full(parameters.n_patterns, hyper["loading_shape"]))


def prior_rates(parameters: Parameters) -> np.ndarray:
    """(task, column): its rate β₀."""
    rates = np.outer(parameters.task_rates, prior_shapes(parameters))
    rates[:, 0] = parameters.hyper["background_shape"] / parameters.hyper["background_mean"]
    return rates


def draw_loadings(parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> Parameters:
    """w[v, k] ~ Gamma(α₀ + Σ_n R, β₀ + Σ_n g m h f z): the paper's α₀' and β₀', by (task, column).

    The background b is column 0. First the shape α₀ takes a step, with w summed out.
    """
    hyper, rates = dict(parameters.hyper), parameters.task_rates[:, None]
    whole = sums.exposure.sum(axis=0)
    allocated, exposure = sums.allocated[:, 1:], whole[:, 1:] / rates

    def marginal(shape: float) -> float:
        cells = gammaln(shape + allocated) - (shape + allocated) * np.log(shape + exposure)
        return cells.sum() + allocated.size * (shape * math.log(shape) - math.lgamma(shape))

    update_hyperparameter("loading_shape", hyper, priors, marginal, allocated.size / 3, rng, steps=1)
    parameters = parameters.replace(hyper=hyper)
    drawn = rng.standard_gamma(prior_shapes(parameters) + sums.allocated) / (prior_rates(parameters) + whole)
    if not priors.background:
        drawn[:, 0] = NO_BACKGROUND
    return parameters.replace(loadings=np.maximum(drawn, TINY))


def draw_task_rates(parameters: Parameters, priors: Priors, rng: Generator) -> Parameters:
    """ρ[v] ~ Gamma(s + α₀ K, s μ + α₀ Σ_k w[v, k]), by task, where 1 / ρ is the task's mean loading.

    Then `task_shape` s, `loading_mean` μ and the background's shape and mean take steps.
    """
    hyper, n_tasks = dict(parameters.hyper), len(parameters.task_rates)
    shape, task_shape = hyper["loading_shape"], hyper["task_shape"]
    rates = rng.standard_gamma(task_shape + shape * parameters.n_patterns, n_tasks)
    rates /= task_shape * hyper["loading_mean"] + shape * parameters.loadings[:, 1:].sum(axis=1)
    rates = np.maximum(rates, TINY)
    fit = gamma_log_likelihood(n_tasks, rates.sum(), np.log(rates).sum())
    update_hyperparameter("task_shape", hyper, priors, lambda a: fit(a, 1 / hyper["loading_mean"]), n_tasks / 2, rng)
    update_hyperparameter(
        "loading_mean", hyper, priors, lambda m: fit(hyper["task_shape"], 1 / m), n_tasks * hyper["task_shape"], rng
    )
    if priors.background:
        base = gamma_log_likelihood(n_tasks, parameters.loadings[:, 0].sum(), np.log(parameters.loadings[:, 0]).sum())
        update_hyperparameter(
            "background_shape", hyper, priors, lambda a: base(a, hyper["background_mean"]), n_tasks / 2, rng
        )
        a = hyper["background_shape"]
        update_hyperparameter("background_mean", hyper, priors, lambda m: base(a, m), n_tasks * a, rng)
    return parameters.replace(task_rates=rates, hyper=hyper)


def draw_buffet(parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> Parameters:
    """π[k] ~ Beta(m[k], N - m[k] + 1), by column.

    First the concentration takes a step, with likelihood α^K exp(-α H) for the N-th harmonic number H, and so does
    the shape of the strengths, the paper's α₁.
    """
    hyper, n_subjects, users = dict(parameters.hyper), sums.users[0], sums.users[1:]
    harmonic = float(digamma(n_subjects + 1)) + np.euler_gamma
    update_hyperparameter(
        "concentration", hyper, priors, lambda a: len(users) * math.log(a) - a * harmonic, len(users), rng
    )
    patterns = gamma_log_likelihood(users.sum(), sums.strengths[1:].sum(), sums.log_strengths[1:].sum())
    update_hyperparameter("strength_shape", hyper, priors, lambda a: patterns(a, 1), users.sum() / 2, rng, steps=4)
    prevalence = np.append(1.0, rng.beta(users, n_subjects - users + 1))
    return parameters.replace(prevalence=prevalence, users=sums.users, hyper=hyper)


def draw_scales(parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> np.ndarray:
    """Metropolis moves to c f and w / c. Returns c, by column.

    The likelihood does not see this direction, and Gibbs steps alone would crawl along it. The log acceptance ratio
    is (α₁ m - α₀ V) log c - (c - 1) α₁ Σ_n f - (1 / c - 1) Σ_v β₀ w.
    """
    hyper, shapes = parameters.hyper, parameters.strength_shapes
    loading_shapes = hyper["loading_shape"] * len(parameters.task_rates)
    weighted_loadings = (prior_rates(parameters) * parameters.loadings).sum(axis=0)
    slope, curvature = shapes * sums.users - loading_shapes, shapes * sums.users + loading_shapes
    logs = walk_scales(slope, shapes * sums.strengths, weighted_loadings, 0 * slope, curvature, rng)
    return np.exp(np.append(0, logs[1:]))


def global_step(chain: Chain, parameters: Parameters, sweep: Sweep, priors: Priors, rng: Generator) -> Chain:
    """Take in the patterns that were born, drop those that died, and draw the global parameters."""
    sums = sweep.sums
    width, alive = len(sums.users), np.flatnonzero(sums.users)
    if width > len(parameters.labels):
        parameters = parameters.extend(np.zeros((len(parameters.task_rates), width - len(parameters.labels))))
    if len(alive) < width:
        parameters = parameters.select(alive)
        sums = ColumnSums(**{name: values[..., alive] for name, values in vars(sums).items()})
    scales = np.ones(len(alive))
    parameters = draw_buffet(parameters, sums, priors, rng)
    if len(sweep.totals):
        parameters = draw_task_rates(draw_loadings(parameters, sums, priors, rng), priors, rng)
        if priors.background:
            parameters = draw_site_scales(parameters, sweep.totals, sums.exposure, priors, rng)
            parameters = draw_paces(parameters, sweep.paces, priors, rng)
            scales *= stretch_paces(parameters, sweep.paces, rng)
            parameters = parameters.rescaled(1 / scales[0])
        if not priors.poisson:
            parameters = draw_dispersion(draw_struggle(parameters, sweep.noises, priors, rng), sweep.noises, rng)
        own = draw_scales(parameters, sums, priors, rng)
        parameters, scales = parameters.replace(loadings=parameters.loadings / own), scales * own
    return chain.replace(parameters=parameters, mixing=np.eye(width)[:, alive] * scales, holders=sums.holders)
