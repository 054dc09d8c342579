"""Each subject's likelihood, with its slopes and information in the parameters."""

import numpy as np

from bnp_dask.numerics.jit import kernel, routine
from bnp_dask.numerics.strips import place
from bnp_dask.trajectories.outcomes.quadrature.modes import find_mode
from bnp_dask.trajectories.outcomes.quadrature.nodes import over_nodes
from bnp_dask.trajectories.outcomes.quadrature.slabs import (
    ADDED,
    AVERAGED,
    TOTAL,
    Found,
    Scratch,
    Visits,
    add,
    add_scaled,
    clear,
    copy,
    evaluate,
    invert,
    look_up,
    predict,
    times,
)
from bnp_dask.trajectories.outcomes.quadrature.visits import SLOPE


@routine
def _differentiate(v: Visits, slope: int, s: Scratch, out: Found) -> None:
    """X' slopes, X'WX, and in `cross` Z'WX. The slabs' derivatives begin at the row `slope`."""
    terms, size = len(v.x), len(s.u)
    clear(out.slopes)
    clear(out.gram)
    clear(s.cross)
    for at in range(len(v.starts) - 1):
        start, stop = v.starts[at], v.starts[at + 1]
        for a in range(terms):
            add(out.slopes[a], s.slabs[at, slope], v.x[a, start:stop])
            times(s.spare[0], s.slabs[at, slope + 1], v.x[a, start:stop])
            for b in range(a, terms):
                add(out.gram[place(a, b, terms)], s.spare[0], v.x[b, start:stop])
            for e in range(size):
                add(s.cross[e * terms + a], s.spare[0], v.z[e, start:stop])


@routine
def _chain(v: Visits, by_a: int, changes: np.ndarray, s: Scratch, out: np.ndarray) -> None:
    """`changes` (entry of the noise, code, 3) are the slopes of a, of b and of what is added."""
    clear(out)
    for at in range(len(v.starts) - 1):
        codes, left, right = v.codes[v.starts[at] : v.starts[at + 1]], s.slabs[at, by_a], s.slabs[at, by_a + 1]
        for entry in range(len(out)):
            change, total = changes[entry], out[entry]
            for j in range(len(codes)):
                total[j] += left[j] * change[codes[j], 0] + right[j] * change[codes[j], 1] + change[codes[j], 2]


@routine
def _eliminate_effects(terms: int, s: Scratch, out: Found) -> None:
    size = len(s.u)
    clear(out.pulls)
    for e in range(size):
        for a in range(terms):
            clear(s.spare)
            for f in range(size):
                add(s.spare[0], s.matrix[place(e, f, size)], s.cross[f * terms + a])
            add_scaled(out.pulls[e * terms + a], -1.0, s.spare[0])
            for b in range(a, terms):
                add(out.gram[place(a, b, terms)], s.spare[0], s.cross[e * terms + b])


@routine
def _one_row(
    address: int, v: Visits, precision: np.ndarray, changes: np.ndarray, rule: np.ndarray, s: Scratch, out: Found
) -> None:
    slope = AVERAGED if len(s.u) else SLOPE
    if len(s.u):
        find_mode(address, v, precision, s)
        over_nodes(address, v, precision, rule, s, out)
    else:
        evaluate(address, v, precision, s)
        copy(out.likelihood[0], s.lanes[TOTAL])
    add_scaled(out.likelihood[0], 1.0, s.lanes[ADDED])
    _differentiate(v, slope, s, out)
    if len(out.noise_slopes):
        _chain(v, slope + 2, changes, s, out.noise_slopes)
    if len(s.u):
        invert(v, slope + 1, precision, s)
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
                look_up(v, tables[row], s)
            predict(v, coefficients[row], s)
            at = strip, row
            out = Found(f[0][at], f[1][at], f[2][at], f[3][at], f[4][at], f[5][at], f[6][at])
            _one_row(address, v, precisions[row], changes[row % len(changes)], rule, s, out)
