"""A run of whole subjects in memory: what is written to a store, and what a shard reads from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from bnp_storage.labels import merge_orders

NO_SITE = ""
"""The site of every subject in a cohort without sites."""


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
        """One after another, without their values by subject."""
        keys = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("subjects", "sites", "sizes"))
        subjects, sites, sizes = keys
        return cls(subjects, sites, sizes, join_rows([block.rows for block in blocks]))

    def take(self, positions: np.ndarray) -> Block:
        rows = self.rows.iloc[row_positions(self.offsets, positions)].reset_index(drop=True)
        extras = {name: values[positions] for name, values in self.per_subject.items()}
        return Block(self.subjects[positions], self.sites[positions], self.sizes[positions], rows, extras)

    def keep_rows(self, kept: np.ndarray) -> Block:
        """The same subjects, with only these rows."""
        if kept.all():
            return self
        sizes = np.diff(np.searchsorted(np.flatnonzero(kept), self.offsets))
        return replace(self, sizes=sizes, rows=self.rows[kept].reset_index(drop=True))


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
