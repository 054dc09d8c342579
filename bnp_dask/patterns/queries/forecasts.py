"""Forecasts of any child's counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.patterns.model.encoding import task_codes
from bnp_dask.patterns.queries.basis import basis_codes, basis_column, note_unknown
from bnp_dask.patterns.queries.new_data import NO_CELLS, as_fitted, traits_of
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_forecaster
from bnp_dask.patterns.syllabus import read_syllabus
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.tables.rows import read_rows


def predict(
    run: Run, source: Any, known: queries.Known, layout: Layout, say: Callable[[str], None], syllabus: Any
) -> pd.DataFrame:
    """A task that the fit lacks has no forecast, unless the syllabus puts it in an area of fitted ones."""
    fitted, floor = schema.TASKS.read(run.tree), schema.STATED_FLOOR.read(run.tree)
    forecaster = read_forecaster(run.tree, None if syllabus is None else read_syllabus(syllabus, fitted))
    keys, name, progress = layout.key_columns, layout.count, layout.in_progress or "in_progress"
    encoding, traits = forecaster.posterior.encoding, traits_of(run)
    rows = read_rows(
        source,
        layout,
        text=[*keys, layout.task],
        values=list(traits),
        counts=[name],
        progress=progress,
        optional=[*keys, name, *traits],
        categories=[trait for trait, kind in traits.items() if kind == "category"],
    )
    tasks = task_codes(rows.parsed[layout.task], forecaster.outlook.tasks)
    counts = rows.parsed[name].to_numpy(float) if name in rows.parsed else np.full(len(rows), np.nan)
    going = rows.parsed[progress].to_numpy() == 1 if progress in rows.parsed else np.zeros(len(rows), bool)
    for row in np.flatnonzero((counts < floor) & ~going)[:1]:
        problem = f"is below the floor of {floor}. Mark unfinished tasks with --in-progress."
        raise InputError(f"{rows.where(row)}: the count {counts[row]:.0f} {problem}", f"A count {problem}")

    def forecast(batch: tuple[np.ndarray, np.ndarray, Block]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        numbers, sizes, history = batch
        children, named = np.repeat(np.arange(len(sizes)), sizes), tasks[numbers] >= 0
        numbers, children, given = numbers[named], children[named], encoding.known_cells(as_fitted(history, encoding))
        found = forecaster.forecast(given, children, tasks[numbers], counts[numbers], in_progress=going[numbers])
        lower, upper = found.quantiles.T
        columns = {f"{name}_mean": found.mean, f"{name}_lower": lower, f"{name}_upper": upper}
        columns |= {f"{name}_log_density": found.log_density} if name in rows.parsed else {}
        return numbers, columns | {
            "basis": basis_codes(found.extrapolated, history, given, encoding, children, tasks[numbers])
        }

    batches = queries.with_histories(rows, layout, known, NO_CELLS, traits, own=traits)
    table = queries.beside(rows, queries.in_parallel(forecast, batches))
    table["basis"] = basis_column(table["basis"].to_numpy())
    note_unknown(table["basis"] if layout.subject in rows.parsed else table["basis"][tasks < 0], say)
    return table.astype(dict.fromkeys((f"{name}_lower", f"{name}_upper"), "Int64" if (tasks < 0).any() else np.int64))
