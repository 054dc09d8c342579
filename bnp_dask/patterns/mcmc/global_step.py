"""The global step: one function for each conditional. Shapes are (task, column)."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from bnp_dask.patterns.model.kernels import TINY
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.state import Chain, Parameters, Usage

NO_BACKGROUND = 1e-9
"""Stands in for a rate of zero, so that a child with counts and no pattern is unlikely, not impossible."""


def initial_parameters(priors: Priors, task_means: np.ndarray) -> Parameters:
    """The background alone."""
    hyper, ones = priors.medians, np.ones(len(task_means))
    return Parameters(
        loadings=(task_means if priors.background else NO_BACKGROUND * ones)[:, None].copy(),
        prevalence=np.ones(1),
        users=np.ones(1),
        labels=np.zeros(1, np.int64),
        dispersion=2 * hyper["dispersion_median"] * ones,
        task_rates=ones / hyper["loading_mean"],
        hyper=hyper,
    )


def _walk(
    name: str,
    hyper: dict[str, float],
    priors: Priors,
    log_likelihood: Callable[[float], float],
    information: float,
    rng: Generator,
    steps: int = 2,
) -> None:
    """Metropolis steps on a hyperparameter's logarithm, in place."""
    spread = priors.hyper[name][1]
    if spread == 0:
        return
    here = math.log(hyper[name])
    height = log_likelihood(hyper[name]) + priors.log_density(name, here)
    for _ in range(steps):
        there = here + 2.4 * rng.standard_normal() / math.sqrt(information + spread**-2)
        proposed = log_likelihood(math.exp(there)) + priors.log_density(name, there)
        if proposed - height > -rng.standard_exponential():
            here, height = there, proposed
    hyper[name] = math.exp(here)


def _gamma_fit(count: float, total: float, total_log: float) -> Callable[[float, float], float]:
    """The log likelihood of a gamma's shape and mean, from sums of its draws."""
    return lambda shape, mean: (
        count * (shape * math.log(shape / mean) - math.lgamma(shape)) + shape * (total_log - total / mean)
    )


def draw_loadings(parameters: Parameters, usage: Usage, priors: Priors, rng: Generator) -> Parameters:
    """The loadings' shape with them summed out, then w, b ~ Gamma(shape + allocated, rate + exposure)."""
    hyper, rates = dict(parameters.hyper), parameters.task_rates[:, None]
    allocated, exposure = usage.allocated[:, 1:], usage.exposure[:, 1:] / rates

    def marginal(shape: float) -> float:
        cells = gammaln(shape + allocated) - (shape + allocated) * np.log(shape + exposure)
        return cells.sum() + allocated.size * (shape * math.log(shape) - math.lgamma(shape))

    _walk("loading_shape", hyper, priors, marginal, allocated.size / 3, rng, steps=1)
    shapes = np.full(len(usage.users), hyper["loading_shape"])
    shapes[0] = hyper["background_shape"]
    drawn = rng.standard_gamma(shapes + usage.allocated) / (_prior_rates(parameters, hyper) + usage.exposure)
    if not priors.background:
        drawn[:, 0] = NO_BACKGROUND
    return parameters.replace(loadings=np.maximum(drawn, TINY), hyper=hyper)


def _prior_rates(parameters: Parameters, hyper: dict[str, float]) -> np.ndarray:
    rates = np.outer(parameters.task_rates, np.full(len(parameters.labels), hyper["loading_shape"]))
    rates[:, 0] = hyper["background_shape"] / hyper["background_mean"]
    return rates


