"""A pass over visits one by one, compiled for each family.

The visits of a strip of subjects that have the same predictors and target share their work. These distinct visits lie
side by side in `parts` (part, column, STRIP), whose columns are x and last y.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bnp_dask.numerics.jit import helper, kernel, specialised
from bnp_dask.numerics.strips import STRIP, add_product, add_weighted, fill, place

expected_row: Any = None
"""Stands for the family's function of that name."""


@helper
def _squares(parts: np.ndarray, squares: np.ndarray) -> None:
    """x x', packed."""
    terms = parts.shape[1] - 1
    for part in range(len(parts)):
        for a in range(terms):
            for b in range(a, terms):
                at = place(a, b, terms)
                for j in range(STRIP):
                    squares[part, at, j] = parts[part, a, j] * parts[part, b, j]


def _score_visits(
    parts: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    squares: np.ndarray,
    kept: np.ndarray,
    spare: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each visit's expected log likelihood, where x'w ~ Normal(x' mean, x' covariance x).

    `kept` (part, row, 2, STRIP) gets its linear and quadratic coefficients in x'w, for `sum_visits`.
    """
    flat, y = spare.reshape(-1), parts.shape[1] - 1
    for strip in range(len(bounds) - 1):
        first, mine = bounds[strip] - bounds[0], parts[bounds[strip] : bounds[strip + 1]]
        _squares(mine, squares)
        for row in range(len(means)):
            for part in range(len(mine)):
                out = kept[first + part, row]
                fill(out, 0, 0.0)
                fill(out, 1, 0.0)
                add_product(out, 0, means[row], mine[part], 0)
                add_product(out, 1, covariances[row], squares[part], 0)
                for j in range(STRIP):
                    value, slope, curvature = expected_row(mine[part, y, j], out[0, j], out[1, j])
                    spare[part, j], out[0, j], out[1, j] = value, slope + curvature * out[0, j], curvature
            for j in range(STRIP):
                total = 0.0
                for visit in range(offsets[strip * STRIP + j], offsets[strip * STRIP + j + 1]):
                    total += flat[places[visit]]
                scores[strip, row, j] += total


@cache
def score_visits(family_row: Callable[..., Any]) -> Any:
    return specialised(_score_visits, expected_row=family_row)


@kernel
def sum_visits(
    parts: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    squares: np.ndarray,
    kept: np.ndarray,
    spare: np.ndarray,
    responsibilities: np.ndarray,
    gram: np.ndarray,
    linear: np.ndarray,
) -> None:
    """Add each visit's quadratic in w, weighted by its subject's responsibility."""
    flat = spare.reshape(-1)
    for strip in range(len(bounds) - 1):
        first, mine = bounds[strip] - bounds[0], parts[bounds[strip] : bounds[strip + 1]]
        _squares(mine, squares)
        for row in range(len(gram)):
            for part in range(len(mine)):
                fill(spare, part, 0.0)
            for j in range(STRIP):
                weight = responsibilities[strip, row, j]
                for visit in range(offsets[strip * STRIP + j], offsets[strip * STRIP + j + 1]):
                    flat[places[visit]] += weight
            for part in range(len(mine)):
                out = kept[first + part, row]
                for j in range(STRIP):
                    out[0, j] *= spare[part, j]
                    out[1, j] *= spare[part, j]
                add_weighted(linear[row], mine[part], 0, out, 0)
                add_weighted(gram[row], squares[part], 0, out, 1)
