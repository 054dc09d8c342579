"""Classes of new subjects, and forecasts of any subject's visits, from a finished run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask import queries
from bnp_dask.runs import Run, members_table
from bnp_dask.trajectories import assessment, centre, expressions, forecasts, results, shares
from bnp_dask.trajectories.design import Recipe
from bnp_dask.trajectories.forecasts import empty_rows
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.transforms import level_names
from bnp_storage.block import Block
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.labels import listed, match_column
from bnp_storage.layout import Layout
from bnp_storage.ragged import Ragged
from bnp_storage.rows import read_rows


def _recipe(run: Run) -> Recipe:
    return Recipe(**run.tree["inner"].attrs["recipe"])


def _columns(recipe: Recipe) -> tuple[list[str], list[str], list[str]]:
    """Those that new data must have, the targets, and the categories."""
    targets = recipe.formulas.target_columns
    return (
        [name for name in recipe.kinds if name not in targets],
        targets,
        [n for n, kind in recipe.kinds.items() if kind == "category"],
    )


def ingest_new(run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
    needed, targets, categories = _columns(_recipe(run))
    return ingest("visits", source, cohort, replace(layout, text=tuple(categories)), columns=needed, optional=targets)


def check_new(run: Run, store: Ragged, say: Callable[[str], None]) -> None:
    needed, targets, _ = _columns(_recipe(run))
    absent = [name for name in [*needed, *targets] if match_column(name, store.columns) is None]
    if lacking := [name for name in absent if name in needed] or (absent if len(absent) == len(targets) else []):
        raise InputError(f"The data has no column '{lacking[0]}', which the fit needs.")
    if absent:
        say(f"Note: the data has no {listed(absent)}, so only the other targets are used.")


def _checked(block: Block, recipe: Recipe) -> Block:
    """In the fit's columns. A value that the fit could not have used is an error, never a dropped row."""
    block = queries.read_as(block, empty_rows(recipe))
    frame = recipe.frame(block)
    for text, learned in recipe.learned.items():
        if "levels" in learned and "others" not in learned:
            node = expressions.column(text[2:-1]) if learned.get("implied") else expressions.parse(text).arguments[0]
            found = level_names(expressions.evaluate(node, frame, recipe.learned)).dropna()
            for level in sorted(set(found.unique()) - set(learned["levels"]))[:1]:
                remedy = f"The fit knows only: {listed(learned['levels'])}."
                raise InputError(
                    f"{node.text} has the level '{level}'. {remedy}", f"{node.text} has a new level. {remedy}"
                )
    for d in np.flatnonzero(np.isinf(recipe.target_values(frame)).any(axis=0)):
        name = recipe.targets[d]
        allowed = f"only {' and '.join(recipe.binary[name])}" if name in recipe.binary else "only finite values"
        raise InputError(f"The target {name} may hold {allowed}, as it did in the fit.")
    return block


def _members(run: Run, block: Block, chances: np.ndarray) -> pd.DataFrame:
    per_subject = {"membership": chances, "label": assessment.likeliest(run.ids, chances)}
    return members_table(replace(block, per_subject=per_subject), run.ids, run.model)


def assign(run: Run, store: Ragged) -> Iterator[pd.DataFrame]:
    posterior = Posterior.from_tree(run.tree)
    recipe = posterior.design.recipe
    return queries.in_parallel(
        lambda block: _members(
            run, block, assessment.membership_of(_checked(block, recipe), posterior.design, posterior.model)
        ),
        queries.blocks_of(store),
    )


def assign_with_new_shares(run: Run, store: Ragged) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The members, and the shares: the classes stay as they are, and each new site gets shares of its own."""
    posterior = Posterior.from_tree(run.tree)

    def weigh(block: Block) -> np.ndarray:
        even = posterior.model.but(log_shares=np.zeros_like(posterior.model.log_shares))
        return assessment.membership_of(_checked(block, posterior.design.recipe), posterior.design, even)

    likelihoods = np.vstack(list(queries.in_parallel(weigh, queries.blocks_of(store))))
    by_site = {site.name: likelihoods[site.start : site.stop] for site in store.sites}
    start = dict.fromkeys(by_site, centre.shares_of(posterior.factors.counts[0]))
    found = shares.refit_shares(lambda now: {site: shares.moments_of(by_site[site], now[site]) for site in now}, start)
    chances = np.vstack([shares.reweigh(by_site[site], found[site][0]) for site in by_site])
    table = results.site_table(found, run.ids)
    return _members(run, store.read(slice(0, store.n_subjects), ()), chances), table if store.has_sites else table.drop(
        columns="site"
    )


def predict(run: Run, source: Any, stores: Sequence[Ragged], layout: Layout) -> pd.DataFrame:
    posterior, keys = Posterior.from_tree(run.tree), queries.key_names(layout)
    recipe = posterior.design.recipe
    _, targets, categories = _columns(recipe)
    labels = [name for name in keys if name not in recipe.kinds]
    rows = read_rows(
        source, layout, text=labels, values=list(recipe.kinds), optional=[*labels, *targets], categories=categories
    )
    unscored = [
        f"{node.text}_log_density"
        for node in recipe.target_nodes
        if any(n.column not in (None, *rows.parsed) for n in node.walk())
    ]

    def forecast(batch: tuple[np.ndarray, np.ndarray, Block]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        numbers, sizes, history = batch
        future = replace(history, sizes=sizes, rows=rows.parsed.iloc[numbers].reset_index(drop=True))
        columns = forecasts.forecast(posterior, _checked(history, recipe), _checked(future, recipe))
        return numbers, {name: values for name, values in columns.items() if name not in unscored}

    return queries.beside(
        rows, queries.in_parallel(forecast, queries.with_histories(rows, layout, stores, empty_rows(recipe)))
    )