def draw_task_rates(parameters: Parameters, priors: Priors, rng: Generator) -> Parameters:
    """1 / (a task's mean loading) ~ Gamma, and the hyperparameters of those and of the background."""
    hyper, n_tasks = dict(parameters.hyper), len(parameters.task_rates)
    shape, spread = hyper["loading_shape"], hyper["task_shape"]
    rates = rng.standard_gamma(spread + shape * parameters.n_patterns, n_tasks)
    rates /= spread * hyper["loading_mean"] + shape * parameters.loadings[:, 1:].sum(axis=1)
    rates = np.maximum(rates, TINY)
    fit = _gamma_fit(n_tasks, rates.sum(), np.log(rates).sum())
    _walk("task_shape", hyper, priors, lambda a: fit(a, 1 / hyper["loading_mean"]), n_tasks / 2, rng)
    _walk("loading_mean", hyper, priors, lambda m: fit(hyper["task_shape"], 1 / m), n_tasks * hyper["task_shape"], rng)
    if priors.background:
        base = _gamma_fit(n_tasks, parameters.loadings[:, 0].sum(), np.log(parameters.loadings[:, 0]).sum())
        _walk("background_shape", hyper, priors, lambda a: base(a, hyper["background_mean"]), n_tasks / 2, rng)
        a = hyper["background_shape"]
        _walk("background_mean", hyper, priors, lambda m: base(a, m), n_tasks * a, rng)
    return parameters.replace(task_rates=rates, hyper=hyper)


def draw_buffet(parameters: Parameters, usage: Usage, priors: Priors, rng: Generator) -> Parameters:
    """Prevalence ~ Beta(m, N - m + 1), the concentration given the number of patterns, the strengths' shapes."""
    hyper, n_subjects, users = dict(parameters.hyper), usage.users[0], usage.users[1:]
    harmonic = float(digamma(n_subjects + 1)) + np.euler_gamma
    _walk("concentration", hyper, priors, lambda a: len(users) * math.log(a) - a * harmonic, len(users), rng)
    patterns = _gamma_fit(users.sum(), usage.strengths[1:].sum(), usage.log_strengths[1:].sum())
    _walk("strength_shape", hyper, priors, lambda a: patterns(a, 1), users.sum() / 2, rng, steps=4)
    if priors.background:
        levels = _gamma_fit(n_subjects, usage.strengths[0], usage.log_strengths[0])
        _walk("level_shape", hyper, priors, lambda a: levels(a, 1), n_subjects / 2, rng, steps=4)
    prevalence = np.append(1.0, rng.beta(users, n_subjects - users + 1))
    return parameters.replace(prevalence=prevalence, users=usage.users, hyper=hyper)


def draw_scales(parameters: Parameters, usage: Usage, priors: Priors, rng: Generator) -> np.ndarray:
    """Factors by which to multiply each column's strengths and divide its loadings.

    The likelihood does not see this direction, and Gibbs steps alone would crawl along it.
    """
    hyper, shapes = parameters.hyper, parameters.strength_shapes
    loading_shapes = np.full(len(shapes), hyper["loading_shape"] * len(parameters.task_rates))
    loading_shapes[0] = hyper["background_shape"] * len(parameters.task_rates)
    pull = (_prior_rates(parameters, hyper) * parameters.loadings).sum(axis=0)
    steps = 2.4 * rng.standard_normal(len(shapes)) / np.sqrt(shapes * usage.users + loading_shapes)
    gains = (shapes * usage.users - loading_shapes) * steps
    gains -= shapes * usage.strengths * np.expm1(steps) + pull * np.expm1(-steps)
    accepted = gains > -rng.standard_exponential(len(shapes))
    accepted[0] &= priors.background
    return np.exp(steps * accepted)


