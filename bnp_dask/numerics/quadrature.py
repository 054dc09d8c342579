"""Integrals against a normal distribution."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

Rule = tuple[np.ndarray, np.ndarray]
"""Nodes (node, dimension) and their weights, for a standard normal."""

REACH, MOST_DOUBLINGS = 6, 5


def _hermite(count: int) -> Rule:
    nodes, weights = hermegauss(count)
    return nodes[:, None], weights / weights.sum()


def _axes(size: int) -> Rule:
    """Exact to degree 3."""
    return np.sqrt(size) * np.vstack([np.eye(size), -np.eye(size)]), np.full(2 * size, 0.5 / size)


def _hexagon() -> Rule:
    """Exact to degree 5."""
    angles = np.arange(6) * np.pi / 3
    ring = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([np.zeros(2), ring]), np.append(0.5, np.full(6, 1 / 12))


def _product(one: Rule, other: Rule) -> Rule:
    first, second = np.indices((len(one[1]), len(other[1]))).reshape(2, -1)
    return np.hstack([one[0][first], other[0][second]]), one[1][first] * other[1][second]


@cache
def cubature(size: int, rough: bool) -> Rule:
    """The first dimensions get the most nodes, and from the fourth on the count grows only linearly."""
    if size == 0:
        return np.zeros((1, 0)), np.ones(1)
    if rough:
        factors = [_hermite(5)] if size == 1 else [_hexagon()] if size == 2 else [_hermite(3), _axes(size - 1)]
    elif size <= 3:
        factors = list(map(_hermite, ((15,), (7, 5), (7, 3, 3))[size - 1]))
    else:
        factors = [_hermite(5), _hermite(3), _axes(size - 2)]
    return reduce(_product, factors)


def normal_mean(
    function: Callable[..., np.ndarray],
    mean: np.ndarray,
    sd: np.ndarray,
    width: np.ndarray | float,
    *by_row: np.ndarray,
    in_logs: bool = False,
) -> np.ndarray:
    """E function(η, *by_row) for each row's η ~ Normal(mean, sd²), by the trapezoid rule.

    Its error falls exponentially once nodes are closer than the `width` over which the function changes.
    """
    ratio, out = np.nan_to_num(sd / width), np.empty(len(mean))
    doublings = np.where(ratio < 1e-4, -1, np.ceil(np.log2(np.clip(ratio, 1, 2**MOST_DOUBLINGS))))
    for tier in np.unique(doublings):
        scores = np.zeros(1) if tier < 0 else np.linspace(-REACH, REACH, 2 * REACH * 2 ** int(tier) + 1)
        weights, chosen = np.exp(-(scores**2) / 2), np.flatnonzero(doublings == tier)
        weights /= weights.sum()
        for rows in np.array_split(chosen, 1 + len(chosen) * len(scores) // 2**16):
            values = function(mean[rows, None] + sd[rows, None] * scores, *(each[rows, None] for each in by_row))
            out[rows] = logsumexp(values, axis=1, b=weights) if in_logs else values @ weights
    return out
