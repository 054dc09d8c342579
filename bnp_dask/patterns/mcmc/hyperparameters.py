"""The Metropolis update that every hyperparameter takes."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import kernel
from bnp_dask.patterns.model.priors import Priors

SCALE_STEPS = 12


def update_hyperparameter(
    name: str,
    hyper: dict[str, float],
    priors: Priors,
    log_likelihood: Callable[[float], float],
    information: float,
    rng: Generator,
    steps: int = 2,
) -> None:
    """A random walk on log θ, whose target is `log_likelihood` and a normal prior. It changes `hyper` in place.

    `information` is roughly the likelihood's curvature in log θ, and sets the step.
    """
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


def gamma_log_likelihood(count: float, total: float, total_log: float) -> Callable[[float, float], float]:
    """The log likelihood of a gamma's shape and mean, from sums of its draws."""
    return lambda shape, mean: (
        count * (shape * math.log(shape / mean) - math.lgamma(shape)) + shape * (total_log - total / mean)
    )


@kernel
def walk_scales(
    slope: np.ndarray, up: np.ndarray, down: np.ndarray, precision: np.ndarray, curvature: np.ndarray, rng: Generator
) -> np.ndarray:
    """Random walks from t = 0, whose targets have the log density slope t - up eᵗ - down e⁻ᵗ - precision t² / 2.

    They cost no pass over the data, so they take enough steps to forget their start.
    """
    logs = np.zeros(len(slope))
    for k in range(len(slope)):
        height = -up[k] - down[k]
        for _ in range(SCALE_STEPS):
            t = logs[k] + 2.4 * rng.standard_normal() / math.sqrt(curvature[k])
            proposed = slope[k] * t - up[k] * math.exp(t) - down[k] * math.exp(-t) - precision[k] * t * t / 2
            if proposed - height > -rng.standard_exponential():
                logs[k], height = t, proposed
    return logs
