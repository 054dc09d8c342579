"""Metropolis moves of the dispersions and loadings, with the noise g and the split summed out.

`propose` comes before a sweep, the shards score the proposal, and `accept_proposal` decides.
"""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.patterns.mcmc.global_step import prior_rates
from bnp_dask.patterns.mcmc.hyperparameters import update_hyperparameter
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY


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


def _log_prior(candidate: Parameters) -> np.ndarray:
    """By task, of log w and log r, up to a constant."""
    hyper, logs = candidate.hyper, np.log(candidate.loadings)
    density = hyper["background_shape"] * logs[:, 0] + hyper["loading_shape"] * logs[:, 1:].sum(axis=1)
    density -= (prior_rates(candidate, hyper) * candidate.loadings).sum(axis=1)
    return density - 0.5 * (np.log(candidate.dispersion / hyper["dispersion_median"]) / hyper["dispersion_spread"]) ** 2


def accept_proposal(
    parameters: Parameters, proposal: Parameters, gains: np.ndarray, priors: Priors, rng: Generator
) -> Parameters:
    """Accept each task with probability min(1, exp(gain) × prior ratio), from log likelihood `gains` by task.

    A move of all the dispersions with their median stands or falls whole.
    """
    name = "dispersion_median"
    if proposal.hyper[name] != parameters.hyper[name]:
        before, after = (priors.log_density(name, math.log(p.hyper[name])) for p in (parameters, proposal))
        return proposal if gains.sum() + after - before > -rng.standard_exponential() else parameters
    accepted = gains + _log_prior(proposal) - _log_prior(parameters) > -rng.standard_exponential(len(gains))
    moved = parameters.replace(
        dispersion=np.where(accepted, proposal.dispersion, parameters.dispersion),
        loadings=np.where(accepted[:, None], proposal.loadings, parameters.loadings),
    )
    return moved if priors.poisson else _update_dispersion_prior(moved, priors, rng)


def _update_dispersion_prior(parameters: Parameters, priors: Priors, rng: Generator) -> Parameters:
    """Steps of the median and spread in log r[v] ~ Normal(log median, spread²)."""
    hyper, logs = dict(parameters.hyper), np.log(parameters.dispersion)
    n_tasks, mean, scatter, spread = len(logs), logs.mean(), logs.var(), hyper["dispersion_spread"]

    def fit(median: float, spread: float) -> float:
        return -n_tasks * (math.log(spread) + (scatter + (mean - math.log(median)) ** 2) / (2 * spread**2))

    update_hyperparameter("dispersion_median", hyper, priors, lambda m: fit(m, spread), n_tasks / spread**2, rng)
    median = hyper["dispersion_median"]
    update_hyperparameter("dispersion_spread", hyper, priors, lambda s: fit(median, s), 2 * n_tasks, rng)
    return parameters.replace(hyper=hyper)
