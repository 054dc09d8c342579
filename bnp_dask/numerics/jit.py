"""How kernels are compiled. Every use of Numba's internals is here."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.extending import intrinsic, is_jitted

from bnp_dask.machine import spare_home
from bnp_storage.io.digests import digest

# Reassociation lets sums vectorise. Full fastmath would also assume away infinities.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
_jit: Any = numba.njit
helper = _jit(**_OPTIONS, **_INTERNAL, _nrt=False)
"""For a function that only kernels call. It counts no references, which would take a third of its time."""
allocator = _jit(**_OPTIONS, **_INTERNAL, _nrt=True)
"""For such a function that makes arrays, which needs the counts."""
_cached = _jit(nogil=True, cache=True, **_OPTIONS, _nrt=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Cached, and free of the GIL. Numba checks only the kernel's own file, so its name vouches for the others."""
    sources = sorted({__name__, *_modules_behind(function.__globals__, set())})
    function.__qualname__ += f"_{digest(b''.join(map(_source, sources)))}"
    try:
        return _cached(function)
    except RuntimeError:  # Numba can write neither beside the package nor under HOME.
        vars(numba.config)["CACHE_DIR"] = str(Path(spare_home(), "numba"))
        return _cached(function)


def specialised(template: Callable[..., Any], **helpers: Any) -> Any:
    """A kernel in which these global names stand for these helpers. A closure would do, but could not be cached."""
    function = FunctionType(template.__code__, template.__globals__ | helpers, template.__name__)
    function.__qualname__ += "".join(f"_{one.__name__}" for one in helpers.values())
    return kernel(function)


def _modules_behind(names: dict[str, Any], found: set[str]) -> set[str]:
    """Those whose compiled functions are among these names, and so on down."""
    for function in filter(is_jitted, list(names.values())):
        if function.__module__ not in found:
            found.add(function.__module__)
            _modules_behind(function.py_func.__globals__, found)
    return found


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


def _bit_cast(context: Any, value: Any) -> Any:
    other = numba.int64 if value == numba.float64 else numba.float64
    return other(value), lambda target, builder, _, args: builder.bitcast(args[0], target.get_value_type(other))


reinterpret: Any = intrinsic(_bit_cast)
"""A float's bits as an integer, and back."""
