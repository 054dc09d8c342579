"""Each subject's likelihood, with their random effects u integrated out by adaptive quadrature, compiled.

The subjects of a strip lie side by side, those with most visits first. So their v-th visits make a slab that is only
as wide as it must be. `slabs` has the rows of `visit_kernels` and those below. Matrices are packed.
"""

from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import call, helper, kernel, routine
from bnp_dask.numerics.strips import STRIP, fill, place, sweep
from bnp_dask.trajectories.outcomes.visit_kernels import (
    CURVATURE,
    KEY,
    LINEAR,
    N_ROWS,
    PRESENT,
    SLOPE,
    VALUE,
    A,
    B,
)

FIXED, LIKELIEST, AVERAGED = range(N_ROWS, N_ROWS + 3)
"""The predictor without the effects; where the search starts; and from there on, the four derivatives' means."""
SLAB_ROWS = AVERAGED + 4
TOTAL, BEST, GAIN, WEIGHT, NORM, ADDED, TAKEN = range(LANE_ROWS := 7)
MAX_STEPS, CLOSE = 40, 0.02
"""Newton's method stops once the mode is within the root of so many standard deviations."""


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
def _add(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for j in range(len(right)):
        out[j] += left[j] * right[j]


@helper
def _add_scaled(out: np.ndarray, scale: float, values: np.ndarray) -> None:
    for j in range(len(values)):
        out[j] += scale * values[j]


@helper
def _times(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for j in range(len(right)):
        out[j] = left[j] * right[j]


@helper
def _copy(out: np.ndarray, values: np.ndarray) -> None:
    for j in range(len(values)):
        out[j] = values[j]


@helper
def _clear(rows: np.ndarray) -> None:
    for row in range(len(rows)):
        fill(rows, row, 0.0)


@routine
def _look_up(v: Visits, table: np.ndarray, s: Scratch) -> None:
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
def _predict(v: Visits, coefficients: np.ndarray, s: Scratch) -> None:
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        _copy(s.slabs[at, FIXED], v.offset[start:stop])
        for term in range(len(coefficients)):
            _add_scaled(s.slabs[at, FIXED], coefficients[term], v.x[term, start:stop])


@routine
def _evaluate(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """At u. The lanes' total gets the log likelihood, less u'Σ^-1 u / 2, and the gradient -Σ^-1 u."""
    size = len(s.u)
    fill(s.lanes, TOTAL, 0.0)
    for at in range(len(v.starts) - 1):
        slab, start, stop = s.slabs[at], v.starts[at], v.starts[at + 1]
        _copy(slab[LINEAR], slab[FIXED, : stop - start])
        for e in range(size):
            _add(slab[LINEAR], s.u[e], v.z[e, start:stop])
        call(address, slab, stop - start)
        _add_scaled(s.lanes[TOTAL], 1.0, slab[VALUE, : stop - start])
    for e in range(size):
        fill(s.gradient, e, 0.0)
        for f in range(size):
            _add_scaled(s.gradient[e], -precision[place(e, f, size)], s.u[f])
        for j in range(STRIP):
            s.lanes[TOTAL, j] += s.gradient[e, j] * s.u[e, j] / 2


@routine
def _invert(v: Visits, curvature: int, precision: np.ndarray, s: Scratch) -> None:
    """The matrix gets -M, and spare[0] the determinant of M^-1."""
    size = len(s.u)
    for pair in range(len(precision)):
        fill(s.matrix, pair, precision[pair])
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        for e in range(size):
            _times(s.spare[0], s.slabs[at, curvature], v.z[e, start:stop])
            for f in range(e, size):
                _add(s.matrix[place(e, f, size)], s.spare[0], v.z[f, start:stop])
    sweep(s.matrix, 0, size, s.spare)


@routine
def _newton(v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """After `_evaluate`. The first rows of `cross` get the step, and the lanes' gain its square in sds."""
    size = len(s.u)
    for at in range(len(v.starts) - 1):
        for e in range(size):
            _add(s.gradient[e], s.slabs[at, SLOPE], v.z[e, v.starts[at] : v.starts[at + 1]])
    _invert(v, CURVATURE, precision, s)
    fill(s.lanes, GAIN, 0.0)
    for e in range(size):
        fill(s.cross, e, 0.0)
        for f in range(size):
            pair = place(e, f, size)
            for j in range(STRIP):
                s.cross[e, j] -= s.matrix[pair, j] * s.gradient[f, j]
        _add(s.lanes[GAIN], s.cross[e], s.gradient[e])


@routine
def _first_guess(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """As a generalised linear model starts: with each visit's likelihood taken as normal around its own value."""
    for at in range(len(v.starts) - 1):
        slab, width = s.slabs[at], v.starts[at + 1] - v.starts[at]
        _copy(slab[LINEAR], slab[LIKELIEST, :width])
        call(address, slab, width)
        for j in range(width):
            slab[SLOPE, j] += slab[CURVATURE, j] * (slab[LIKELIEST, j] - slab[FIXED, j])
    _clear(s.gradient)
    _newton(v, precision, s)
    for e in range(len(s.u)):
        _copy(s.u[e], s.cross[e])


@routine
def _find_mode(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """A step that loses is halved. A subject who is close stays put, so their neighbours change nothing."""
    lanes = s.lanes
    _first_guess(address, v, precision, s)
    fill(lanes, BEST, -1e300)
    for _ in range(MAX_STEPS):
        _evaluate(address, v, precision, s)
        _newton(v, precision, s)
        moving = 0.0
        for j in range(STRIP):
            gained = lanes[TOTAL, j] >= lanes[BEST, j]
            lanes[TAKEN, j], lanes[BEST, j] = gained, max(lanes[BEST, j], lanes[TOTAL, j])
            lanes[WEIGHT, j] = 0.0 if gained and lanes[GAIN, j] < CLOSE else 1.0
            moving += lanes[WEIGHT, j]
        for e in range(len(s.u)):
            u, mode, step, new = s.u[e], s.mode[e], s.step[e], s.cross[e]
            for j in range(STRIP):
                taken = lanes[TAKEN, j]
                mode[j] = taken * u[j] + (1 - taken) * mode[j]
                step[j] = taken * new[j] + (1 - taken) * step[j] / 2
                u[j] = mode[j] + lanes[WEIGHT, j] * step[j]
        if moving == 0:
            break
    for e in range(len(s.u)):
        _add_scaled(s.mode[e], 1.0, s.step[e])


@routine
def _root(matrix: np.ndarray, size: int) -> None:
    """From -M to its Cholesky factor, in which the first node's axis alone moves the first effect."""
    for pair in range(len(matrix)):
        for j in range(STRIP):
            matrix[pair, j] = -matrix[pair, j]
    for e in range(size):
        corner = place(e, e, size)
        for j in range(STRIP):
            matrix[corner, j] = np.sqrt(max(matrix[corner, j], 1e-300))
        for f in range(e + 1, size):
            side = place(e, f, size)
            for j in range(STRIP):
                matrix[side, j] /= matrix[corner, j]
            for g in range(e + 1, f + 1):
                at, other = place(g, f, size), place(e, g, size)
                for j in range(STRIP):
                    matrix[at, j] -= matrix[side, j] * matrix[other, j]


@routine
def _weigh(v: Visits, n_derivatives: int, s: Scratch, out: Found) -> None:
    size, weight = len(s.u), s.lanes[WEIGHT]
    _add_scaled(s.lanes[NORM], 1.0, weight)
    for at in range(len(v.starts) - 1):
        for row in range(n_derivatives):
            _add(s.slabs[at, AVERAGED + row], weight, s.slabs[at, SLOPE + row, : v.starts[at + 1] - v.starts[at]])
    for e in range(size):
        _times(s.spare[0], weight, s.u[e])
        _add_scaled(out.effects[e], 1.0, s.spare[0])
        for f in range(e, size):
            _add(out.squares[place(e, f, size)], s.spare[0], s.u[f])


@routine
def _rescale(rows: np.ndarray, scale: np.ndarray) -> None:
    for row in range(len(rows)):
        for j in range(STRIP):
            rows[row, j] *= scale[j]


@routine
def _integrate(address: int, v: Visits, precision: np.ndarray, rule: np.ndarray, s: Scratch, out: Found) -> None:
    """`rule` has a row for each node: its place, and last its log weight over the normal density there."""
    size, lanes, n_slabs, n_derivatives = len(s.u), s.lanes, len(v.starts) - 1, 4 if len(out.noise_slopes) else 2
    for j in range(STRIP):
        out.likelihood[0, j] = lanes[BEST, j] - log(s.spare[0, j]) / 2
    _root(s.matrix, size)
    fill(lanes, NORM, 1e-300)
    _clear(out.effects)
    _clear(out.squares)
    for at in range(n_slabs):
        _clear(s.slabs[at, AVERAGED : AVERAGED + n_derivatives])
    for node in range(len(rule)):
        for e in range(size):
            _copy(s.u[e], s.mode[e])
            for f in range(e + 1):
                _add_scaled(s.u[e], rule[node, f], s.matrix[place(f, e, size)])
        _evaluate(address, v, precision, s)
        log_weight = rule[node, size]
        for j in range(STRIP):
            lanes[WEIGHT, j] = exp(min(lanes[TOTAL, j] - lanes[BEST, j], 100.0) + log_weight)
        _weigh(v, n_derivatives, s, out)
    for j in range(STRIP):
        out.likelihood[0, j] += log(lanes[NORM, j])
        lanes[NORM, j] = 1 / lanes[NORM, j]
    _rescale(out.effects, lanes[NORM])
    _rescale(out.squares, lanes[NORM])
    for at in range(n_slabs):
        _rescale(s.slabs[at, AVERAGED : AVERAGED + n_derivatives], lanes[NORM])


@routine
def _differentiate(v: Visits, slope: int, s: Scratch, out: Found) -> None:
    """X' slopes, X'WX, and in `cross` Z'WX. The slabs' derivatives begin at the row `slope`."""
    terms, size = len(v.x), len(s.u)
    _clear(out.slopes)
    _clear(out.gram)
    _clear(s.cross)
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        for a in range(terms):
            _add(out.slopes[a], s.slabs[at, slope], v.x[a, start:stop])
            _times(s.spare[0], s.slabs[at, slope + 1], v.x[a, start:stop])
            for b in range(a, terms):
                _add(out.gram[place(a, b, terms)], s.spare[0], v.x[b, start:stop])
            for e in range(size):
                _add(s.cross[e * terms + a], s.spare[0], v.z[e, start:stop])


@routine
def _chain(v: Visits, by_a: int, changes: np.ndarray, s: Scratch, out: np.ndarray) -> None:
    """`changes` (entry of the noise, code, 3) are the slopes of a, of b and of what is added."""
    _clear(out)
    for at in range(len(v.starts) - 1):
        codes, left, right = v.codes[v.starts[at] : v.starts[at + 1]], s.slabs[at, by_a], s.slabs[at, by_a + 1]
        for entry in range(len(out)):
            change, total = changes[entry], out[entry]
            for j in range(len(codes)):
                total[j] += left[j] * change[codes[j], 0] + right[j] * change[codes[j], 1] + change[codes[j], 2]


@routine
def _eliminate_effects(terms: int, s: Scratch, out: Found) -> None:
    size = len(s.u)
    _clear(out.pulls)
    for e in range(size):
        for a in range(terms):
            _clear(s.spare)
            for f in range(size):
                _add(s.spare[0], s.matrix[place(e, f, size)], s.cross[f * terms + a])
            _add_scaled(out.pulls[e * terms + a], -1.0, s.spare[0])
            for b in range(a, terms):
                _add(out.gram[place(a, b, terms)], s.spare[0], s.cross[e * terms + b])


@routine
def _one_row(
    address: int, v: Visits, precision: np.ndarray, changes: np.ndarray, rule: np.ndarray, s: Scratch, out: Found
) -> None:
    slope = AVERAGED if len(s.u) else SLOPE
    if len(s.u):
        _find_mode(address, v, precision, s)
        _integrate(address, v, precision, rule, s, out)
    else:
        _evaluate(address, v, precision, s)
        _copy(out.likelihood[0], s.lanes[TOTAL])
    _add_scaled(out.likelihood[0], 1.0, s.lanes[ADDED])
    _differentiate(v, slope, s, out)
    if len(out.noise_slopes):
        _chain(v, slope + 2, changes, s, out.noise_slopes)
    if len(s.u):
        _invert(v, slope + 1, precision, s)
        _eliminate_effects(len(v.x), s, out)


@kernel
def integrate(
    address: int,
    visits: Visits,
    bounds: np.ndarray,
    coefficients: np.ndarray,
    precisions: np.ndarray,
    tables: np.ndarray,
    changes: np.ndarray,
    rule: np.ndarray,
    s: Scratch,
    f: Found,
) -> None:
    """For the strips whose slabs begin at `bounds`, under each row's parameters. One table may serve all rows.

    The likelihood lacks log det Σ^-1 / 2.
    """
    for strip in range(len(bounds) - 1):
        starts = visits.starts[bounds[strip] : bounds[strip + 1] + 1]
        v = Visits(starts, visits.codes, visits.offset, visits.x, visits.z)
        for row in range(len(coefficients)):
            if row < len(tables):
                _look_up(v, tables[row], s)
            _predict(v, coefficients[row], s)
            at = strip, row
            out = Found(f[0][at], f[1][at], f[2][at], f[3][at], f[4][at], f[5][at], f[6][at])
            _one_row(address, v, precisions[row], changes[row % len(changes)], rule, s, out)
