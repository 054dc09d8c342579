"""Metropolis moves of the noise and of the loadings, with g and the split summed out.

The centre proposes, the shards score the proposal, and the centre decides.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bnp_dask.patterns.mcmc.global_step import prior_rates, prior_shapes
from bnp_dask.patterns.mcmc.hyperparameters import update_hyperparameter
from bnp_dask.patterns.mcmc.scoring import AT_ONCE, Scores, offer_loadings
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.priors import Priors

NOISE = ("dispersion", "struggle")
"""Each is log-normal over tasks, with a `_median` and a `_spread` among the hyperparameters."""
TOGETHER = (None, "dispersion", "struggle", None, "dispersion")
"""By turns, which of them moves in all tasks at once. With neither, each task's own take a step."""


def _information(parameters: Parameters, name: str, observed: np.ndarray) -> np.ndarray:
    """By task, roughly what the counts tell about the logarithm."""
    rates = parameters.mean_rates
    if name == "dispersion":
        return 0.4 * observed * (rates / (rates + parameters.dispersion)) ** 2
    return 0.3 * observed * np.minimum(parameters.struggle, 0.1) * rates / (rates + 1)


class NoiseMove:
    """A random walk on the logarithms, with the rungs summed out too."""

    def __init__(self, parameters: Parameters, turn: int, observed: np.ndarray, priors: Priors, rng: Generator) -> None:
        self._parameters, self._observed, self._priors, self._rng = parameters, observed, priors, rng
        together = TOGETHER[turn % len(TOGETHER)]
        self._together = bool(together and priors.hyper[f"{together}_median"][1] > 0)
        self._names = [] if priors.poisson else [together] if together and self._together else list(NOISE)
        self._steps = {name: rng.normal(0, self._size(parameters, name)) for name in self._names}
        moved = {name: getattr(parameters, name) * np.exp(step) for name, step in self._steps.items()}
        medians = {f"{name}_median": step for name, step in self._steps.items() if self._together}
        hyper = parameters.hyper | {name: parameters.hyper[name] * math.exp(step) for name, step in medians.items()}
        self.proposal = parameters.replace(**moved, hyper=hyper)

    def _size(self, start: Parameters, name: str) -> Any:
        information = _information(start, name, self._observed)
        if self._together:
            return 2.4 / math.sqrt(information.sum() + 4)
        return 1.7 / np.sqrt(information + start.hyper[f"{name}_spread"] ** -2)

    def _log_density(self, start: Parameters, name: str) -> Any:
        """Of the prior at `start` and the step from it, by task unless they move together."""
        size, median = self._size(start, name), start.hyper[f"{name}_median"]
        step = -np.log(size) - (self._steps[name] / size) ** 2 / 2
        if self._together:
            return step + self._priors.log_density(f"{name}_median", math.log(median))
        return step - (np.log(getattr(start, name) / median) / start.hyper[f"{name}_spread"]) ** 2 / 2

    def decide(self, gains: np.ndarray) -> Parameters:
        """From the log likelihood's `gains` by task. Then the medians and spreads take steps."""
        old, new = self._parameters, self.proposal
        ratios = gains.sum(keepdims=True) if self._together else gains
        ratios = ratios + sum(self._log_density(new, name) - self._log_density(old, name) for name in self._names)
        accepted = ratios > -self._rng.standard_exponential(len(ratios))
        noise = {name: np.where(accepted, getattr(new, name), getattr(old, name)) for name in self._names}
        hyper = dict((new if accepted.all() else old).hyper)
        for name, values in noise.items():
            _update_prior(name, np.log(values), hyper, self._priors, self._rng)
        return old.replace(**noise, hyper=hyper)


class LoadingsMove:
    """See `scoring.py`."""

    def __init__(self, parameters: Parameters, scores: Scores, priors: Priors, rng: Generator) -> None:
        self._parameters, self._rng, shape = parameters, rng, parameters.loadings.shape
        self._moving = rng.random(shape) < AT_ONCE / shape[1]
        self._moving[:, 0] = priors.background
        self._prior = prior_shapes(parameters), prior_rates(parameters)
        offered = np.where(self._moving, -1, parameters.loadings)
        self._gains = self._ratios(parameters, scores, offered) - scores.log_likelihood
        self.proposal = parameters.replace(loadings=offered)

    def _ratios(self, start: Parameters, scores: Scores, offered: np.ndarray) -> np.ndarray:
        return offer_loadings(start.loadings, scores.derivatives, *self._prior, self._moving, offered, self._rng)

    def decide(self, scores: Scores) -> Parameters:
        """From the proposal's scores."""
        old = self._parameters.loadings
        gains = self._gains + scores.log_likelihood - self._ratios(self.proposal, scores, old.copy())
        accepted = gains > -self._rng.standard_exponential(len(gains))
        return self._parameters.replace(loadings=np.where(accepted[:, None], self.proposal.loadings, old))


def _update_prior(name: str, logs: np.ndarray, hyper: dict[str, float], priors: Priors, rng: Generator) -> None:
    """Steps of the median and spread in logs[v] ~ Normal(log median, spread²)."""
    n_tasks, mean, scatter, spread = len(logs), logs.mean(), logs.var(), hyper[f"{name}_spread"]

    def fit(median: float, spread: float) -> float:
        return -n_tasks * (math.log(spread) + (scatter + (mean - math.log(median)) ** 2) / (2 * spread**2))

    update_hyperparameter(f"{name}_median", hyper, priors, lambda m: fit(m, spread), n_tasks / spread**2, rng)
    median = hyper[f"{name}_median"]
    update_hyperparameter(f"{name}_spread", hyper, priors, lambda s: fit(median, s), 2 * n_tasks, rng)
