"""The terms on one side of a formula, the columns that they need, and their matrix in the user's units."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from bnp_dask.formula import expressions, syntax
from bnp_dask.formula.expressions import Node
from bnp_dask.formula.operators import MAX_TERMS, check_operators, too_many_terms
from bnp_dask.formula.syntax import Syntax
from bnp_dask.formula.transforms import Learned, level_names
from bnp_storage.errors import InputError
from bnp_storage.labels import listed

ONE = "1"
BETWEEN_TERMS = ("+", "-", "*", "/", ":", "**", "%in%")
ONLY_TERMS = 'Give only the terms, and random effects as --random "1 + age", without `| id`.'
Terms = list[list[Node]]
"""Each term is a product of factors; the intercept is the empty product."""


def parse_terms(text: str, flag: str, intercept: bool = True) -> Terms:
    if re.search(f"~{expressions.UNQUOTED}", text):
        raise InputError(f"{flag} cannot hold `~` in `{text.strip()}`. {ONLY_TERMS}")
    factors: dict[str, Node] = {}
    try:
        outline = _outline(syntax.read(text), flag, factors)
        check_operators(outline, flag)
        parsed: Any = Formula(outline, _ordering="none")
    except RecursionError:
        raise too_many_terms(flag) from None
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"{flag} `{text}` cannot be read: {str(error).splitlines()[0]}") from None
    if len(parsed) > MAX_TERMS:
        raise too_many_terms(flag)
    terms = [[factors[factor.expr] for factor in term.factors if factor.expr != ONE] for term in parsed]
    return sorted((term for term in terms if term or intercept), key=bool)


def _outline(tree: Syntax, flag: str, factors: dict[str, Node]) -> str:
    """For Formulaic to expand: the operators between terms, with each factor as a quoted name. Fills in `factors`."""
    is_operator = tree.kind == "operator" and tree.bracket != "{"
    if is_operator and tree.head == "|":
        raise InputError(f"{flag} cannot hold `|` in `{tree.text}`. {ONLY_TERMS} For `or`, write I({tree.code}).")
    if is_operator and tree.head in BETWEEN_TERMS and not (tree.head == "%in%" and tree.parts[1].head == "c"):
        if not all(_fits_between_terms(part, tree) for part in tree.parts):
            raise InputError(f"In {flag}, `{tree.text}` joins terms, as in R. For arithmetic, write I({tree.code}).")
        *left, right = (p.code if isinstance(p.head, float) else _outline(p, flag, factors) for p in tree.parts)
        joined = " ".join([*left, str(tree.head), right])
        return f"({joined})" if tree.bracket else joined
    if is_operator and not tree.bracket:
        raise InputError(f"In {flag}, `{tree.text}` is no term. Put the calculation inside I(), as in I(age > 5).")
    if tree.code in ("0", ONE):
        return tree.code
    if tree.code == ".":
        raise InputError(f"{flag} cannot hold `.` for all other columns. Name them, joined by `+`.")
    node = expressions.parse(f"I({tree.code})") if is_operator else expressions.build(tree)
    if not columns_of([node]):
        raise InputError(f"In {flag}, `{tree.text}` uses no column. Put a name with spaces in backticks, not quotes.")
    factors[name := re.sub(r"[`\\]", "'", node.text)] = node
    return f"`{name}`"


def _fits_between_terms(part: Syntax, whole: Syntax) -> bool:
    """A number does only as the intercept, or as the order of interactions."""
    if whole.head == "**" and part is whole.parts[1]:
        return part.code.isdigit() and part.code != "0"
    return not isinstance(part.head, float) or (whole.head in ("+", "-", ":", "*") and part.code in ("0", ONE))


def term_key(term: list[Node]) -> frozenset[str]:
    """The same for `a:b` and `b:a`."""
    return frozenset(factor.text for factor in term)


def columns_of(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(inner.column for node in nodes for inner in node.walk() if inner.column))


def factor_values(factor: Node, frame: pd.DataFrame, learned: Mapping[str, Learned]) -> Any:
    """Text is a category without being called one."""
    values, category = expressions.evaluate(factor, frame, learned), expressions.as_category(factor)
    is_text = isinstance(values, pd.Categorical) or learned.get(category.text, {}).get("implied")
    if factor.transform is None and is_text and category.text in learned:
        return expressions.evaluate(category, frame, learned)
    return values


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


def refuse_new_levels(factors: Sequence[Node], frame: pd.DataFrame, learned: Mapping[str, Learned]) -> None:
    calls = {c.text: c for factor in factors for node in factor.walk() for c in (expressions.as_category(node), node)}
    for text, known in learned.items():
        if "levels" in known and "others" not in known:
            node = calls[text].arguments[0]
            found = level_names(expressions.evaluate(node, frame, learned)).dropna()
            for level in sorted(set(found.unique()) - set(known["levels"]))[:1]:
                remedy = f"The fit knows only: {listed(known['levels'])}."
                raise InputError(
                    f"{node.text} has the level '{level}'. {remedy}", f"{node.text} has a new level. {remedy}"
                )
