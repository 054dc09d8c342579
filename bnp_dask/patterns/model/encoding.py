"""From a block's rows to cells, and what each task holds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.model.cells import Cells, select_cells
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.stores.block import Block

OCTAVES = 32
GAP = 3
"""A count is absurd if this many empty doublings lie between it and all but a few of its task's others."""
STRAYS = (1e-4, 0.1)
"""A few means under `MIN_GROUP_SIZE`, kept between these shares of the task's counts."""
USUAL, MIN_CAP = 0.99, 5


@dataclass(frozen=True)
class CountEncoding:
    """The model sees a count less the `floor`, and an absurd one as its task's cap."""

    tasks: list[str]
    floor: int
    caps: np.ndarray | None = None
    """By task, a power of two above its ordinary counts."""

    def cells(self, block: Block) -> Cells:
        """A task that the fit does not know is -1. One in progress has the least count at which it could end."""
        censored = block.rows["in_progress"].to_numpy(bool, copy=True)
        counts = self.above_floor(block.rows["count"].to_numpy(np.int32), censored)
        codes = task_codes(block.rows["task"], self.tasks)
        if self.caps is not None:
            high = np.flatnonzero(counts >> GAP >= self.caps.min())
            absurd = high[counts[high] >> GAP >= self.caps[codes[high]]]
            counts[absurd] = self.caps[codes[absurd]]
        return Cells(block.offsets, codes, counts, censored, np.zeros(len(counts), np.int8))

    def above_floor(self, counts: np.ndarray, in_progress: np.ndarray) -> np.ndarray:
        """A task that is unmastered after n trials needs at least n + 1."""
        return np.maximum(counts + in_progress - np.int32(self.floor), 0)

    def known_cells(self, block: Block) -> Cells:
        cells = self.cells(block)
        return cells if cells.tasks.min(initial=0) >= 0 else select_cells(cells, cells.tasks >= 0)

    def with_caps(self, octaves: np.ndarray) -> Self:
        """No task's cap is below the cohort's usual counts, so that a seldom-seen task loses none."""
        usual = max(int(np.searchsorted(octaves.sum(axis=0).cumsum(), USUAL * octaves.sum())), MIN_CAP)
        observed = octaves.sum(axis=1, keepdims=True)
        above = observed - octaves.cumsum(axis=1)
        clear = above == np.pad(above, ((0, 0), (0, GAP)))[:, GAP:]
        few = above <= np.clip(MIN_GROUP_SIZE - 1, STRAYS[0] * observed, STRAYS[1] * observed)
        return replace(self, caps=2 ** (clear & few & (np.arange(OCTAVES) >= usual)).argmax(axis=1))

    def count_absurd(self, octaves: np.ndarray) -> np.ndarray:
        assert self.caps is not None
        return (octaves * (2 ** np.arange(OCTAVES) > self.caps[:, None])).sum(axis=1)


def count_octaves(cells: Cells, n_tasks: int) -> np.ndarray:
    """(task, i): the counts that are below 2**i, and not below half that."""
    places = cells.tasks * OCTAVES + np.frexp(cells.counts)[1]
    return np.bincount(places, minlength=n_tasks * OCTAVES).reshape(n_tasks, OCTAVES)


def task_codes(names: pd.Series, tasks: list[str]) -> np.ndarray:
    """Positions in `tasks`; -1 for one that is not there."""
    names = names.astype("category")
    return pd.Index(tasks).get_indexer(names.cat.categories).astype(np.int32)[names.cat.codes]


@dataclass(frozen=True)
class TaskTotals(Summary):
    """By task: how many cells were observed or are in progress, and their total above the floor."""

    observed: np.ndarray
    in_progress: np.ndarray
    total: np.ndarray
    total_log: np.ndarray
    octaves: np.ndarray
    below_floor: int
    n_subjects: int

    @property
    def means(self) -> np.ndarray:
        return (self.total + 0.5) / (self.observed + 0.5)

    @property
    def typical(self) -> np.ndarray:
        """Like the means, but one huge count does not move them."""
        return np.minimum(self.means, 4 * np.expm1(self.total_log / np.maximum(self.observed, 1)) + 0.1)
