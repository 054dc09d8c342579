"""How kernels are compiled. Every use of Numba's internals is here."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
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
routine = _jit(**_OPTIONS, **_INTERNAL | {"forceinline": False}, _nrt=False)
"""For a long helper, which would be slow to compile into each of its callers. It must return no array."""
_cached = _jit(nogil=True, cache=True, **_OPTIONS, _nrt=True)
_CALLBACK = numba.void(numba.types.CPointer(numba.float64), numba.intp)


def _compiled(decorate: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Numba's cache checks only the function's own file, so its name vouches for the others."""
    sources = sorted({__name__, *_modules_behind(function.__globals__, set())})
    function.__qualname__ += f"_{digest(b''.join(map(_source, sources)))}"
    try:
        return decorate(function)
    except RuntimeError:  # Numba can write neither beside the package nor under HOME.
        vars(numba.config)["CACHE_DIR"] = str(Path(spare_home(), "numba"))
        return decorate(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Cached, and free of the GIL."""
    return _compiled(_cached, function)


def callback(template: Callable[..., Any], **helpers: Any) -> Any:
    """A function of an array's start and a count, in which these global names stand for these helpers.

    A kernel reaches it by `call` and its `address`, and so is compiled only once for any number of them.
    """
    function = FunctionType(template.__code__, template.__globals__ | helpers, template.__name__)
    function.__qualname__ += "".join(f"_{one.__name__}" for one in helpers.values())
    return _compiled(numba.cfunc(_CALLBACK, cache=True, **_OPTIONS), function)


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


def _call(context: Any, address: Any, array: Any, count: Any) -> Any:
    def generate(target: Any, builder: Any, _: Any, args: Any) -> None:
        given = [target.make_array(array)(target, builder, args[1]).data, args[2]]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), given)

    return numba.void(numba.intp, array, numba.intp), generate


call: Any = intrinsic(_call)
"""The `callback` at an address, with a contiguous array and a count."""
array_at: Any = numba.carray
"""Within a callback, that array, from its start and shape."""
