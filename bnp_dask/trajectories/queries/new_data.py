"""Data that the fit has not seen, read as the fit read its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from bnp_dask.formula import expressions
from bnp_dask.formula.transforms import level_names
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.refusals import RowChecks
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.labels import listed, match_column
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged


class Columns(NamedTuple):
    needed: list[str]
    targets: list[str]
    categories: list[str]


def columns_of(recipe: Recipe) -> Columns:
    targets, categories = recipe.formulas.target_columns, [n for n, kind in recipe.kinds.items() if kind == "category"]
    return Columns([name for name in recipe.kinds if name not in targets], targets, categories)


def ingest_new(run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
    needed, targets, categories = columns_of(read_recipe(run.tree))
    return ingest("visits", source, cohort, replace(layout, text=tuple(categories)), columns=needed, optional=targets)


def check_new(run: Run, store: Ragged, say: Callable[[str], None]) -> None:
    needed, targets, _ = columns_of(read_recipe(run.tree))
    absent = [name for name in [*needed, *targets] if match_column(name, store.columns) is None]
    if lacking := [name for name in absent if name in needed] or (absent if len(absent) == len(targets) else []):
        raise InputError(f"The data has no column '{lacking[0]}', which the fit needs.")
    if absent:
        say(f"Note: the data has no {listed(absent)}, so only the other targets are used.")


def as_fitted(block: Block, recipe: Recipe) -> Block:
    """In the fit's columns. A value that the fit could not have used is an error, never a dropped row."""
    block = queries.read_as(block, recipe.no_rows())
    frame = recipe.frame(block)
    nodes = [node for factor in recipe.formulas.factors for node in factor.walk()]
    calls = {call.text: call for node in nodes for call in (expressions.as_category(node), node)}
    for text, learned in recipe.learned.items():
        if "levels" in learned and "others" not in learned:
            node = calls[text].arguments[0]
            found = level_names(expressions.evaluate(node, frame, recipe.learned)).dropna()
            for level in sorted(set(found.unique()) - set(learned["levels"]))[:1]:
                remedy = f"The fit knows only: {listed(learned['levels'])}."
                raise InputError(
                    f"{node.text} has the level '{level}'. {remedy}", f"{node.text} has a new level. {remedy}"
                )
    RowChecks(recipe, frame, block.owners, lambda: block).of_targets(recipe.target_values(frame))
    return block
