"""A model's three formulas: targets and predictors, random effects, and shared terms."""

import re
from dataclasses import dataclass
from functools import cached_property

from bnp_dask.formula.expressions import UNQUOTED, Node
from bnp_dask.formula.terms import Terms, columns_of, parse_terms, term_key
from bnp_storage.errors import InputError


def _is_offset(term: list[Node]) -> bool:
    return len(term) == 1 and len(term[0].arguments) == 1 and term[0].text.startswith("offset(")


@dataclass(frozen=True)
class Formulas:
    formula: str
    random: str | None = None
    shared: str | None = None

    @cached_property
    def _sides(self) -> list[str]:
        sides = re.split(f"~{UNQUOTED}", self.formula)
        if len(sides) != 2 or not all(side.strip() for side in sides):
            raise InputError(f'--formula `{self.formula}` needs targets, `~` and predictors, as in "score ~ age".')
        return sides

    @cached_property
    def targets(self) -> dict[str, Node]:
        terms = parse_terms(self._sides[0], "--formula", intercept=False)
        if not terms or any(len(term) != 1 or any(n.transform for n in term[0].walk()) for term in terms):
            raise InputError(
                f"The targets `{self._sides[0].strip()}` must be columns, or plain functions of them, joined by `+`."
            )
        return {term[0].text: term[0] for term in terms}

    @cached_property
    def shared_terms(self) -> Terms:
        return parse_terms(self.shared, "--shared", intercept=False) if self.shared else []

    @cached_property
    def _written(self) -> Terms:
        return parse_terms(self._sides[1], "--formula")

    @cached_property
    def offsets(self) -> list[Node]:
        """Terms with a coefficient of 1, such as the logarithm of an exposure."""
        inside = [node for factor in self.factors for node in factor.walk()]
        found = [term[0] for term in self._written if _is_offset(term)]
        if any(_is_offset([node]) for node in inside) or any(n.transform for offset in found for n in offset.walk()):
            raise InputError("An offset is a plain term of --formula, as in `y ~ time + offset(log(days))`.")
        return found

    @cached_property
    def fixed_terms(self) -> Terms:
        """A term in both the formula and `shared` is shared."""
        terms = [term for term in self._written if not _is_offset(term)]
        return terms + [term for term in self.shared_terms if term_key(term) not in map(term_key, terms)]

    @cached_property
    def random_terms(self) -> Terms:
        return parse_terms(self.random, "--random") if self.random else []

    def is_shared(self, term: list[Node]) -> bool:
        return term_key(term) in map(term_key, self.shared_terms)

    @cached_property
    def factors(self) -> list[Node]:
        return [factor for term in self.random_terms + self.fixed_terms for factor in term]

    @cached_property
    def predictors(self) -> list[str]:
        return columns_of([*self.factors, *self.offsets])

    @cached_property
    def target_columns(self) -> list[str]:
        return columns_of(list(self.targets.values()))
