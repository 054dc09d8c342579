"""The terms on one side of a formula, the columns that they need, and their matrix in the user's units."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from bnp_dask.formula import expressions
from bnp_dask.formula.expressions import Node
from bnp_dask.formula.operators import MAX_TERMS, check_operators, too_many_terms
from bnp_dask.formula.transforms import Learned
from bnp_storage.errors import InputError

ONE = "1"
Terms = list[list[Node]]
"""Each term is a product of factors; the intercept is the empty product."""


def parse_terms(text: str, flag: str, intercept: bool = True) -> Terms:
    if re.search(f"[|~]{expressions.UNQUOTED}", text):
        hint = 'Give only the terms, and random effects as --random "1 + age", without `| id`.'
        raise InputError(f"{flag} cannot hold `~` or `|` in `{text.strip()}`. {hint}")
    try:
        python = expressions.with_python_powers(text)
        check_operators(python, flag)
        parsed: Any = Formula(python, _ordering="none")
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise InputError(f"{flag} `{text}` cannot be read: {str(error).splitlines()[0]}") from None
    if len(parsed) > MAX_TERMS:
        raise too_many_terms(flag)
    terms = [[_node(factor) for factor in term.factors if factor.expr != ONE] for term in parsed]
    return sorted((term for term in terms if term or intercept), key=bool)


def _node(factor: Factor) -> Node:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return expressions.column(factor.expr)
    return expressions.parse(factor.expr)


def term_key(term: list[Node]) -> frozenset[str]:
    """The same for `a:b` and `b:a`."""
    return frozenset(factor.text for factor in term)


def columns_of(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(inner.column for node in nodes for inner in node.walk() if inner.column))


def factor_values(factor: Node, frame: pd.DataFrame, learned: Mapping[str, Learned]) -> Any:
    """A column of text is a category without being called one."""
    category = expressions.as_category(factor)
    is_text = factor.transform is None and category.text in learned and learned[category.text].get("implied")
    return expressions.evaluate(category if is_text else factor, frame, learned)


def model_matrix(terms: Terms, frame: pd.DataFrame, learned: Mapping[str, Learned]) -> tuple[pd.DataFrame, list[int]]:
    """The matrix, and each column's term. A row with an unknown level is NaN.

    Formulaic codes the categories and interactions. It is handed finished values, so it evaluates nothing.
    """
    if not terms:
        return pd.DataFrame(index=frame.index), []
    values = {_name(f): factor_values(f, frame, learned) for term in terms for f in term}
    categories = {name: value for name, value in values.items() if isinstance(value, pd.Categorical)}
    lookups = [
        [Factor(_name(f), eval_method="lookup") for f in term] or [Factor(ONE, eval_method="literal")] for term in terms
    ]
    formula = SimpleFormula(map(Term, lookups), _ordering="none")
    data = pd.DataFrame(categories, index=pd.RangeIndex(len(frame)))
    matrix: Any = formula.get_model_matrix(data, context=values, na_action="ignore", output="numpy")
    numbers = np.array(matrix, float)
    numbers[data.isna().any(axis=1).to_numpy()] = np.nan
    owners = [i for i, part in enumerate(matrix.model_spec.structure) for _ in part.columns]
    return pd.DataFrame(numbers, columns=list(matrix.model_spec.column_names)), owners


def _name(factor: Node) -> str:
    return factor.text.replace(" ** ", "**")
