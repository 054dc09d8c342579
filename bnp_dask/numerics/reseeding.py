"""Reseeding a random generator inside a kernel. The one use of NumPy's internals: the memory of SFC64's state."""

import ctypes

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper

STATE_WORDS = 4


def reseedable() -> tuple[np.ndarray, Generator]:
    """A writable view of a generator's state, and the generator, which must outlive the view."""
    bits = np.random.SFC64(0)
    words = (ctypes.c_uint64 * STATE_WORDS).from_address(bits.ctypes.state_address)
    return np.ctypeslib.as_array(words), Generator(bits)


@helper
def reseed(seed: int, words: np.ndarray, rng: Generator) -> None:
    """`words` is `rng`'s own state."""
    for i in range(STATE_WORDS):
        words[i] = seed + np.uint64(i)
    for _ in range(12):
        rng.random()
