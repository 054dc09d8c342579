"""The gamma function and gamma draws, in forms that compile to vector code."""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import helper
from bnp_dask.numerics.lanes import LANES


@helper
def log_gamma(value: float) -> float:
    """Stirling's series, six steps up."""
    y = value + 6
    t = 1 / (y * y)
    tail = (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t / 1680))) / y
    steps = value * (value + 1) * (value + 2) * (value + 3) * (value + 4) * (value + 5)
    return (y - 0.5) * log(y) - y + 0.9189385332046727 + tail - log(steps)


@helper
def fill_gammas(shapes: np.ndarray, size: int, out: np.ndarray, spare: np.ndarray, rng: Generator) -> None:
    """Marsaglia and Tsang's test on whole vectors. The few that fail it are drawn afresh, one by one."""
    for j in range(size):
        out[j], spare[j] = rng.standard_normal(), 1 - rng.random()
    for start in range(0, size, LANES):
        for lane in range(LANES):
            i = np.uint64(start + lane)
            normal, base = out[i], max(shapes[i] - 1 / 3, 0.5)
            cube = max(1 + normal / math.sqrt(9 * base), 1e-9) ** 3
            passed = log(spare[i]) < normal * normal / 2 + base * (1 - cube + log(cube))
            out[i] = base * cube if passed & (shapes[i] >= 1) & (cube > 1e-26) else -1.0
    for j in range(size):
        if out[j] < 0:
            out[j] = rng.standard_gamma(shapes[j])
