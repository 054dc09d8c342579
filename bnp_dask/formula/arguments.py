"""A call's arguments, matched as R matches them, and the values of those that are written out, such as `c(2, 3)`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bnp_dask.formula.functions import FUNCTIONS, LOGICALS, OPERATORS
from bnp_dask.formula.syntax import Syntax

MAX_VALUES = 1000
WORDS = LOGICALS | {"T": True, "F": False, "NULL": None, "None": None, "Inf": math.inf, "pi": math.pi}
R_NAMES = {"boundary": "Boundary.knots", "start": "from", "length": "length.out", "na_rm": "na.rm"}
"""Of the parameters whose names in R are no names in Python."""


class UsageError(ValueError):
    """Says what to write. It holds no subject's value."""


def match_arguments(call: Syntax, function: Callable[..., Any]) -> inspect.BoundArguments:
    """Names first, which may be cut short, and then positions."""
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_POSITIONAL]
    known = {R_NAMES.get(p.name, p.name): p for p in parameters}
    usage = f"{call.head} takes: {', '.join(known)}."
    named: dict[str, Syntax] = {}
    for part in call.parts:
        if part.keyword:
            fitting = [part.keyword] if part.keyword in known else [n for n in known if n.startswith(part.keyword)]
            if len(fitting) != 1:
                raise UsageError(f"it has no argument `{part.keyword}`. {usage} To compare, write `==`.")
            if named.setdefault(known[fitting[0]].name, part) is not part:
                raise UsageError(f"`{fitting[0]}` is given twice.")
    unnamed = [part for part in call.parts if not part.keyword]
    free = [p.name for p in parameters if p.name not in named and p.kind is not p.KEYWORD_ONLY]
    try:
        if not named:
            return signature.bind(*unnamed)
        return signature.bind(*unnamed[len(free) :], **dict(zip(free, unnamed, strict=False)), **named)
    except TypeError:
        raise UsageError(f"it has too few or too many arguments. {usage}") from None


def written_out(tree: Syntax) -> Any:
    """A number, a text, a logical or None; or a list of them, unless it would hold just one."""
    try:
        with np.errstate(all="ignore"):
            value = _value(tree)
    except UsageError:
        raise
    except TypeError, ValueError, ArithmeticError:
        raise UsageError(f"`{tree.text}` cannot be computed. Write its values out, as in c(2, 3).") from None
    values = as_list(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    return values[0] if len(values) == 1 else values


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _value(tree: Syntax) -> Any:
    head, parts = str(tree.head), tree.parts
    if tree.kind == "constant":
        return tree.head
    if tree.kind == "name":
        if head not in WORDS:
            raise UsageError(f'`{head}` must be written out: numbers as in c(2, 3), and text in quotes, as "{head}".')
        return WORDS[head]
    if head == "c":
        return [value for part in parts for value in as_list(written_out(part))]
    if head == ":":
        return _sequence(*map(written_out, parts))
    if head == "seq":
        return _sequence(**{name: written_out(p) for name, p in match_arguments(tree, _sequence).arguments.items()})
    if function := OPERATORS.get((head, len(parts))):
        return function(*(np.array(written_out(part), float) for part in parts))
    if head in FUNCTIONS:
        given = match_arguments(tree, FUNCTIONS[head]).args
        return FUNCTIONS[head](*(np.array(written_out(part), float) for part in given))
    hint = " For knots at quantiles and the data's range, give only `df`." * (head in ("quantile", "median", "range"))
    raise UsageError(f"`{tree.text}` must be written out, as in c(2, 3), 1:3 or seq(0, 24, by=6).{hint}")


def _sequence(start: float = 1, to: Any = None, by: Any = None, length: Any = None) -> np.ndarray:
    if to is None and length is None:
        start, to = 1, start
    if length is None:
        by = math.copysign(1, to - start) if by is None else by
        length = math.floor((to - start) / by + 1e-10) + 1
    elif to is not None:
        by = (to - start) / max(length - 1, 1)
    if not 1 <= length <= MAX_VALUES:
        raise UsageError(f"a sequence must have from 1 to {MAX_VALUES} values.")
    return start + np.arange(length) * (1.0 if by is None else by)


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int | float) or not least <= value <= most or value % 1:
        raise UsageError(f"{name} must be a whole number from {least} to {most}.")
    return int(value)


def logical(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise UsageError(f"{name} must be TRUE or FALSE.")
    return bool(value)


def finite(name: str, value: Any) -> list[float]:
    if not all(isinstance(one, float) and math.isfinite(one) for one in as_list(value)):
        raise UsageError(f"{name} must be finite numbers, as in c(2, 3).")
    return as_list(value)
