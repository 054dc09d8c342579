"""From a block's rows to cells, and what each task holds."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.formula.covariates import Covariates
from bnp_dask.patterns.model.cells import Cells, select_cells
from bnp_storage.stores.block import Block

LOWEST = OCTAVES = 32
COLUMNS = ("task", "count", "in_progress")


@dataclass(frozen=True)
class CountEncoding:
    """The model sees a count less the `floor`, and a lower one as the floor."""

    tasks: list[str]
    sites: list[str]
    floor: int
    covariates: Covariates = field(default_factory=Covariates)

    def read(self, resident: Resident) -> Block:
        return resident.read(COLUMNS, traits=list(self.covariates.kinds))

    def cells(self, block: Block) -> Cells:
        """A task that the fit does not know is -1. One in progress has the least count at which it could end."""
        censored = block.rows["in_progress"].to_numpy(bool, copy=True)
        counts = self.above_floor(block.rows["count"].to_numpy(np.int32), censored)
        codes = task_codes(block.rows["task"], self.tasks)
        return Cells(
            block.offsets, self.site_codes(block.sites), self.covariates.matrix(block), codes, counts, censored
        )

    def site_codes(self, names: np.ndarray) -> np.ndarray:
        """Every site that the fit does not know shares the place after the last."""
        return pd.Index(self.sites, object).get_indexer(pd.Index(names, object)) % (len(self.sites) + 1)

    def above_floor(self, counts: np.ndarray, in_progress: np.ndarray) -> np.ndarray:
        """A task that is unmastered after n trials needs at least n + 1."""
        return np.maximum(counts + in_progress - np.int32(self.floor), 0)

    def known_cells(self, block: Block) -> Cells:
        cells = self.cells(block)
        return cells if cells.tasks.min(initial=0) >= 0 else select_cells(cells, cells.tasks >= 0)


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
    """(task, i): the counts that are below 2**i, and not below half that."""
    lowest: np.ndarray
    """Over all tasks, how many finished counts are 0, 1 and so on above the floor, up to `LOWEST`."""
    below_floor: int
    n_subjects: int

    @property
    def means(self) -> np.ndarray:
        return (self.total + 0.5) / (self.observed + 0.5)

    def directions(self, loadings: np.ndarray) -> np.ndarray:
        """Unit columns, on a scale on which neither a long task nor a seldom-seen one decides a match."""
        scaled = loadings * np.sqrt(self.observed / (self.typical + 0.5))[:, None]
        return scaled / np.linalg.norm(scaled, axis=0)

    @property
    def typical(self) -> np.ndarray:
        """Like the means, but one huge count does not move them."""
        return np.minimum(self.means, 4 * np.expm1(self.total_log / np.maximum(self.observed, 1)) + 0.1)
