"""A model's formulas: their terms, the columns they need, and their matrices in the user's units."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from bnp_dask.trajectories import expressions
from bnp_dask.trajectories.expressions import Node
from bnp_dask.trajectories.transforms import Learned
from bnp_storage.errors import InputError

ONE = "1"
MOST_TERMS = 200
Terms = list[list[Node]]
"""Each term is a product of factors; the intercept is the empty product."""


def _terms(text: str, flag: str, intercept: bool = True) -> Terms:
    if re.search(f"[|~]{expressions.UNQUOTED}", text):
        hint = 'Give only the terms, and random effects as --random "1 + age", without `| id`.'
        raise InputError(f"{flag} cannot hold `~` or `|` in `{text.strip()}`. {hint}")
    try:
        python = expressions.with_python_powers(text)
        _check_operators(list(tokenize(python)), flag)
        parsed: Any = Formula(python, _ordering="none")
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise InputError(f"{flag} `{text}` cannot be read: {str(error).splitlines()[0]}") from None
    if len(parsed) > MOST_TERMS:
        raise _too_many_terms(flag)
    terms = [[_node(factor) for factor in term.factors if factor.expr != ONE] for term in parsed]
    return sorted((term for term in terms if term or intercept), key=bool)


def _too_many_terms(flag: str) -> InputError:
    return InputError(f"{flag} has more than {MOST_TERMS} terms, which is the most that is supported.")


def _check_operators(tokens: list[Token], flag: str) -> None:
    """Refuse a power that would silently do nothing, and a formula too large even to expand."""
    words = [token.token if token.kind in (Token.Kind.OPERATOR, Token.Kind.CONTEXT) else "x" for token in tokens]
    for place in (place for place, word in enumerate(words[1:-1], 1) if word == "**"):
        base = (
            place - 1 if words[place - 1] == "x" else place - 2 if words[place - 3 : place] == ["(", "x", ")"] else -1
        )
        if base >= 0:
            power = f"{tokens[base].token}^{tokens[place + 1].token}"
            raise InputError(f"In {flag}, `{power}` would mean just `{tokens[base].token}`, as in R. Write I({power}).")
    try:
        too_many = _most_terms(ast.parse(" ".join(_arithmetic(tokens, words)), mode="eval").body) > 10 * MOST_TERMS
    except SyntaxError:
        return  # Formulaic says what is wrong.
    except (RecursionError, MemoryError):
        too_many = True
    if too_many or words.count("x") > 3 * MOST_TERMS:
        raise _too_many_terms(flag)


def _arithmetic(tokens: list[Token], words: list[str]) -> list[str]:
    return [
        t.token if t.token.isdigit() and w == "x" else w.replace(":", "@") for t, w in zip(tokens, words, strict=True)
    ]


def _most_terms(node: ast.expr) -> int:
    """An upper bound on the terms that a formula expands to."""
    match node:
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=int() as order)):
            size = _most_terms(left)
            return sum(math.comb(size, k) for k in range(1, min(order, size) + 1))
        case ast.BinOp(left, operator, right):
            a, b = _most_terms(left), _most_terms(right)
            return (
                a + b + a * b
                if isinstance(operator, ast.Mult)
                else a * b
                if isinstance(operator, ast.MatMult)
                else a + b
            )
    return 1


def _node(factor: Factor) -> Node:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return expressions.column(factor.expr)
    return expressions.parse(factor.expr)


@dataclass(frozen=True)
class Formulas:
    formula: str
    random: str | None = None
    shared: str | None = None

    @cached_property
    def _sides(self) -> list[str]:
        sides = re.split(f"~{expressions.UNQUOTED}", self.formula)
        if len(sides) != 2 or not all(side.strip() for side in sides):
            raise InputError(f'--formula `{self.formula}` needs targets, `~` and predictors, as in "score ~ age".')
        return sides

    @cached_property
    def targets(self) -> list[Node]:
        terms = _terms(self._sides[0], "--formula", intercept=False)
        if not terms or any(len(term) != 1 or any(n.transform for n in term[0].walk()) for term in terms):
            raise InputError(
                f"The targets `{self._sides[0].strip()}` must be columns, or plain functions of them, joined by `+`."
            )
        return [term[0] for term in terms]

    @cached_property
    def shared_terms(self) -> Terms:
        return _terms(self.shared, "--shared", intercept=False) if self.shared else []

    @cached_property
    def typed_terms(self) -> Terms:
        """A term in both the formula and `shared` is shared."""
        terms = _terms(self._sides[1], "--formula")
        return terms + [term for term in self.shared_terms if _key(term) not in map(_key, terms)]

    @cached_property
    def random_terms(self) -> Terms:
        return _terms(self.random, "--random") if self.random else []

    def is_shared(self, term: list[Node]) -> bool:
        return _key(term) in map(_key, self.shared_terms)

    @cached_property
    def factors(self) -> list[Node]:
        return [factor for term in self.random_terms + self.typed_terms for factor in term]

    @cached_property
    def predictors(self) -> list[str]:
        return _columns(self.factors)

    @cached_property
    def target_columns(self) -> list[str]:
        return _columns(self.targets)


def _key(term: list[Node]) -> frozenset[str]:
    return frozenset(factor.text for factor in term)


def _columns(nodes: Sequence[Node]) -> list[str]:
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