def propose(parameters: Parameters, turn: int, observed: np.ndarray, priors: Priors, rng: Generator) -> Parameters:
    """By turns: each task's dispersion, all the dispersions together, and each task's loadings."""
    n_tasks, spread = len(observed), parameters.hyper["dispersion_spread"]
    if priors.poisson or turn % 4 == 3:
        # With large overdispersed counts the noise g pins the loadings, unless it is summed out like this.
        known = 1 + np.outer(observed * parameters.dispersion, parameters.users / parameters.users[0])
        steps = rng.standard_normal(known.shape) * 2 / np.sqrt(known * known.shape[1])
        steps[:, 0] *= priors.background
        return parameters.replace(loadings=np.maximum(parameters.loadings * np.exp(steps), TINY))
    if turn % 4 == 1 and priors.hyper["dispersion_median"][1] > 0:
        factor = math.exp(rng.standard_normal() * math.exp(rng.uniform(-4, 0)))
        hyper = {**parameters.hyper, "dispersion_median": parameters.hyper["dispersion_median"] * factor}
        return parameters.replace(dispersion=parameters.dispersion * factor, hyper=hyper)
    sizes = 2.4 / np.sqrt(observed * np.exp(rng.uniform(-5, -1, n_tasks)) + spread**-2)
    return parameters.replace(dispersion=parameters.dispersion * np.exp(sizes * rng.standard_normal(n_tasks)))


def weigh(
    parameters: Parameters, proposal: Parameters, gains: np.ndarray, priors: Priors, rng: Generator
) -> Parameters:
    """Accept or refuse a proposal, task by task where it allows that; then the dispersions' hyperparameters."""
    hyper, name = parameters.hyper, "dispersion_median"
    if proposal.hyper[name] != hyper[name]:
        before, after = (priors.log_density(name, math.log(p.hyper[name])) for p in (parameters, proposal))
        return proposal if gains.sum() + after - before > -rng.standard_exponential() else parameters

    def log_prior(candidate: Parameters) -> np.ndarray:
        logs = np.log(candidate.loadings)
        density = hyper["background_shape"] * logs[:, 0] + hyper["loading_shape"] * logs[:, 1:].sum(axis=1)
        density -= (_prior_rates(parameters, hyper) * candidate.loadings).sum(axis=1)
        return density - 0.5 * (np.log(candidate.dispersion / hyper[name]) / hyper["dispersion_spread"]) ** 2

    accepted = gains + log_prior(proposal) - log_prior(parameters) > -rng.standard_exponential(len(gains))
    dispersion = np.where(accepted, proposal.dispersion, parameters.dispersion)
    loadings = np.where(accepted[:, None], proposal.loadings, parameters.loadings)
    hyper, n_tasks = dict(hyper), len(gains)
    centre, variance = np.log(dispersion).mean(), np.log(dispersion).var()

    def fit(median: float, spread: float) -> float:
        return -n_tasks * (math.log(spread) + (variance + (centre - math.log(median)) ** 2) / (2 * spread**2))

    if not priors.poisson:
        spread = hyper["dispersion_spread"]
        _walk(name, hyper, priors, lambda median: fit(median, spread), n_tasks / spread**2, rng)
        _walk("dispersion_spread", hyper, priors, lambda spread: fit(hyper[name], spread), 2 * n_tasks, rng)
    return parameters.replace(loadings=loadings, dispersion=dispersion, hyper=hyper)


def global_step(chain: Chain, parameters: Parameters, usage: Usage, priors: Priors, rng: Generator) -> Chain:
    """Take in the patterns that were born, drop those that died, and draw everything central."""
    width, alive = len(usage.users), np.flatnonzero(usage.users)
    if width > len(parameters.labels):
        parameters = parameters.extend(np.zeros((len(parameters.task_rates), width - len(parameters.labels))))
    if len(alive) < width:
        parameters = parameters.select(alive)
        usage = Usage(**{name: values[..., alive] for name, values in vars(usage).items()})
    scales = np.ones(len(alive))
    parameters = draw_buffet(parameters, usage, priors, rng)
    if len(usage.allocated):
        parameters = draw_task_rates(draw_loadings(parameters, usage, priors, rng), priors, rng)
        scales = draw_scales(parameters, usage, priors, rng)
        parameters = parameters.replace(loadings=parameters.loadings / scales)
    return chain.replace(parameters=parameters, mixing=np.eye(width)[:, alive] * scales, holders=usage.holders)
