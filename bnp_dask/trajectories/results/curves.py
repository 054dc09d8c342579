"""The classes' curves over time, and the centiles of their subjects around them, in the targets' own units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bnp_dask.trajectories.outcomes.predictive import NormalMixture
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.trajectories.results.setting import Setting

CENTILES = (3, 10, 25, 50, 75, 90, 97)
CENTILE_POINTS = 25


def is_beyond(times: np.ndarray, follow_up: np.ndarray) -> np.ndarray:
    """Of (..., end) ranges, at either end. Their bounds come from bins, so a tie counts as inside."""
    margin = 1e-9 * (follow_up[..., 1] - follow_up[..., 0])
    return (times < follow_up[..., 0] - margin) | (times > follow_up[..., 1] + margin)


def followed(setting: Setting, follow_up: np.ndarray, points: int) -> np.ndarray:
    """Times over which any class was followed, and at which the formula has a value."""
    times = setting.grid((follow_up.min(), follow_up.max()), points)
    return times[setting.predictors(times).are_finite]


def keyed(setting: Setting, keys: dict[str, object], times: np.ndarray, **figures: np.ndarray) -> pd.DataFrame:
    """A row for each combination of the keys and each time. `figures` have an axis for each."""
    axes = [*keys.values(), times if setting.time else np.full(len(times), np.nan)]
    index = pd.MultiIndex.from_product(axes, names=[*keys, "time"])
    return pd.DataFrame({name: np.ravel(values) for name, values in figures.items()}, index).reset_index()


def curve_table(
    posterior: Posterior, setting: Setting, ids: np.ndarray, follow_up: np.ndarray, times: np.ndarray
) -> pd.DataFrame:
    mean, lower, upper = posterior.curves(setting.values(times), len(times))
    beyond = np.broadcast_to(is_beyond(times, follow_up[:, None, None]) & bool(setting.time), mean.shape)
    keys = {"component": ids, "target": setting.recipe.targets}
    return keyed(setting, keys, times, mean=mean, lower=lower, upper=upper, beyond_follow_up=beyond)


def centiles(posterior: Posterior, setting: Setting, times: np.ndarray) -> Iterator[np.ndarray]:
    """For each target: (class; of subjects' own curves, or of single values; centile; time)."""
    predictors = setting.predictors(times)
    for outcome, expected in zip(posterior.design.outcomes, posterior.model.outcomes, strict=True):
        units, family, found = outcome.units, outcome.family, []
        means = predictors.linear(expected[COEFFICIENTS].to_user(units)[0], family)
        between, noise = outcome.between(expected, predictors.random), outcome.noise(expected)[0]
        for weights in posterior.weights:
            own = weights > 0
            shares = np.broadcast_to(weights[own, None], means[own].shape)
            curves = NormalMixture(shares, means[own], np.sqrt(between[own]) + 1e-9 * units.scale)
            values = family.predictive(shares, means[own], between[own], noise[own, None])
            linear = np.array([curves.quantile(c / 100) for c in CENTILES])
            found.append([family.mean(linear, 0.0, weights @ noise), [values.quantile(c / 100) for c in CENTILES]])
        yield np.array(found)


def centile_table(posterior: Posterior, setting: Setting, ids: np.ndarray, follow_up: np.ndarray) -> pd.DataFrame:
    times = followed(setting, follow_up, CENTILE_POINTS)
    found = np.stack(list(centiles(posterior, setting, times)), axis=2)
    keys = {"component": ids, "target": setting.recipe.targets, "centile": CENTILES}
    return keyed(setting, keys, times, curve=found[:, 0], value=found[:, 1])
