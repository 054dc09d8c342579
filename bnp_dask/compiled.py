"""What both models' Numba kernels share: how they are compiled, and arithmetic that vectorises."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from bnp_dask.machine import spare_home
from bnp_storage.digests import digest

# Reassociation lets sums vectorise. Full fastmath would also assume away infinities.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
_jit: Any = numba.njit
helper = _jit(**_OPTIONS, **_INTERNAL, _nrt=False)
"""For a function that only kernels call. It counts no references, which would take a third of its time."""
allocator = _jit(**_OPTIONS, **_INTERNAL, _nrt=True)
"""For such a function that makes arrays, which needs the counts."""
LOG_2 = 0.6931471805599453


def kernel(function: Callable[..., Any]) -> Any:
    """Cached, and free of the GIL. Numba checks only the kernel's own file, so its name vouches for the others."""
    function.__qualname__ += f"_{_sources_beside(Path(function.__code__.co_filename).parent)}"
    cached = _jit(nogil=True, cache=True, **_OPTIONS, _nrt=True)
    try:
        return cached(function)
    except RuntimeError:  # Numba can write neither beside the package nor under HOME.
        vars(numba.config)["CACHE_DIR"] = str(Path(spare_home(), "numba"))
        return cached(function)


@cache
def _sources_beside(folder: Path) -> str:
    return digest(b"".join(path.read_bytes() for path in [Path(__file__), *sorted(folder.glob("*kernels.py"))]))


def _bit_cast(context: Any, value: Any) -> Any:
    other = numba.int64 if value == numba.float64 else numba.float64
    return other(value), lambda target, builder, _, args: builder.bitcast(args[0], target.get_value_type(other))


_reinterpret: Any = intrinsic(_bit_cast)
"""A float's bits as an integer, and back."""


@helper
def log(value: float) -> float:
    """The logarithm to 1e-14. Numba's own stays scalar, ten times slower."""
    bits = _reinterpret(value)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = _reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    series = 2 / 9 + t * (2 / 11 + t * (2 / 13 + t * (2 / 15)))
    return np.int32(exponent) * LOG_2 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * series))))


@helper
def exp(value: float) -> float:
    """The exponential to 1e-14, of a value up to 700. A floor at -200 keeps out subnormal numbers, which are slow."""
    value = max(value, -200.0)
    halvings = np.floor(value / LOG_2 + 0.5)
    t = value - halvings * LOG_2
    series = 1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * (1 / 362880 + t * (1 / 3628800 + t / 39916800))))
    series = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * series)))))
    return series * _reinterpret(np.int64(np.int32(halvings) + 1023) << 52)
