"""The likelihood and the posterior means, as sums over nodes around each subject's mode."""

import numpy as np

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import routine
from bnp_dask.numerics.strips import STRIP, fill, place
from bnp_dask.trajectories.outcomes.quadrature.slabs import (
    AVERAGED,
    BEST,
    NORM,
    TOTAL,
    WEIGHT,
    Found,
    Scratch,
    Visits,
    add,
    add_scaled,
    clear,
    copy,
    evaluate,
    times,
)
from bnp_dask.trajectories.outcomes.quadrature.visits import SLOPE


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
    add_scaled(s.lanes[NORM], 1.0, weight)
    for at in range(len(v.starts) - 1):
        for row in range(n_derivatives):
            add(s.slabs[at, AVERAGED + row], weight, s.slabs[at, SLOPE + row, : v.starts[at + 1] - v.starts[at]])
    for e in range(size):
        times(s.spare[0], weight, s.u[e])
        add_scaled(out.effects[e], 1.0, s.spare[0])
        for f in range(e, size):
            add(out.squares[place(e, f, size)], s.spare[0], s.u[f])


@routine
def _rescale(rows: np.ndarray, scale: np.ndarray) -> None:
    for row in range(len(rows)):
        for j in range(STRIP):
            rows[row, j] *= scale[j]


@routine
def over_nodes(address: int, v: Visits, precision: np.ndarray, rule: np.ndarray, s: Scratch, out: Found) -> None:
    """`rule` has a row for each node: its place, and last its log weight over the normal density there."""
    size, lanes, n_slabs, n_derivatives = len(s.u), s.lanes, len(v.starts) - 1, 4 if len(out.noise_slopes) else 2
    for j in range(STRIP):
        out.likelihood[0, j] = lanes[BEST, j] - log(s.spare[0, j]) / 2
    _root(s.matrix, size)
    fill(lanes, NORM, 1e-300)
    clear(out.effects)
    clear(out.squares)
    for at in range(n_slabs):
        clear(s.slabs[at, AVERAGED : AVERAGED + n_derivatives])
    for node in range(len(rule)):
        for e in range(size):
            copy(s.u[e], s.mode[e])
            for f in range(e + 1):
                add_scaled(s.u[e], rule[node, f], s.matrix[place(f, e, size)])
        evaluate(address, v, precision, s)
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
