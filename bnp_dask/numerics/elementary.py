"""The logarithm and the exponential, in forms that vectorise. Numba's own stay scalar, ten times slower."""

import numpy as np

from bnp_dask.numerics.jit import helper, reinterpret

LOG_2 = 0.6931471805599453
MIN_EXPONENT, MAX_EXPONENT = -200.0, 700.0
"""Below the first lie subnormal numbers, which are slow. Above the second lies overflow."""


@helper
def log(value: float) -> float:
    """To 1e-14, of a positive value. At 0 it is about -709, and not minus infinity."""
    bits = reinterpret(value)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    series = 2 / 9 + t * (2 / 11 + t * (2 / 13 + t * (2 / 15)))
    return np.int32(exponent) * LOG_2 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * series))))


@helper
def exp(value: float) -> float:
    """To 1e-14, of the value held within `MIN_EXPONENT` and `MAX_EXPONENT`."""
    value = min(max(value, MIN_EXPONENT), MAX_EXPONENT)
    halvings = np.floor(value / LOG_2 + 0.5)
    t = value - halvings * LOG_2
    # Taylor's series, grouped by Estrin's scheme so that its terms need not wait for each other.
    t2 = t * t
    t4 = t2 * t2
    low = (1 + t) + t2 * (1 / 2 + t * (1 / 6))
    middle = (1 / 24 + t * (1 / 120)) + t2 * (1 / 720 + t * (1 / 5040))
    high = (1 / 40320 + t * (1 / 362880)) + t2 * (1 / 3628800 + t * (1 / 39916800))
    series = low + t4 * (middle + t4 * high)
    return series * reinterpret(np.int64(np.int32(halvings) + 1023) << 52)
