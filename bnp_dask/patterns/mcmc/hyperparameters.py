"""The Metropolis update that every hyperparameter takes."""

import math
from collections.abc import Callable

from numpy.random import Generator

from bnp_dask.patterns.model.priors import Priors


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
