"""Corrected means as tables: each group's, and each pair's difference."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bnp_dask.numerics.normal import Z95, two_sided
from bnp_dask.relations.correction import Means

Division = list[dict[str, Any]]
"""Groups of which a subject is in exactly one, each as the columns that name it."""


def _figures(name: str, mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    se = np.sqrt(np.maximum(variance, 0))
    return {name: mean, "se": se, "lower": mean - Z95 * se, "upper": mean + Z95 * se}


def all_alike(found: Means) -> float:
    """The p-value of Wald's test."""
    n_groups, width = found.means.shape
    if n_groups < 2:
        return np.nan
    contrasts = np.kron(np.diff(np.eye(n_groups), axis=0), np.eye(width))
    gaps, spread = contrasts @ found.means.ravel(), contrasts @ found.covariance @ contrasts.T
    freedom = np.linalg.matrix_rank(spread, rtol=1e-9, hermitian=True)
    return (
        float(chdtrc(freedom, gaps @ np.linalg.pinv(spread, rtol=1e-9, hermitian=True) @ gaps)) if freedom else np.nan
    )


def mean_table(variable: str, levels: Sequence[str], groups: Division, found: Means) -> pd.DataFrame:
    """A group with too few subjects has no figures."""
    means, variances = np.full((2, len(groups), len(levels)), np.nan)
    means[found.shown], variances[found.shown] = found.means, np.diag(found.covariance).reshape(found.means.shape)
    keys = pd.DataFrame({"variable": variable, "level": level} | group for level in levels for group in groups)
    figures = _figures("mean", means.T.ravel(), variances.T.ravel())
    return keys.assign(**figures, p_value=all_alike(found), subjects=found.subjects)


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    return np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)[np.argsort(order)]


def contrast_table(variable: str, levels: Sequence[str], groups: Division, found: Means) -> pd.DataFrame:
    """Each group less each earlier one."""
    keys, contrasts, unit = [], [], np.eye(found.means.size).reshape(*found.means.shape, found.means.size)
    for place, level in enumerate(levels):
        for other, one in combinations(range(len(found.shown)), 2):
            ours, theirs = groups[found.shown[one]], groups[found.shown[other]]
            others = {f"other_{name}": value for name, value in theirs.items() if value != ours[name]}
            keys.append({"variable": variable, "level": level} | ours | others)
            contrasts.append(unit[one, place] - unit[other, place])
    lever = np.reshape(contrasts, (len(keys), found.means.size))
    figures = _figures("difference", lever @ found.means.ravel(), np.vecdot(lever @ found.covariance, lever))
    p_values = two_sided(figures["difference"], figures["se"])
    adjusted = np.concatenate([holm(part) for part in np.split(p_values, len(levels))])
    return pd.DataFrame(keys).assign(**figures, p_value=p_values, p_holm=adjusted)


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """With the columns that name groups first, whichever tables have them."""
    table = pd.concat(tables, ignore_index=True)
    figures = list(tables[0].loc[:, "mean" if "mean" in table else "difference" :])
    return pd.concat([table.drop(columns=figures).convert_dtypes(), table[figures]], axis=1)
