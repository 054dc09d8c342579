"""The expressions inside a formula. They are interpreted here, never executed, so a formula cannot run code."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.formula import syntax
from bnp_dask.formula.arguments import UsageError, as_list, match_arguments, written_out
from bnp_dask.formula.functions import FUNCTIONS, LOGICALS, OPERATORS, is_in
from bnp_dask.formula.syntax import Syntax
from bnp_dask.formula.transforms import TRANSFORMS, Learned
from bnp_storage.errors import InputError

UNQUOTED = "(?=[^`]*(?:`[^`]*`[^`]*)*$)"
"""A regular expression that matches outside backticks."""

REMEDIES = {
    **dict.fromkeys(
        ("c", "seq", ":"), "Several values fit only an option such as `knots`, or as in I(x %in% c(1, 2))."
    ),
    **dict.fromkeys(("s", "te", "rcs", "lo", "pspline"), "For a smooth curve, write ns(x, df=3)."),
    **dict.fromkeys(("ordered", "as.ordered", "as.character"), "Write factor(x, levels=c(...))."),
    **dict.fromkeys(("min", "max", "quantile"), "Write the number itself. Row by row, there are pmin and pmax."),
    "cbind": "Join several targets by `+`, as in y1 + y2 ~ time.",
    "cut": 'Write the bands as in ifelse(x <= 5, "low", ifelse(x <= 10, "middle", "high")).',
    "interaction": "Write a:b.",
    "is.na": "Rows with a missing predictor are left out, so add such a column to the data.",
}


@dataclass(frozen=True)
class Node:
    """A column, a constant, or an operation on other nodes."""

    text: str
    column: str | None = None
    constant: Any = None
    function: Callable[..., Any] | None = None
    transform: str | None = None
    arguments: tuple[Node, ...] = ()
    options: Mapping[str, Any] | None = None
    code: str = ""
    """The text with its backticks, for `parse`. A column needs none."""

    def walk(self) -> Iterator[Node]:
        """Inner nodes first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self


def column(name: str) -> Node:
    return Node(name, column=name)


def as_category(node: Node) -> Node:
    return Node(f"C({node.text})", transform="C", arguments=(node,), options={})


@cache
def parse(text: str) -> Node:
    return build(syntax.read(text))


def build(tree: Syntax, is_angle: bool = False) -> Node:
    """Only in an angle is `pi` the number. Elsewhere it may well be a column, as `T` and `F` may."""
    node, head = partial(Node, tree.text, code=tree.code), str(tree.head)
    if tree.kind == "constant":
        return node(constant=head if isinstance(tree.head, str) else np.float64(tree.head))
    if tree.kind == "name":
        is_constant = tree.code in LOGICALS or (is_angle and tree.code == "pi")
        return node(constant=np.float64(written_out(tree))) if is_constant else column(head)
    inner = partial(build, is_angle=is_angle or head in ("sin", "cos"))
    try:
        if head == "%in%":
            among = as_list(written_out(tree.parts[1]))
            return node(function=partial(is_in, among=among), arguments=(inner(tree.parts[0]),))
        if function := OPERATORS.get((head, len(tree.parts))):
            return node(function=function, arguments=tuple(map(inner, tree.parts)))
        if head == "ifelse" and any(part.code == "NA" for part in tree.parts):
            raise UsageError("a formula cannot make values missing. Leave those cells empty in the data.")
        if function := FUNCTIONS.get(head):
            return node(function=function, arguments=tuple(map(inner, match_arguments(tree, function).args)))
        if head in TRANSFORMS:
            return _transform(tree)
    except UsageError as error:
        raise InputError(f"The formula's `{tree.text}` cannot be used: {error}") from None
    allowed = f"It may use arithmetic, comparisons and {', '.join([*FUNCTIONS, *TRANSFORMS])}."
    raise InputError(f"A formula cannot hold `{tree.text}`. {REMEDIES.get(head, allowed)}")


def _transform(call: Syntax) -> Node:
    """Every way to write a category becomes a `C`."""
    transform = TRANSFORMS[name := str(call.head)]
    given = dict(match_arguments(call, transform.options).arguments)
    inner = build(given.pop("x"))
    options = transform.options(inner, **{key: written_out(part) for key, part in given.items()})
    if name == "relevel" and inner.transform == "C":
        inner, options = inner.arguments[0], {**(inner.options or {}), **options}
    name = "C" if transform.needs == "levels" else name
    return Node(call.text, transform=name, arguments=(inner,), options=options, code=call.code)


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
                result = TRANSFORMS[node.transform].apply(arguments[0], learned[node.text], **(node.options or {}))
                return dict(enumerate(result.T, start=1)) if result.ndim == 2 else result
            assert node.function is not None
            result = node.function(*arguments)
            return (
                result if isinstance(result, pd.Categorical) else np.broadcast_to(np.asarray(result, float), len(frame))
            )
    except TypeError, ValueError:
        pass
    raise InputError(f"`{node.text}` cannot be computed. Check that its arguments are numbers.")
