"""Each child's plan: the tasks that they can start, and those in progress, with what each should take."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bnp_dask.patterns.model.cells import select_cells
from bnp_dask.patterns.queries.basis import basis_codes, basis_column
from bnp_dask.patterns.queries.new_data import as_fitted
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_forecaster
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import key_columns
from bnp_dask.runs.run import Run
from bnp_storage.labels import folded
from bnp_storage.stores.block import Block

PAIRS_AT_ONCE = 2**20


class Planner:
    """Without a syllabus, every task of the fit is on it and none has a prerequisite."""

    def __init__(self, run: Run, syllabus: Syllabus | None = None, limit: int | None = None) -> None:
        self._forecaster, self._limit = read_forecaster(run.tree, syllabus), limit
        self._encoding = self._forecaster.posterior.encoding
        fitted = self._encoding.tasks
        # Format 1 fitted one child's goals too.
        shared = schema.OBSERVED.read(run.tree).sum(axis=0) >= MIN_GROUP_SIZE
        syllabus = syllabus or Syllabus(dict.fromkeys(compress(fitted, shared), ""), {})
        self._tasks = pd.Index(list(dict.fromkeys([*syllabus.areas, *fitted])))
        self._areas = pd.Categorical([syllabus.areas.get(task, "") for task in self._tasks])
        self._taught = self._tasks.isin(list(syllabus.areas))
        self._codes = pd.Index(self._forecaster.outlook.tasks).get_indexer(self._tasks)
        self._renamed, self.traits = syllabus.renamed, self._encoding.covariates.kinds
        for old, today in enumerate(self._today(self._tasks)):  # A renamed task keeps the forecast of its old name.
            if old != today and self._tasks[today] not in fitted:
                self._codes[today] = self._codes[old]
        pairs = [(need, task) for task, needs in syllabus.prerequisites.items() for need in needs]
        before, after = (self._tasks.get_indexer([pair[side] for pair in pairs]) for side in (0, 1))
        self._needs = csr_array((np.ones(len(pairs), np.float32), (before, after)), shape=(len(self._tasks),) * 2)
        typical = self._forecaster.posterior.typical_counts
        self._typical = np.pad(typical, ((0, 0), (0, 1)), constant_values=np.nan)[
            :, pd.Index(fitted).get_indexer(self._tasks)
        ]

    def _today(self, names: pd.Index) -> np.ndarray:
        """Each name's place among the tasks, or -1."""
        return self._tasks.get_indexer([self._renamed.get(folded(name), name) for name in names])

    def plans(self, blocks: Iterable[Block]) -> Iterator[pd.DataFrame]:
        step = max(1, PAIRS_AT_ONCE // len(self._tasks))
        parts = (
            block.take(np.arange(start, min(start + step, len(block))))
            for block in blocks
            for start in range(0, len(block), step)
        )
        return queries.in_parallel(self.plan, parts)

    def _choose(self, block: Block, tasks: np.ndarray, going: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The plan's rows: each one's child, its task, and the units spent, which are -1 before it begins."""
        so_far, mastered = (np.full((len(block), len(self._tasks)), -1), np.zeros((len(block), len(self._tasks)), bool))
        mastered[block.owners[(tasks >= 0) & ~going], tasks[(tasks >= 0) & ~going]] = True
        begun = (tasks >= 0) & going & ~mastered[block.owners, tasks]
        so_far[block.owners[begun], tasks[begun]] = 0
        np.add.at(so_far, (block.owners[begun], tasks[begun]), block.rows["count"].to_numpy()[begun])
        ready = self._taught & ~mastered & (so_far < 0) & ((~mastered).astype(np.float32) @ self._needs == 0)
        if self._limit is not None:
            ready &= ready.cumsum(axis=1) <= self._limit
        children, listed = np.nonzero(ready | (so_far >= 0))
        order = np.lexsort((listed, so_far[children, listed] < 0, children))
        children, listed = children[order], listed[order]
        return children, listed, so_far[children, listed]

    def _forecast(self, block: Block, children: np.ndarray, listed: np.ndarray, spent: np.ndarray) -> np.ndarray:
        """(row, [mean, lower, upper, overdue after, typical, basis])"""
        figures, tasks = np.full((len(listed), 6), np.nan), self._codes[listed]
        cells, rows = self._encoding.known_cells(block), np.flatnonzero(tasks >= 0)
        found = self._forecaster.forecast(cells, children[rows], tasks[rows], so_far=spent[rows])
        basis = basis_codes(found.extrapolated, block, cells, self._encoding, children[rows], tasks[rows])
        typical = self._typical[cells.sites[children], listed]
        figures[rows] = np.column_stack([found.mean, found.quantiles, found.quantiles[:, 1], typical[rows], basis])
        # A task in progress is judged by what the finished ones predict, or its own count would excuse it.
        rows, finished = rows[spent[rows] >= 0], select_cells(cells, ~cells.censored)
        figures[rows, 3] = self._forecaster.forecast(finished, children[rows], tasks[rows]).quantiles[:, 1]
        return figures

    def plan(self, block: Block) -> pd.DataFrame:
        block = as_fitted(block, self._encoding)
        given, going = block.labelled["task"], block.rows["in_progress"].to_numpy()
        tasks = np.append(self._today(given.categories), -1)[given.codes]
        children, listed, spent = self._choose(block, tasks, going)
        figures = self._forecast(block, children, listed, spent)
        names, areas = pd.Categorical.from_codes(listed, self._tasks), self._areas[listed]
        if len(own := np.flatnonzero(going & (tasks < 0))):  # A child's own goals, which have no forecast.
            places = np.searchsorted(children, block.owners[own])
            names = np.insert(names.to_numpy(object), places, block.rows["task"].to_numpy(object)[own])
            areas = np.insert(areas.to_numpy(object), places, "")
            children = np.insert(children, places, block.owners[own])
            spent = np.insert(spent, places, block.rows["count"].to_numpy()[own])
            figures = np.insert(figures, places, np.nan, axis=0)
        expected, lower, upper, overdue_after, typical, basis = figures.T
        columns = {
            "task": names,
            "area": areas,
            "status": pd.Categorical.from_codes((spent >= 0).astype(int), ["next", "in progress"]),
            "so_far": pd.arrays.IntegerArray(spent, spent < 0),
            "expected": expected.round(2),
            "lower": pd.array(lower, "Int64"),
            "upper": pd.array(upper, "Int64"),
            "typical": typical.round(2),
            "ratio": (expected / typical).round(2),
            "overdue": spent > overdue_after,
            "remaining": (expected - np.maximum(spent, 0)).round(2),
            "overdue_after": pd.array(overdue_after, "Int64"),
            "basis": basis_column(basis),
        }
        return pd.DataFrame(key_columns(block, children) | columns)
