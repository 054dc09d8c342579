"""The expressions inside a formula. They are interpreted here, never executed, so a formula cannot run code."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.formula.transforms import TRANSFORMS, Learned
from bnp_storage.errors import InputError

UNQUOTED = "(?=[^`]*(?:`[^`]*`[^`]*)*$)"
"""A regular expression that matches outside backticks."""


def _as_is(value: Any) -> Any:
    return value


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": _as_is,
    "offset": _as_is,
    "pmin": np.minimum,
    "pmax": np.maximum,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")},
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class Node:
    """A column, a constant, or an operation on other nodes."""

    text: str
    column: str | None = None
    constant: Any = None
    function: Callable[..., Any] | None = None
    transform: str | None = None
    arguments: tuple["Node", ...] = ()
    options: Mapping[str, Any] | None = None

    def walk(self) -> Iterator["Node"]:
        """Inner nodes first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self


def with_python_powers(text: str) -> str:
    """`^` as `**`, but not inside a name or a string."""
    return re.sub(r"""(`[^`]*`|"[^"]*"|'[^']*')|\^""", lambda found: found[1] or "**", text)


def column(name: str) -> Node:
    return Node(name, column=name)


def as_category(node: Node) -> Node:
    return Node(f"C({node.text})", transform="C", arguments=(node,), options={})


@cache
def parse(text: str) -> Node:
    quoted: dict[str, str] = {}

    def placeholder(found: re.Match[str]) -> str:
        quoted[name := f"quoted_{len(quoted)}_"] = found[1]
        return name

    def source(node: ast.AST) -> str:
        return re.sub(r"quoted_\d+_", lambda found: quoted.get(found[0], found[0]), ast.unparse(node))

    def build(node: ast.AST) -> Node:
        match node:
            case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", ast.unparse(node)):
                return column(source(node))  # `alk.phos` is a column's name, as in R
            case ast.Constant(value=int() | float() | str() as value):
                return Node(source(node), constant=value if isinstance(value, str) else np.float64(value))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return Node(source(node), function=OPERATORS[type(op)], arguments=(build(left), build(right)))
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return Node(source(node), function=OPERATORS[type(sign)], arguments=(build(operand),))
            case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
                # NumPy would take a further argument as the place to write its result.
                if len(arguments) != (count := getattr(FUNCTIONS[name], "nin", 1)):
                    raise ValueError(f"{name} takes {count} argument{'s' * (count > 1)}")
                return Node(source(node), function=FUNCTIONS[name], arguments=tuple(map(build, arguments)))
            case ast.Call(ast.Name(name), [first, *rest], keywords) if name in TRANSFORMS:
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                options = TRANSFORMS[name].options(*map(ast.literal_eval, rest), **named)
                return Node(source(node), transform=name, arguments=(build(first),), options=options)
        allowed = ", ".join([*FUNCTIONS, *TRANSFORMS])
        raise InputError(f"A formula cannot hold `{source(node)}`. It may use arithmetic, comparisons and {allowed}.")

    try:
        return build(ast.parse(re.sub("`([^`]*)`", placeholder, with_python_powers(text)), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"The formula's `{text}` cannot be read: {error}.") from None


def evaluate(node: Node, frame: pd.DataFrame, learned: Mapping[str, Learned]) -> Any:
    """An array, a categorical, or a dictionary of a basis's columns."""
    if node.column is not None:
        values = frame[node.column]
        return values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy(float)
    if not node.arguments and not node.function:
        return node.constant
    arguments = [evaluate(argument, frame, learned) for argument in node.arguments]
    try:
        with np.errstate(all="ignore"):
            if node.transform:
                return TRANSFORMS[node.transform].apply(arguments[0], learned[node.text], **(node.options or {}))
            assert node.function is not None
            result = node.function(*arguments)
            return (
                result if isinstance(result, pd.Categorical) else np.broadcast_to(np.asarray(result, float), len(frame))
            )
    except (TypeError, ValueError):
        pass
    raise InputError(f"`{node.text}` cannot be computed. Check that its arguments are numbers.")
