"""Forecasts of any child's counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.patterns.model.encoding import task_codes
from bnp_dask.patterns.results.draws import read_posterior
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.rows import read_rows

NO_CELLS = pd.DataFrame(
    {
        "task": pd.Categorical([], pd.Index([], dtype=str)),
        "count": np.zeros(0, np.int32),
        "in_progress": np.zeros(0, bool),
    }
)


def predict(run: Run, source: Any, stores: Sequence[Ragged], layout: Layout) -> pd.DataFrame:
    """A task that the fit lacks, such as one child's own goal, has no forecast."""
    posterior, keys, name = read_posterior(run.tree), queries.key_names(layout), layout.count
    progress = layout.in_progress or "in_progress"
    rows = read_rows(
        source, layout, text=[*keys, layout.task], counts=[name], progress=progress, optional=[*keys, name]
    )
    tasks = task_codes(rows.parsed[layout.task], posterior.encoding.tasks)
    fitted_children_have = rows.parsed[layout.task].isin(
        [t for store in stores for t in store.columns["task"]["levels"]]
    )
    for row in np.flatnonzero((tasks < 0) & ~fitted_children_have)[:1]:
        remedy = "is not in the fit. Check its spelling, or fit again with data for it."
        raise InputError(f"{rows.where(row)}: the task '{rows.parsed[layout.task][row]}' {remedy}", f"A task {remedy}")
    counts = rows.parsed[name].to_numpy(float) if name in rows.parsed else np.full(len(rows), np.nan)
    going = rows.parsed[progress].to_numpy() == 1 if progress in rows.parsed else np.zeros(len(rows), bool)
    for row in np.flatnonzero((counts < posterior.encoding.floor) & ~going)[:1]:
        problem = f"is below the floor of {posterior.encoding.floor}. Mark unfinished tasks with --in-progress."
        raise InputError(f"{rows.where(row)}: the count {counts[row]:.0f} {problem}", f"A count {problem}")

    def forecast(batch: tuple[np.ndarray, np.ndarray, Block]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        numbers, sizes, history = batch
        children, known = np.repeat(np.arange(len(sizes)), sizes), tasks[numbers] >= 0
        numbers, given = numbers[known], posterior.encoding.known_cells(history)
        found = posterior.forecast(given, children[known], tasks[numbers], counts[numbers], in_progress=going[numbers])
        lower, upper = found.quantiles.T
        columns = {f"{name}_mean": found.mean, f"{name}_lower": lower, f"{name}_upper": upper}
        return numbers, columns | {f"{name}_log_density": found.log_density} if name in rows.parsed else columns

    table = queries.beside(rows, queries.in_parallel(forecast, queries.with_histories(rows, layout, stores, NO_CELLS)))
    return table.astype(dict.fromkeys((f"{name}_lower", f"{name}_upper"), "Int64" if (tasks < 0).any() else np.int64))
