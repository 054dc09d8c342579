"""A family's likelihood on a slab: one visit of each of a strip's subjects, as rows of STRIP numbers.

Only this loop is compiled for each family. The kernels that integrate over subjects call it by its address.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bnp_dask.numerics.jit import array_at, call, callback, kernel
from bnp_dask.numerics.strips import STRIP, count_strips, new_strips

PRESENT, KEY, LINEAR, A, B, VALUE, SLOPE, CURVATURE, BY_A, BY_B = range(N_ROWS := 10)

visit: Any = None
"""Stands for the family's function of that name."""


def _on_slab(start: Any, width: int) -> None:
    slab = array_at(start, (N_ROWS, STRIP))
    for j in range(width):
        value, slope, curvature, by_a, by_b = visit(slab[KEY, j], slab[LINEAR, j], slab[A, j], slab[B, j])
        present = slab[PRESENT, j]
        slab[VALUE, j], slab[SLOPE, j], slab[CURVATURE, j] = present * value, present * slope, present * curvature
        slab[BY_A, j], slab[BY_B, j] = present * by_a, present * by_b


@cache
def on_slab(family_visit: Callable[..., Any]) -> Any:
    return callback(_on_slab, visit=family_visit)


@kernel
def _on_slabs(address: int, slabs: np.ndarray) -> None:
    for slab in slabs:
        call(address, slab, STRIP)


def evaluate(family_visit: Callable[..., Any], *arguments: np.ndarray | float) -> np.ndarray:
    """The value, slope and curvature, on the first axis, for arguments that broadcast."""
    inputs = np.broadcast_arrays(1.0, *arguments)
    shape, size = inputs[0].shape, inputs[0].size
    slabs = new_strips(count_strips(size), N_ROWS, fill=None)
    for row, values in enumerate(inputs):
        slabs[:, row] = np.pad(values.ravel(), (0, -size % STRIP), constant_values=1).reshape(-1, STRIP)
    _on_slabs(on_slab(family_visit).address, slabs)
    return slabs[:, VALUE:BY_A].transpose(1, 0, 2).reshape(3, -1)[:, :size].reshape(3, *shape)
