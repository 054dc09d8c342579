"""Linear algebra on strips: `STRIP` subjects side by side on the last axis, which fill the processor's vectors."""

import math

import numpy as np

from bnp_dask.numerics.jit import helper

STRIP = 128
_LINE = 8
"""Numbers in a cache line."""


def new_strips(*shape: int, fill: float | None = 0.0) -> np.ndarray:
    """An array (*shape, STRIP) that starts on a cache line. Scratch needs no `fill`."""
    size = math.prod(shape) * STRIP
    flat = np.empty(size + _LINE) if fill is None else np.full(size + _LINE, fill)
    start = -(flat.__array_interface__["data"][0] // 8) % _LINE
    return flat[start : start + size].reshape(*shape, STRIP)


def count_strips(n_subjects: int) -> int:
    return -(-n_subjects // STRIP)


def by_subject(strips: np.ndarray) -> np.ndarray:
    """(strip, row, STRIP) as (row, subject)."""
    return strips.transpose(1, 0, 2).reshape(strips.shape[1], len(strips) * STRIP)


@helper
def place(a: int, b: int, size: int) -> int:
    """Where entry (a, b) of a symmetric matrix is packed."""
    low, high = min(a, b), max(a, b)
    return low * (2 * size - low - 1) // 2 + high


@helper
def fill(out: np.ndarray, at: int, value: float) -> None:
    for j in range(STRIP):
        out[at, j] = value


@helper
def add_product(out: np.ndarray, at: int, weights: np.ndarray, values: np.ndarray, first: int) -> None:
    """out[at] += weights @ values[first:]. At these sizes it is three times as fast as BLAS."""
    whole = len(weights) // 4 * 4
    for f in range(0, whole, 4):
        a, b, c, d, i = weights[f], weights[f + 1], weights[f + 2], weights[f + 3], first + f
        for j in range(STRIP):
            out[at, j] += a * values[i, j] + b * values[i + 1, j] + c * values[i + 2, j] + d * values[i + 3, j]
    for f in range(whole, len(weights)):
        a = weights[f]
        for j in range(STRIP):
            out[at, j] += a * values[first + f, j]


@helper
def add_weighted(sums: np.ndarray, values: np.ndarray, first: int, by: np.ndarray, at: int) -> None:
    """sums += values[first:] @ by[at]."""
    whole = len(sums) // 4 * 4
    for f in range(0, whole, 4):
        a, b, c, d, i = 0.0, 0.0, 0.0, 0.0, first + f
        for j in range(STRIP):
            weight = by[at, j]
            a, b = a + weight * values[i, j], b + weight * values[i + 1, j]
            c, d = c + weight * values[i + 2, j], d + weight * values[i + 3, j]
        sums[f] += a
        sums[f + 1] += b
        sums[f + 2] += c
        sums[f + 3] += d
    for f in range(whole, len(sums)):
        a = 0.0
        for j in range(STRIP):
            a += by[at, j] * values[first + f, j]
        sums[f] += a


@helper
def sweep(entries: np.ndarray, first: int, size: int, determinant: np.ndarray) -> None:
    """Turn each subject's packed matrix, from row `first` on, into minus its inverse, by the sweep operator."""
    fill(determinant, 0, 1.0)
    for pivot in range(size):
        corner = first + place(pivot, pivot, size)
        for j in range(STRIP):
            determinant[0, j] *= entries[corner, j]
            entries[corner, j] = -1 / entries[corner, j]
        for a in range(size):
            side = first + place(a, pivot, size)
            for b in range(a, size):
                at, other = first + place(a, b, size), first + place(b, pivot, size)
                if a != pivot and b != pivot:
                    for j in range(STRIP):
                        entries[at, j] += entries[side, j] * entries[other, j] * entries[corner, j]
            if a != pivot:
                for j in range(STRIP):
                    entries[side, j] *= entries[corner, j]
