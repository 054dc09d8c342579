"""Forecasts of any subject's visits."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnp_dask.formula.terms import columns_of as columns_in
from bnp_dask.runs import queries
from bnp_dask.runs.run import INTERVAL, Run
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of
from bnp_dask.trajectories.queries.new_data import as_fitted, columns_of, variables_of
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.curves import is_beyond
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.tables.rows import read_rows


class FollowUp(NamedTuple):
    time: str
    ranges: np.ndarray
    """(class, end)"""


def forecast(
    posterior: Posterior, history: Block, future: Block, follow_up: FollowUp | None = None
) -> dict[str, np.ndarray]:
    """Columns for `future`'s rows, given `history`, which holds the same subjects in the same order."""
    design, recipe, owners, columns = posterior.design, posterior.design.recipe, future.owners, {}
    future = recipe.filled(future, history)
    first_visits = recipe.first_visits(history).fillna(recipe.first_visits(future)) if recipe.dates else None
    rows, frame = design.plain.rows(future, first_visits), recipe.frame(future, first_visits)
    statistics = reduce_rows(design.rows(history), design)
    responsibilities = responsibilities_of(statistics, design, posterior.model)[0].T[:, owners]
    for d, outcome in enumerate(design.outcomes):
        given = (statistics.outcomes[d], posterior.model.outcomes[d], posterior.covariances[d])
        (mean, variance), units = outcome.linear_predictor(*given, rows.outcomes[d], owners), outcome.units
        linear, noise = rows.outcomes[d].offset + units.scale * mean, outcome.noise(given[1])[0, :, None]
        found = outcome.family.predictive(responsibilities, linear, units.scale**2 * variance, noise)
        figures = (found.mean(), *map(found.quantile, INTERVAL), found.log_density(rows.values[:, d]))
        for kind, values in zip(("mean", "lower", "upper", "log_density"), figures, strict=True):
            columns[f"{outcome.name}_{kind}"] = np.where(rows.usable, values, np.nan)
    if follow_up:
        ranges = follow_up.ranges[posterior.grouping.total(responsibilities.T).argmax(axis=1)]
        columns["beyond_follow_up"] = is_beyond(frame[follow_up.time].to_numpy(float), ranges)
    return columns


def predict(run: Run, source: Any, known: queries.Known, layout: Layout, *_: object) -> pd.DataFrame:
    posterior, keys = Posterior.from_tree(run.tree), layout.key_columns
    recipe = posterior.design.recipe
    follow_up = FollowUp(time, schema.FOLLOW_UP.read(run.tree)) if (time := schema.TIME.read(run.tree)) else None
    targets, categories = columns_of(recipe)[1:]
    labels = [name for name in keys if name not in recipe.kinds]
    # A predictor of the class may share its name with one that changes between visits.
    own = [name for name in variables_of(run).predictors if name not in recipe.kinds or name in recipe.constant]
    values, optional = list(dict.fromkeys([*recipe.kinds, *own])), [*labels, *targets, *recipe.constant, *own]
    rows = read_rows(source, layout, text=labels, values=values, optional=optional, categories=categories)
    absent = [name for name, node in recipe.formulas.targets.items() if set(columns_in([node])) - set(rows.parsed)]
    unscored = [f"{name}_log_density" for name in absent]

    def of_batch(batch: tuple[np.ndarray, np.ndarray, Block]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        numbers, sizes, history = batch
        future = replace(history, sizes=sizes, rows=rows.parsed.iloc[numbers].reset_index(drop=True))
        history, future = (as_fitted(block, posterior.design) for block in (history, future))
        columns = forecast(posterior, history, future, follow_up)
        return numbers, {name: values for name, values in columns.items() if name not in unscored}

    batches = queries.with_histories(rows, layout, known, recipe.no_rows(), recipe.traits, own)
    table = queries.beside(rows, queries.in_parallel(of_batch, batches))
    lacking = [name for name in recipe.constant if name not in rows.parsed]
    if lacking and table[f"{recipe.targets[0]}_mean"].isna().all():
        raise InputError(f"The rows have no column '{lacking[0]}', and nor do their subjects. Add it, or --subjects.")
    return table
