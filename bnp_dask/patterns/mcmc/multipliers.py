"""The global step for what multiplies a whole rate: children's paces, sites' scales and the noise.

Gamma(shape, rate) throughout. The paper's model has none of them.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from bnp_dask.patterns.mcmc.hyperparameters import gamma_log_likelihood, update_hyperparameter, walk_scales
from bnp_dask.patterns.model.ladder import mean_rung
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY


def _draw_about_one(
    name: str, shape: np.ndarray, rate: np.ndarray, hyper: dict[str, float], priors: Priors, rng: Generator
) -> np.ndarray:
    """Gamma(a + shape, a + rate), and then steps of the prior's shape a, which has this name."""
    drawn = np.maximum(rng.standard_gamma(hyper[name] + shape) / (hyper[name] + rate), TINY)
    fit = gamma_log_likelihood(drawn.size, drawn.sum(), np.log(drawn).sum())
    update_hyperparameter(name, hyper, priors, lambda a: fit(a, 1), drawn.size / 2, rng)
    return drawn


def draw_paces(parameters: Parameters, sums: np.ndarray, priors: Priors, rng: Generator) -> Parameters:
    """log h ~ Normal(log P + x'β, 1 / c) is a regression. β is drawn with the sites' P summed out, and then each P.

    β is standard normal, and log P has the precision a. With one site, P is 1. Then the precisions take steps:
    `site_shape` a and `level_shape` c. `sums` is `Sweep.paces`.
    """
    hyper, centres, (children, totals) = dict(parameters.hyper), np.zeros(len(sums)), (sums[:, 0, 0], sums[:, 0, 1:])

    def update_precision(name: str, count: float, scatter: float) -> None:
        update_hyperparameter(name, hyper, priors, lambda c: (count * math.log(c) - c * scatter) / 2, count / 2, rng, 3)

    level, squares = hyper["level_shape"], sums[:, 1:, 1:].sum(axis=0)
    precisions = hyper["site_shape"] + level * children
    within = level * squares - (len(sums) > 1) * level**2 * (totals.T / precisions) @ totals
    root = np.linalg.cholesky(within[1:, 1:] + np.eye(len(within) - 1))
    slopes = np.linalg.solve(root.T, np.linalg.solve(root, within[1:, 0]) + rng.standard_normal(len(root)))
    left = np.append(1, -slopes)
    if len(sums) > 1:
        centres = rng.normal(level * totals @ left / precisions, precisions**-0.5)
    update_precision("site_shape", len(centres) * (len(sums) > 1), float(centres @ centres))
    scatter = left @ squares @ left - 2 * centres @ totals @ left + children @ centres**2
    update_precision("level_shape", children.sum(), scatter)
    return parameters.replace(site_paces=np.exp(centres), pace_slopes=slopes, hyper=hyper)


def draw_site_scales(
    parameters: Parameters, totals: np.ndarray, exposure: np.ndarray, priors: Priors, rng: Generator
) -> Parameters:
    """s ~ Gamma(a + Σ_n x, a + Σ_n g m λ / s), by (site, task). With one site they are 1."""
    hyper = dict(parameters.hyper)
    if len(totals) == 1:  # Its shape still follows the prior, which a later fit of several sites may take over.
        update_hyperparameter("site_task_shape", hyper, priors, lambda _: 0.0, 0, rng, 1)
        return parameters.replace(hyper=hyper)
    expected = np.vecdot(exposure, parameters.loadings) / parameters.site_scales
    scales = _draw_about_one("site_task_shape", totals, expected, hyper, priors, rng)
    return parameters.replace(site_scales=scales, hyper=hyper)


def _log_prior_ratio(parameters: Parameters, steps: np.ndarray, priors: Priors) -> np.ndarray:
    """By task, of `parameters.rescaled(exp(steps))`. The patterns' loadings keep their place in their prior."""
    hyper = parameters.hyper
    background = steps - parameters.loadings[:, 0] / hyper["background_mean"] * np.expm1(steps)
    rates = steps + parameters.task_rates * hyper["loading_mean"] * np.expm1(-steps)
    return priors.background * hyper["background_shape"] * background - hyper["task_shape"] * rates


def draw_struggle(parameters: Parameters, noises: np.ndarray, priors: Priors, rng: Generator) -> Parameters:
    """A Metropolis move of each task's odds of a struggle, given how many of its cells are one.

    The loadings follow the ladder's mean, so that no cell's mean changes.
    """
    (cells, struggles, _), odds, spread = noises, parameters.struggle, parameters.hyper["struggle_spread"]
    steps = 2.4 * rng.standard_normal(len(odds)) / np.sqrt(struggles + spread**-2)
    proposed, offset = odds * np.exp(steps), np.log(odds / parameters.hyper["struggle_median"])
    stretch = mean_rung.py_func(proposed) / mean_rung.py_func(odds)
    gains = struggles * steps - cells * np.log((1 + proposed) / (1 + odds)) - steps * (offset + steps / 2) / spread**2
    accepted = gains + _log_prior_ratio(parameters, np.log(stretch), priors) > -rng.standard_exponential(len(odds))
    return parameters.rescaled(np.where(accepted, stretch, 1)).replace(struggle=np.where(accepted, proposed, odds))


def draw_dispersion(parameters: Parameters, noises: np.ndarray, rng: Generator) -> Parameters:
    """A Metropolis move of each task's r, given its cells' g ~ Gamma(r, r)."""
    (cells, _, total), old, spread = noises, parameters.dispersion, parameters.hyper["dispersion_spread"]
    steps = 2.4 * rng.standard_normal(len(old)) / np.sqrt(cells / 2 + spread**-2)
    new, offset = old * np.exp(steps), np.log(old / parameters.hyper["dispersion_median"])
    gains = cells * (new * np.log(new) - old * np.log(old) - gammaln(new) + gammaln(old)) + (new - old) * total
    accepted = gains - steps * (offset + steps / 2) / spread**2 > -rng.standard_exponential(len(old))
    return parameters.replace(dispersion=np.where(accepted, new, old))


def stretch_paces(parameters: Parameters, sums: np.ndarray, rng: Generator) -> float:
    """Metropolis moves to c h and w / c, which the likelihood does not see. Returns c."""
    hyper, n_tasks, children = parameters.hyper, len(parameters.task_rates), sums[:, 0, 0].sum()
    offset = (sums[:, 0, 1:] @ np.append(1, -parameters.pace_slopes)).sum()
    offset -= sums[:, 0, 0] @ np.log(parameters.site_paces)
    slope = n_tasks * (hyper["task_shape"] - hyper["background_shape"]) - hyper["level_shape"] * offset
    up = hyper["task_shape"] * hyper["loading_mean"] * parameters.task_rates.sum()
    down = hyper["background_shape"] * parameters.loadings[:, 0].sum() / hyper["background_mean"]
    precision = hyper["level_shape"] * children
    terms = np.array([[slope], [up], [down], [precision], [precision + 4 * n_tasks]])
    return math.exp(walk_scales(*terms, rng)[0])
