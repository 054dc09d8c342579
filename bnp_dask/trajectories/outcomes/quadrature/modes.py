"""Each subject's likeliest effects, by Newton's method."""

import numpy as np

from bnp_dask.numerics.jit import call, routine
from bnp_dask.numerics.strips import STRIP, fill, place
from bnp_dask.trajectories.outcomes.quadrature.slabs import (
    BEST,
    FIXED,
    GAIN,
    LIKELIEST,
    TAKEN,
    TOTAL,
    WEIGHT,
    Scratch,
    Visits,
    add,
    add_scaled,
    clear,
    copy,
    evaluate,
    invert,
)
from bnp_dask.trajectories.outcomes.quadrature.visits import CURVATURE, LINEAR, SLOPE

MAX_STEPS, CLOSE = 40, 0.02
"""Newton's method stops once the mode is within the root of so many standard deviations."""


@routine
def _newton(v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """After `evaluate`. The first rows of `cross` get the step, and the lanes' gain its square in sds."""
    size = len(s.u)
    for at in range(len(v.starts) - 1):
        for e in range(size):
            add(s.gradient[e], s.slabs[at, SLOPE], v.z[e, v.starts[at] : v.starts[at + 1]])
    invert(v, CURVATURE, precision, s)
    fill(s.lanes, GAIN, 0.0)
    for e in range(size):
        fill(s.cross, e, 0.0)
        for f in range(size):
            pair = place(e, f, size)
            for j in range(STRIP):
                s.cross[e, j] -= s.matrix[pair, j] * s.gradient[f, j]
        add(s.lanes[GAIN], s.cross[e], s.gradient[e])


@routine
def _first_guess(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """As a generalised linear model starts: with each visit's likelihood taken as normal around its own value."""
    for at in range(len(v.starts) - 1):
        slab, width = s.slabs[at], v.starts[at + 1] - v.starts[at]
        copy(slab[LINEAR], slab[LIKELIEST, :width])
        call(address, slab, width)
        for j in range(width):
            slab[SLOPE, j] += slab[CURVATURE, j] * (slab[LIKELIEST, j] - slab[FIXED, j])
    clear(s.gradient)
    _newton(v, precision, s)
    for e in range(len(s.u)):
        copy(s.u[e], s.cross[e])


@routine
def find_mode(address: int, v: Visits, precision: np.ndarray, s: Scratch) -> None:
    """A step that loses is halved. A subject who is close stays put, so their neighbours change nothing."""
    lanes = s.lanes
    _first_guess(address, v, precision, s)
    fill(lanes, BEST, -1e300)
    for _ in range(MAX_STEPS):
        evaluate(address, v, precision, s)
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
        add_scaled(s.mode[e], 1.0, s.step[e])
