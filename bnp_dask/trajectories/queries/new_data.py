"""Data that the fit has not seen, read as the fit read its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from bnp_dask.formula.terms import refuse_new_levels
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.refusals import RowChecks
from bnp_dask.trajectories.results import schema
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
    targets = recipe.formulas.target_columns
    categories = [name for name, kind in (recipe.traits | recipe.kinds).items() if kind == "category"]
    return Columns([name for name in recipe.kinds if name not in targets], targets, categories)


def ingest_new(run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
    needed, targets, categories = columns_of(recipe := read_recipe(run.tree))
    layout, traits = replace(layout, text=tuple(categories)), list(recipe.traits)
    return ingest("visits", source, cohort, layout, columns=needed, optional=[*targets, *traits], traits=traits)


def variables_of(run: Run) -> queries.Variables:
    recipe, submodels = read_recipe(run.tree), (schema.JOINT.read(run.tree) or {}).get("submodels")
    predictors = [name for part in ("membership", "hazard") if submodels for name in submodels[part]["kinds"]]
    return queries.Variables({name: recipe.kinds[name] for name in recipe.constant} | recipe.traits, predictors)


def check_new(run: Run, store: Ragged, say: Callable[[str], None]) -> None:
    needed, targets, _ = columns_of(read_recipe(run.tree))
    absent = [name for name in [*needed, *targets] if not match_column(name, [*store.columns, *store.traits])]
    if lacking := [name for name in absent if name in needed] or (absent if len(absent) == len(targets) else []):
        raise InputError(f"The data has no column '{lacking[0]}', which the fit needs.")
    if absent:
        say(f"Note: the data has no {listed(absent)}, so only the other targets are used.")


def as_fitted(block: Block, design: Design) -> Block:
    """In the fit's columns. A value that the fit could not have used is an error, never a dropped row."""
    recipe = design.recipe
    block = queries.read_as(block, recipe.no_rows(), recipe.traits)
    refuse_new_levels(recipe.formulas.factors, frame := recipe.frame(block), recipe.learned)
    for covariates in (design.joint.submodels.membership, design.joint.submodels.hazard) if design.joint else ():
        covariates.check(block)
    RowChecks(recipe, frame, block.owners, lambda: block).of_targets(recipe.target_values(frame))
    return block
