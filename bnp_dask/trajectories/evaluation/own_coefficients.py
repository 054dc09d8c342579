"""Each subject's own coefficients: their bands' and their random effects, averaged over the bands."""

import numpy as np

from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.local_step import Statistics
from bnp_dask.trajectories.outcomes.base import Outcome
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS


def _terms(mixture: Mixture, outcome: Outcome) -> list[str]:
    """Those in which two subjects of a class can differ."""
    by_band = [] if mixture.grouping.is_one_each else np.array(outcome.units.fixed.terms)[~outcome.shared].tolist()
    return list(dict.fromkeys([*by_band, *outcome.units.random.terms]))


def column_names(mixture: Mixture) -> list[str]:
    return [
        f"{o.name}_{term}{end}" for o in mixture.design.outcomes for term in _terms(mixture, o) for end in ("", "_sd")
    ]


def own_coefficients(mixture: Mixture, statistics: Statistics, in_bands: np.ndarray) -> np.ndarray:
    """(subject, column), from responsibilities (subject, band)."""
    columns, weights = [], in_bands.T[..., None]
    for outcome, held, expected in zip(
        mixture.design.outcomes, statistics.outcomes, mixture.bands.outcomes, strict=True
    ):
        units, terms = outcome.units, np.array(_terms(mixture, outcome), object)[:, None]
        is_fixed, is_random = (terms == np.array(basis.terms, object) for basis in (units.fixed, units.random))
        lever = units.scale * is_fixed @ units.fixed.to_user
        means = (expected[COEFFICIENTS].to_user(units)[0] @ is_fixed.T)[:, None]
        variances = np.vecdot(lever @ expected[COEFFICIENTS].covariance[0], lever)[:, None]
        if outcome.n_effects:
            effects, covariances = (values[:, : len(in_bands)] for values in outcome.own_effects(held, expected))
            lever = units.scale * is_random @ units.random.to_user
            means = means + effects @ lever.T
            variances = variances + np.tensordot(covariances, lever.T[:, None] * lever.T, 2)
        mean = (weights * means).sum(axis=0)
        sd = np.sqrt((weights * (variances + (means - mean) ** 2)).sum(axis=0))
        columns.append(np.stack([mean, sd], axis=-1).reshape(len(in_bands), 2 * len(terms)))
    return np.hstack(columns)
