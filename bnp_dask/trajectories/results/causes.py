"""Why a class needs several bands: what they differ in, and what the residuals show."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bnp_dask.trajectories.design.recipe import Predictors
from bnp_dask.trajectories.outcomes.base import Expected, Outcome
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.curves import followed
from bnp_dask.trajectories.results.posterior import Posterior, mean_curves
from bnp_dask.trajectories.results.setting import Setting

LEVELS = "levels of {} that are not spread normally"
SLOPES = "slopes of {} that are not spread normally"
OWN_LEVELS = "subjects' own levels of {}, which no random effect describes"
OWN_SLOPES = "subjects' own slopes of {}, which no random effect describes"
SKEW = "skewed residuals of {}"
GROWING = "noise in {} that grows with time"
SHRINKING = "noise in {} that shrinks with time"
TAILS = "noise in {} that has heavy tails, or differs between subjects"
OWN_SPREAD = "noise in {} that differs between subjects"

APART = 0.15
"""The variance between bands, over that of a measurement within one."""
UNEQUAL_NOISE = 0.12
"""The standard deviation between bands of the log residual spread."""
SKEWED, HEAVY, TREND = 0.3, 0.1, 1.3
"""Skewness, excess kurtosis, and the ratio of residual spreads in the last and the first third of the visits."""


def _variance(values: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (values - weights @ values) ** 2)


def _noise_of_link(outcome: Outcome, expected: Expected, at: Predictors, weights: np.ndarray) -> float:
    """The variance of one visit on the scale of the link: the logistic's, or that of a count's logarithm."""
    if outcome.family.levels:
        return np.pi**2 / 3
    return float(1 / (weights @ mean_curves(outcome, expected, at).mean(axis=1) + 0.5))


def _of_residuals(tree: xr.DataTree, d: int) -> tuple[list[str], bool]:
    """The departures that are clear beyond chance, and whether the bands have left heavy tails."""
    visits, middles = schema.HISTOGRAM.read(tree)[d], schema.RESIDUAL_BINS.read(tree)
    total, weights = visits.sum(), visits / visits.sum()
    scores = (middles - weights @ middles) / np.sqrt(max(_variance(middles, weights), 1e-12))
    found = [SKEW] * bool(abs(weights @ scores**3) > max(SKEWED, 3 * np.sqrt(6 / total)))
    counts, _, squares, _ = schema.RESIDUALS.read(tree)[:, d]
    reached = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)
    early, late = reached < 1 / 3, reached > 2 / 3
    if squares[early].sum() and squares[late].sum():
        trend = np.log(squares[late].sum() / counts[late].sum() * counts[early].sum() / squares[early].sum()) / 2
        if abs(trend) > max(np.log(TREND), 3 * np.sqrt(3 / total)):
            found.append(GROWING if trend > 0 else SHRINKING)
    return found, bool(weights @ scores**4 > 3 + HEAVY)


def _causes(tree: xr.DataTree, posterior: Posterior, setting: Setting, k: int) -> Iterator[tuple[str, str]]:
    """Each cause with its target. A level is the curve's start, and a slope its change over the follow-up."""
    times, weights = followed(setting, schema.FOLLOW_UP.read(tree)[k], 10), posterior.weights[k]
    predictors, contrasts = setting.predictors(times[[0, -1]]), np.array([[1, 0], [-1, 1]])
    for d, (outcome, expected) in enumerate(zip(posterior.design.outcomes, posterior.model.outcomes, strict=True)):
        units, found = outcome.units, []
        means = contrasts @ predictors.fixed.to_numpy() @ expected[COEFFICIENTS].to_user(units)[0].T
        spreads = expected[RESIDUAL].to_user(units)[0] if RESIDUAL in expected else None
        within = np.array([1, 2]) * (
            _noise_of_link(outcome, expected, predictors, weights) if spreads is None else weights @ spreads**2
        )
        if outcome.n_effects:
            z = contrasts @ predictors.random[units.random.terms].to_numpy()
            within += weights @ np.vecdot(z @ expected[EFFECTS].to_user(units)[0], z)
        names = (LEVELS if outcome.n_effects else OWN_LEVELS, SLOPES if outcome.n_effects > 1 else OWN_SLOPES)
        found += [name for name, m, w in zip(names, means, within, strict=True) if _variance(m, weights) > APART * w]
        if spreads is not None:
            departures, is_heavy = _of_residuals(tree, d)
            if _variance(np.log(spreads), weights) > UNEQUAL_NOISE**2:
                found += departures or [TAILS if is_heavy else OWN_SPREAD]
            elif found or len(posterior.design.outcomes) == 1:
                found += departures
        yield from ((cause, outcome.name) for cause in found)


def causes_of_bands(tree: xr.DataTree) -> dict[int, dict[str, list[str]]]:
    """By the id of each class that has several bands: the targets that show each cause."""
    posterior = Posterior.from_tree(tree)
    setting, found = Setting.of(posterior.design.recipe, tree), dict[int, dict[str, list[str]]]()
    for k in np.flatnonzero(np.bincount(posterior.grouping.classes) > 1):
        own = found[schema.summary_of(tree)["components"][k]] = {}
        for cause, target in _causes(tree, posterior, setting, int(k)):
            own.setdefault(cause, []).append(target)
    return found
