"""A normal outcome's pass, compiled. Arrays over subjects are (strip, ..., STRIP).

A strip's `moments` hold, row after row: A'A packed, where A = [X y]; the number of visits; Z'Z packed; and Z'A.
With r = y - X w, each subject's effects u ~ Normal(0, Σ) have M = (Z'Z + Σ^-1 / λ)^-1, mean M Z'r and variance M / λ.
"""

import numpy as np

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.numerics.strips import STRIP, add_product, add_weighted, fill, place, sweep

BLOCK = 32
"""Rows of moments that stay in the processor's cache while every class takes them. Many terms make thousands."""


@helper
def _starts(columns: int, size: int) -> tuple[int, int]:
    """The rows at which Z'Z and Z'A begin."""
    zz = columns * (columns + 1) // 2 + 1
    return zz, zz + size * (size + 1) // 2


@kernel
def sum_visits(offsets: np.ndarray, x: np.ndarray, z: np.ndarray, y: np.ndarray, moments: np.ndarray) -> None:
    columns, size = x.shape[1] + 1, z.shape[1]
    (zz, za), a, own = _starts(columns, size), np.zeros(columns), np.zeros(moments.shape[1])
    for subject in range(len(offsets) - 1):
        for visit in range(offsets[subject], offsets[subject + 1]):
            if np.isnan(y[visit]):
                continue
            for u in range(columns - 1):
                a[u] = x[visit, u]
            a[columns - 1] = y[visit]
            own[zz - 1] += 1
            for u in range(columns):
                for v in range(u, columns):
                    own[place(u, v, columns)] += a[u] * a[v]
            for e in range(size):
                for f in range(e, size):
                    own[zz + place(e, f, size)] += z[visit, e] * z[visit, f]
                for u in range(columns):
                    own[za + e * columns + u] += z[visit, e] * a[u]
        for row in range(len(own)):
            moments[subject // STRIP, row, subject % STRIP], own[row] = own[row], 0.0


@kernel
def score_moments(moments: np.ndarray, linear: np.ndarray, scores: np.ndarray) -> None:
    """Add what is linear in A'A and the visits: (visits (log λ - log 2π) - λ E r'r) / 2."""
    for strip in range(len(moments)):
        for first in range(0, linear.shape[1], BLOCK):
            for row in range(len(linear)):
                add_product(scores[strip], row, linear[row, first : first + BLOCK], moments[strip], first)


@kernel
def sum_moments(moments: np.ndarray, responsibilities: np.ndarray, sums: np.ndarray) -> None:
    for strip in range(len(moments)):
        for first in range(0, sums.shape[1], BLOCK):
            for row in range(len(sums)):
                add_weighted(sums[row, first : first + BLOCK], moments[strip], first, responsibilities[strip], row)


@helper
def _cross_products(moments: np.ndarray, columns: int, size: int, products: np.ndarray) -> None:
    """For each pair of effects (e, f), the symmetric part of (Z'A)[e] (Z'A)[f]', packed."""
    za, width = _starts(columns, size)[1], columns * (columns + 1) // 2
    for e in range(size):
        for f in range(e, size):
            one, other = za + e * columns, za + f * columns
            for u in range(columns):
                for v in range(u, columns):
                    at = place(e, f, size) * width + place(u, v, columns)
                    for j in range(STRIP):
                        straight = moments[one + u, j] * moments[other + v, j]
                        products[at, j] = (straight + moments[other + u, j] * moments[one + v, j]) / 2


@helper
def _invert(moments: np.ndarray, zz: int, ridge: np.ndarray, size: int, out: np.ndarray, spare: np.ndarray) -> None:
    """`out` gets -M, and spare[0] the determinant of M^-1."""
    for pair in range(len(ridge)):
        added = ridge[pair]
        for j in range(STRIP):
            out[pair, j] = moments[zz + pair, j] + added
    sweep(out, 0, size, spare)


@kernel
def invert(moments: np.ndarray, columns: int, size: int, ridges: np.ndarray, out: np.ndarray) -> None:
    """`out` gets -M by (strip, class, packed, STRIP)."""
    zz, spare = _starts(columns, size)[0], np.zeros((1, STRIP))
    for strip in range(len(moments)):
        for k in range(len(ridges)):
            _invert(moments[strip], zz, ridges[k], size, out[strip, k], spare)


@helper
def _pull(residual: np.ndarray, products: np.ndarray, pulls: np.ndarray) -> None:
    """P by (row, packed, STRIP)."""
    width = residual.shape[1]
    for pair in range(pulls.shape[1]):
        for first in range(0, width, BLOCK):
            for row in range(len(residual)):
                if first == 0:
                    fill(pulls[row], pair, 0.0)
                add_product(pulls[row], pair, residual[row, first : first + BLOCK], products, pair * width + first)


@kernel
def score_effects(
    moments: np.ndarray,
    columns: int,
    residual: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    constant: np.ndarray,
    products: np.ndarray,
    inverses: np.ndarray,
    pulls: np.ndarray,
    spare: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add what integrating out the effects gives: (λ tr(M P) + log det M) / 2 + constant, with P = E Z'r r'Z.

    `products`, M and P are kept for `sum_effects`.
    """
    size = len(spare) - 1
    zz = _starts(columns, size)[0]
    for strip in range(len(moments)):
        _cross_products(moments[strip], columns, size, products[strip])
        _pull(residual, products[strip], pulls[strip])
        for row in range(len(residual)):
            inverse, pull, score, added = inverses[strip, row], pulls[strip, row], scores[strip, row], constant[row]
            _invert(moments[strip], zz, ridge[row], size, inverse, spare)
            for j in range(STRIP):
                score[j] += added - log(spare[0, j]) / 2
            for e in range(size):
                for f in range(e, size):
                    pair, weight = place(e, f, size), precision[row] * (0.5 if e == f else 1.0)
                    for j in range(STRIP):
                        inverse[pair, j] = -inverse[pair, j]
                        score[j] += weight * inverse[pair, j] * pull[pair, j]


@helper
def _weighted_row(inverse: np.ndarray, pull: np.ndarray, weights: np.ndarray, e: int, spare: np.ndarray) -> None:
    """spare[1:] gets row e of M P, times the responsibilities."""
    size = len(spare) - 1
    for f in range(size):
        fill(spare, 1 + f, 0.0)
        for g in range(size):
            left, right = place(e, g, size), place(g, f, size)
            for j in range(STRIP):
                spare[1 + f, j] += weights[j] * inverse[left, j] * pull[right, j]


@kernel
def sum_effects(
    precision: np.ndarray,
    products: np.ndarray,
    inverses: np.ndarray,
    pulls: np.ndarray,
    spare: np.ndarray,
    responsibilities: np.ndarray,
    explained: np.ndarray,
    second_moments: np.ndarray,
) -> None:
    """Add A'Z M Z'A, which the effects explain of A'A, and E u u' = M / λ + M P M. It overwrites M."""
    size, width = len(spare) - 1, explained.shape[1]
    for strip in range(len(responsibilities)):
        for row in range(len(precision)):
            inverse, weights = inverses[strip, row], responsibilities[strip, row]
            for e in range(size):
                _weighted_row(inverse, pulls[strip, row], weights, e, spare)
                for f in range(e, size):
                    pair, variance, square = place(e, f, size), 0.0, 0.0
                    for j in range(STRIP):
                        variance += weights[j] * inverse[pair, j]
                    for g in range(size):
                        right = place(g, f, size)
                        for j in range(STRIP):
                            square += spare[1 + g, j] * inverse[right, j]
                    second_moments[row, pair] += square + variance / precision[row]
            for e in range(size):
                for f in range(e, size):
                    pair, times = place(e, f, size), 1.0 if e == f else 2.0
                    for j in range(STRIP):
                        inverse[pair, j] *= times * weights[j]
        for pair in range(inverses.shape[2]):
            for first in range(0, width, BLOCK):
                for row in range(len(precision)):
                    sums = explained[row, first : first + BLOCK]
                    add_weighted(sums, products[strip], pair * width + first, inverses[strip, row], pair)
