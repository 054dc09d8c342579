"""A run of whole subjects in memory: what is written to a store, and what a shard reads from it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

NO_SITE = ""
"""The site of every subject in a cohort without sites."""


@dataclass(frozen=True)
class Block:
    """Subjects sorted by site and id, each with `sizes[i]` consecutive rows.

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

    def take(self, positions: np.ndarray) -> "Block":
        rows = self.rows.iloc[row_positions(self.offsets, positions)].reset_index(drop=True)
        extras = {name: values[positions] for name, values in self.per_subject.items()}
        return Block(self.subjects[positions], self.sites[positions], self.sizes[positions], rows, extras)


def row_positions(offsets: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """The rows of the chosen subjects, in that order."""
    sizes = offsets[subjects + 1] - offsets[subjects]
    return np.repeat(offsets[subjects] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
