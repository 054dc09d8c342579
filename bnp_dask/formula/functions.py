"""The operators and functions that work row by row, and so need learn nothing from the cohort."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from bnp_storage.tables.kinds import NO, YES

LOGICALS = {"TRUE": True, "True": True, "FALSE": False, "False": False}


def level_name(value: Any) -> str:
    """Numbers as levels read 1, 2, 10, and not 1.0."""
    return value if isinstance(value, str) else f"{value:.12g}"


def _is_text(values: Any) -> bool:
    return isinstance(values, str | pd.Categorical)


def _levels(values: Any) -> pd.Categorical:
    return pd.Categorical(values if np.ndim(values) else np.atleast_1d(values))


def _names(values: Any) -> np.ndarray:
    levels = _levels(values)
    return np.array([*map(level_name, levels.categories), None], object)[levels.codes]


def _numbers(values: Any) -> np.ndarray:
    if _is_text(values):
        raise TypeError("text")
    return np.asarray(values, float)


def as_stored(value: Any) -> str:
    """The level's name in a column of numbers, which is how yes and no, or true and false, are stored."""
    name = level_name(value)
    return "1" if name.lower() in YES else "0" if name.lower() in NO else name


def is_in(values: Any, among: Sequence[Any]) -> np.ndarray:
    """As in R, 5 equals "5"."""
    texts = [_is_text(one) for one in (values, *among)]
    if not any(texts):
        return np.isin(values, among)
    name = level_name if all(texts) else as_stored
    levels, wanted = _levels(values), set(map(name, among))
    return np.array([*(name(level) in wanted for level in levels.categories), False])[levels.codes]


def _equal(left: Any, right: Any) -> np.ndarray:
    if not (_is_text(left) or _is_text(right)):
        return left == right
    if np.ndim(left) and np.ndim(right):
        return _names(left) == _names(right)
    return is_in(left, [right]) if np.ndim(left) else is_in(right, [left])


def _unequal(left: Any, right: Any) -> np.ndarray:
    return ~_equal(left, right)


def _logical(function: Callable[..., Any], *values: Any) -> np.ndarray:
    return function(*map(_numbers, values))


def _as_is(x: Any) -> Any:
    return x


def if_else(test: Any, yes: Any, no: Any) -> Any:
    if _is_text(yes) or _is_text(no):
        return pd.Categorical(np.where(_numbers(test), _names(yes), _names(no)))
    return np.where(_numbers(test), yes, no)


def _log(x: Any, base: Any = math.e) -> Any:
    return np.log(x) / np.log(base)


def _round(x: Any, digits: Any = 0) -> Any:
    return np.rint(x * 10.0**digits) / 10.0**digits


def _pmin(x: Any, y: Any, *more: Any) -> Any:
    return reduce(np.minimum, (x, y, *more))


def _pmax(x: Any, y: Any, *more: Any) -> Any:
    return reduce(np.maximum, (x, y, *more))


def _of_numbers(function: Callable[..., Any], x: Any) -> Any:
    """It takes one argument: NumPy would take a second as the place to write its result."""
    return function(_numbers(x))


PASSING_TEXT = (_as_is, if_else)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": _as_is,
    "offset": np.positive,
    "ifelse": if_else,
    "pmin": _pmin,
    "pmax": _pmax,
    "log": _log,
    "round": _round,
    **{
        name: partial(_of_numbers, getattr(np, name))
        for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs", "sign", "sin", "cos", "floor")
    },
    "ceiling": partial(_of_numbers, np.ceil),
    "as.integer": partial(_of_numbers, np.trunc),
    "as.numeric": partial(_of_numbers, np.positive),
}
OPERATORS: dict[tuple[str, int], Callable[..., Any]] = {
    ("+", 1): operator.pos,
    ("-", 1): operator.neg,
    ("!", 1): partial(_logical, np.logical_not),
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("**", 2): operator.pow,
    ("%%", 2): operator.mod,
    ("%/%", 2): operator.floordiv,
    ("==", 2): _equal,
    ("!=", 2): _unequal,
    ("<", 2): operator.lt,
    ("<=", 2): operator.le,
    (">", 2): operator.gt,
    (">=", 2): operator.ge,
    ("&", 2): partial(_logical, np.logical_and),
    ("|", 2): partial(_logical, np.logical_or),
}
"""By symbol and number of operands."""
