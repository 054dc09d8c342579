"""The global step: one function for each conditional. Gamma(shape, rate) throughout.

N is the number of children, K of patterns, V of tasks, and m[k] of pattern k's users.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from bnp_dask.patterns.mcmc.hyperparameters import gamma_log_likelihood, update_hyperparameter
from bnp_dask.patterns.mcmc.state import Chain, ColumnSums
from bnp_dask.patterns.model.parameters import NO_BACKGROUND, Parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY


def prior_rates(parameters: Parameters, hyper: dict[str, float]) -> np.ndarray:
    """(task, column): the rate β₀ of each loading's gamma prior."""
    rates = np.outer(parameters.task_rates, np.full(len(parameters.labels), hyper["loading_shape"]))
    rates[:, 0] = hyper["background_shape"] / hyper["background_mean"]
    return rates


def draw_loadings(parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> Parameters:
    """w[v, k] ~ Gamma(α₀ + Σ_n R, β₀ + Σ_n g f z): the paper's α₀' and β₀', by (task, column).

    The background b is column 0. First the shape α₀ takes a step, with w summed out.
    """
    hyper, rates = dict(parameters.hyper), parameters.task_rates[:, None]
    allocated, exposure = sums.allocated[:, 1:], sums.exposure[:, 1:] / rates

    def marginal(shape: float) -> float:
        cells = gammaln(shape + allocated) - (shape + allocated) * np.log(shape + exposure)
        return cells.sum() + allocated.size * (shape * math.log(shape) - math.lgamma(shape))

    update_hyperparameter("loading_shape", hyper, priors, marginal, allocated.size / 3, rng, steps=1)
    shapes = np.full(len(sums.users), hyper["loading_shape"])
    shapes[0] = hyper["background_shape"]
    drawn = rng.standard_gamma(shapes + sums.allocated) / (prior_rates(parameters, hyper) + sums.exposure)
    if not priors.background:
        drawn[:, 0] = NO_BACKGROUND
    return parameters.replace(loadings=np.maximum(drawn, TINY), hyper=hyper)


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

    First the concentration takes a step, with likelihood α^K exp(-α H) for the N-th harmonic number H, and so do
    the shapes of the strengths (the paper's α₁) and of the levels.
    """
    hyper, n_subjects, users = dict(parameters.hyper), sums.users[0], sums.users[1:]
    harmonic = float(digamma(n_subjects + 1)) + np.euler_gamma
    update_hyperparameter(
        "concentration", hyper, priors, lambda a: len(users) * math.log(a) - a * harmonic, len(users), rng
    )
    patterns = gamma_log_likelihood(users.sum(), sums.strengths[1:].sum(), sums.log_strengths[1:].sum())
    update_hyperparameter("strength_shape", hyper, priors, lambda a: patterns(a, 1), users.sum() / 2, rng, steps=4)
    if priors.background:
        levels = gamma_log_likelihood(n_subjects, sums.strengths[0], sums.log_strengths[0])
        update_hyperparameter("level_shape", hyper, priors, lambda a: levels(a, 1), n_subjects / 2, rng, steps=4)
    prevalence = np.append(1.0, rng.beta(users, n_subjects - users + 1))
    return parameters.replace(prevalence=prevalence, users=sums.users, hyper=hyper)


def draw_scales(parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> np.ndarray:
    """A Metropolis move to c f and w / c. Returns c, by column.

    The likelihood does not see this direction, and Gibbs steps alone would crawl along it. The log acceptance ratio
    is (α₁ m - α₀ V) log c - (c - 1) α₁ Σ_n f - (1 / c - 1) Σ_v β₀ w.
    """
    hyper, shapes = parameters.hyper, parameters.strength_shapes
    loading_shapes = np.full(len(shapes), hyper["loading_shape"] * len(parameters.task_rates))
    loading_shapes[0] = hyper["background_shape"] * len(parameters.task_rates)
    weighted_loadings = (prior_rates(parameters, hyper) * parameters.loadings).sum(axis=0)
    steps = 2.4 * rng.standard_normal(len(shapes)) / np.sqrt(shapes * sums.users + loading_shapes)
    gains = (shapes * sums.users - loading_shapes) * steps
    gains -= shapes * sums.strengths * np.expm1(steps) + weighted_loadings * np.expm1(-steps)
    accepted = gains > -rng.standard_exponential(len(shapes))
    accepted[0] &= priors.background
    return np.exp(steps * accepted)


def global_step(chain: Chain, parameters: Parameters, sums: ColumnSums, priors: Priors, rng: Generator) -> Chain:
    """Take in the patterns that were born, drop those that died, and draw the global parameters."""
    width, alive = len(sums.users), np.flatnonzero(sums.users)
    if width > len(parameters.labels):
        parameters = parameters.extend(np.zeros((len(parameters.task_rates), width - len(parameters.labels))))
    if len(alive) < width:
        parameters = parameters.select(alive)
        sums = ColumnSums(**{name: values[..., alive] for name, values in vars(sums).items()})
    scales = np.ones(len(alive))
    parameters = draw_buffet(parameters, sums, priors, rng)
    if len(sums.allocated):
        parameters = draw_task_rates(draw_loadings(parameters, sums, priors, rng), priors, rng)
        scales = draw_scales(parameters, sums, priors, rng)
        parameters = parameters.replace(loadings=parameters.loadings / scales)
    return chain.replace(parameters=parameters, mixing=np.eye(width)[:, alive] * scales, holders=sums.holders)
