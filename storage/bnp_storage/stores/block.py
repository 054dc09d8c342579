"""A run of whole subjects in memory: what is written to a store, and what a shard reads from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from bnp_storage.errors import InputError
from bnp_storage.labels import match_column, merge_orders

NO_SITE = ""
"""The site of every subject in a cohort without sites."""
OF_TRAITS = "\0"
"""Begins a trait's name where it stands among the rows' columns."""


@dataclass(frozen=True)
class Block:
    """Subjects sorted by site and id, each with `sizes[i]` consecutive rows, which may be none.

    A column of `rows` is an integer, float, boolean, `datetime64[s]` or categorical.
    """

    subjects: np.ndarray
    sites: np.ndarray
    sizes: np.ndarray
    rows: pd.DataFrame
    per_subject: dict[str, np.ndarray] = field(default_factory=dict)
    """What a fit found."""
    traits: dict[str, Any] = field(default_factory=dict)
    """What a table of subjects says of each: arrays of the same types as the rows' columns."""

    def __len__(self) -> int:
        return len(self.subjects)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.sizes, dtype=np.int64)])

    @property
    def owners(self) -> np.ndarray:
        """Each row's subject, by position."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @classmethod
    def join(cls, blocks: list[Block]) -> Block:
        """One after another, without `per_subject`."""
        keys = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("subjects", "sites", "sizes"))
        subjects, sites, sizes = keys
        traits = as_traits(join_rows([pd.DataFrame(block.traits) for block in blocks]))
        return cls(subjects, sites, sizes, join_rows([block.rows for block in blocks]), traits=traits)

    def take(self, positions: np.ndarray) -> Block:
        rows = self.rows.iloc[row_positions(self.offsets, positions)].reset_index(drop=True)
        extras, traits = ({name: of[positions] for name, of in d.items()} for d in (self.per_subject, self.traits))
        return Block(self.subjects[positions], self.sites[positions], self.sizes[positions], rows, extras, traits)

    def keep_rows(self, kept: np.ndarray) -> Block:
        """The same subjects, with only these rows."""
        if kept.all():
            return self
        sizes = np.diff(np.searchsorted(np.flatnonzero(kept), self.offsets))
        return replace(self, sizes=sizes, rows=self.rows[kept].reset_index(drop=True))

    def select(self, columns: Iterable[str], traits: Iterable[str] = ()) -> Block:
        """These columns and traits under the caller's spelling, but for any that the block lacks.

        A trait stands in for a column, on every row. A column stands in for a trait if no subject has two values.
        """
        rows, own = {}, {}
        for name in columns:
            if held := match_column(name, self.rows):
                rows[name] = self.rows[held]
            elif held := match_column(name, self.traits):
                rows[name] = self.traits[held][self.owners]
        for name in traits:
            if held := match_column(name, self.traits):
                own[name] = self.traits[held]
            elif held := match_column(name, self.rows):
                own[name] = self._only_values(held)
        return replace(self, rows=pd.DataFrame(rows, index=self.rows.index, copy=False), traits=own)

    def first_values(self, column: str) -> Any:
        """Each subject's first that is not missing."""
        return first_values(self.rows[column], self.owners, len(self))

    def _only_values(self, column: str) -> Any:
        first, values = self.first_values(column), self.rows[column]
        for row in np.flatnonzero(values.notna() & (values != first[self.owners]))[:1]:
            raise self.error(self.owners[row], f"'{column}' changes between rows. Give one value for each subject.")
        return first

    def error(self, position: int, problem: str, public: str | None = None) -> InputError:
        """About one subject's own values."""
        site, subject = self.sites[position], self.subjects[position]
        shown = f"Subject '{subject}'{f' at {site}' * bool(site)}: {problem}"
        return InputError(shown, f"A subject: {public or problem}", (site, subject))

    @property
    def labelled(self) -> dict[str, pd.Categorical]:
        """The columns and traits that are categories."""
        both = as_traits(self.rows) | {OF_TRAITS + name: values for name, values in self.traits.items()}
        return {name: values for name, values in both.items() if isinstance(values, pd.Categorical)}

    def relabelled(self, changed: Mapping[str, pd.Categorical]) -> Block:
        """With some of `labelled` replaced."""
        rows, traits = self.rows.copy(deep=False), dict(self.traits)
        for name, values in changed.items():
            (traits if name.startswith(OF_TRAITS) else rows)[name.removeprefix(OF_TRAITS)] = values
        return replace(self, rows=rows, traits=traits)


def as_array(column: pd.Series) -> Any:
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()


def as_traits(frame: pd.DataFrame) -> dict[str, Any]:
    return {str(name): as_array(column) for name, column in frame.items()}


def values_at(values: Any, positions: np.ndarray) -> Any:
    """Missing at -1."""
    return pd.api.extensions.take(values, positions, allow_fill=True)


def first_values(column: pd.Series, owners: np.ndarray, n_subjects: int) -> Any:
    filled, rows = np.flatnonzero(column.notna())[::-1], np.full(n_subjects, -1)
    rows[owners[filled]] = filled
    return values_at(as_array(column), rows)


def overlay(over: Any, under: Any, name: str) -> Any:
    """One trait's values, and where they are missing those of another source."""
    absent = pd.isna(over)
    if kind_of(over) != kind_of(under):
        if absent.all() or pd.isna(under).all():
            return under if absent.all() else over
        raise InputError(f"Column '{name}' is a {kind_of(over)} in one table and a {kind_of(under)} in another.")
    both = join_rows([pd.DataFrame({name: values}) for values in (over, under)])
    return as_array(both[name])[np.arange(len(over)) + len(over) * absent]


def missing(kind: str, size: int) -> Any:
    """Of a kind of column."""
    if kind == "category":
        return pd.Categorical.from_codes(np.full(size, -1), pd.Index([], dtype=str))
    return np.full(size, None, "datetime64[s]" if kind == "date" else float)


def kind_of(values: Any) -> str:
    return (
        "category"
        if isinstance(values.dtype, pd.CategoricalDtype)
        else "date"
        if values.dtype.kind == "M"
        else "number"
    )


def join_rows(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """With the first one's columns. Categories may differ, and are ordered if any are."""

    def joined(parts: list[pd.Series]) -> Any:
        if not isinstance(parts[0].dtype, pd.CategoricalDtype):
            return pd.concat(parts).to_numpy()
        union = union_categoricals(parts, ignore_order=True)
        if orders := {tuple(part.cat.categories) for part in parts if part.cat.ordered}:
            declared = merge_orders(orders)
            return union.reorder_categories([*declared, *union.categories.difference(declared)], ordered=True)
        return union

    return pd.DataFrame({name: joined([frame[name] for frame in frames]) for name in frames[0]})


def row_positions(offsets: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """The rows of the chosen subjects, in that order."""
    sizes = offsets[subjects + 1] - offsets[subjects]
    return np.repeat(offsets[subjects] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
