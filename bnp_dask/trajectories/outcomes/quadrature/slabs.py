"""A strip's slabs, and its subjects' log joint density at one value of their effects."""

from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.jit import call, helper, routine
from bnp_dask.numerics.strips import STRIP, fill, place, sweep
from bnp_dask.trajectories.outcomes.quadrature.visits import KEY, LINEAR, N_ROWS, PRESENT, VALUE, A, B

FIXED, LIKELIEST, AVERAGED = range(N_ROWS, N_ROWS + 3)
"""The predictor without the effects; where the search starts; and from there on, the four derivatives' means."""
SLAB_ROWS = AVERAGED + 4
TOTAL, BEST, GAIN, WEIGHT, NORM, ADDED, TAKEN = range(LANE_ROWS := 7)


class Visits(NamedTuple):
    """Slab after slab."""

    starts: np.ndarray
    """Where each slab begins."""
    codes: np.ndarray
    """The key's place in the table of constants, or 0 where there is no visit."""
    offset: np.ndarray
    x: np.ndarray
    """(term, visit)"""
    z: np.ndarray


class Scratch(NamedTuple):
    """All but the slabs are (row, STRIP)."""

    slabs: np.ndarray
    lanes: np.ndarray
    u: np.ndarray
    mode: np.ndarray
    step: np.ndarray
    gradient: np.ndarray
    matrix: np.ndarray
    cross: np.ndarray
    spare: np.ndarray


class Found(NamedTuple):
    """By (strip, row, entry, STRIP), or for one strip and row."""

    likelihood: np.ndarray
    slopes: np.ndarray
    """Of the log likelihood in the coefficients."""
    noise_slopes: np.ndarray
    gram: np.ndarray
    """X'WX - X'WZ M Z'WX, where W holds the visits' mean curvatures and M = (Z'WZ + Σ^-1)^-1."""
    squares: np.ndarray
    """E u u'"""
    effects: np.ndarray
    """E u"""
    pulls: np.ndarray
    """M Z'WX"""


@helper
def add(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for j in range(len(right)):
        out[j] += left[j] * right[j]


@helper
def add_scaled(out: np.ndarray, scale: float, values: np.ndarray) -> None:
    for j in range(len(values)):
        out[j] += scale * values[j]


@helper
def times(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for j in range(len(right)):
        out[j] = left[j] * right[j]


@helper
def copy(out: np.ndarray, values: np.ndarray) -> None:
    for j in range(len(values)):
        out[j] = values[j]


@helper
def clear(rows: np.ndarray) -> None:
    for row in range(len(rows)):
        fill(rows, row, 0.0)


@routine
def look_up(v: Visits, table: np.ndarray, s: Scratch) -> None:
    """`table` is (code, the key and its constants)."""
    added = s.lanes[ADDED]
    fill(s.lanes, ADDED, 0.0)
    for at in range(len(v.starts) - 1):
        slab, codes = s.slabs[at], v.codes[v.starts[at] : v.starts[at + 1]]
        for j in range(len(codes)):
            code = codes[j]
            slab[PRESENT, j], slab[KEY, j], slab[A, j], slab[B, j] = (
                code > 0,
                table[code, 0],
                table[code, 1],
                table[code, 2],
            )
            slab[LIKELIEST, j] = table[code, 4]
            added[j] += table[code, 3]


@routine
def predict(v: Visits, coefficients: np.ndarray, s: Scratch) -> None:
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        copy(s.slabs[at, FIXED], v.offset[start:stop])
        for term in range(len(coefficients)):
            add_scaled(s.slabs[at, FIXED], coefficients[term], v.x[term, start:stop])


@routine
def evaluate(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """At u. The lanes' total gets the log likelihood, less u'Σ^-1 u / 2, and the gradient -Σ^-1 u."""
    size = len(s.u)
    fill(s.lanes, TOTAL, 0.0)
    for at in range(len(v.starts) - 1):
        slab, start, stop = s.slabs[at], v.starts[at], v.starts[at + 1]
        copy(slab[LINEAR], slab[FIXED, : stop - start])
        for e in range(size):
            add(slab[LINEAR], s.u[e], v.z[e, start:stop])
        call(address, slab, stop - start)
        add_scaled(s.lanes[TOTAL], 1.0, slab[VALUE, : stop - start])
    for e in range(size):
        fill(s.gradient, e, 0.0)
        for f in range(size):
            add_scaled(s.gradient[e], -precision[place(e, f, size)], s.u[f])
        for j in range(STRIP):
            s.lanes[TOTAL, j] += s.gradient[e, j] * s.u[e, j] / 2


@routine
def invert(v: Visits, curvature: int, precision: np.ndarray, s: Scratch) -> None:
    """The matrix gets -M, and spare[0] the determinant of M^-1."""
    size = len(s.u)
    for pair in range(len(precision)):
        fill(s.matrix, pair, precision[pair])
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        for e in range(size):
            times(s.spare[0], s.slabs[at, curvature], v.z[e, start:stop])
            for f in range(e, size):
                add(s.matrix[place(e, f, size)], s.spare[0], v.z[f, start:stop])
    sweep(s.matrix, 0, size, s.spare)
