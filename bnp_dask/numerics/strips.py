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
    start = -(flat.ctypes.data // 8) % _LINE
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
def _four(f: int, size: int) -> tuple[int, int, int, int]:
    """Four places from f on. Past the end the last repeats, since a loop over fewer costs nearly as much."""
    return f, min(f + 1, size - 1), min(f + 2, size - 1), min(f + 3, size - 1)


@helper
def add_product(out: np.ndarray, at: int, weights: np.ndarray, values: np.ndarray, first: int) -> None:
    """out[at] += weights @ values[first:]. At these sizes it is three times as fast as BLAS."""
    for start in range(0, len(weights), 4):
        e, f, g, h = _four(start, len(weights))
        a, b, c, d = weights[e], weights[f] * (f > e), weights[g] * (g > f), weights[h] * (h > g)
        e, f, g, h = first + e, first + f, first + g, first + h
        for j in range(STRIP):
            out[at, j] += a * values[e, j] + b * values[f, j] + c * values[g, j] + d * values[h, j]


@helper
def add_weighted(sums: np.ndarray, values: np.ndarray, first: int, by: np.ndarray, at: int) -> None:
    """sums += values[first:] @ by[at]."""
    for start in range(0, len(sums), 4):
        (e, f, g, h), a, b, c, d = _four(start, len(sums)), 0.0, 0.0, 0.0, 0.0
        for j in range(STRIP):
            weight = by[at, j]
            a, b = a + weight * values[first + e, j], b + weight * values[first + f, j]
            c, d = c + weight * values[first + g, j], d + weight * values[first + h, j]
        sums[e] += a
        sums[f] += b * (f > e)
        sums[g] += c * (g > f)
        sums[h] += d * (h > g)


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
