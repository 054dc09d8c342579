"""What the command and an erasure need to know of a stored run: see `runs.summary.Overview`."""

import xarray as xr

from bnp_dask.trajectories.results import schema


def convergence_note(tree: xr.DataTree) -> str:
    """Every fit is judged by its own ascent."""
    return ""


def remarks(tree: xr.DataTree) -> list[str]:
    ones = schema.summary_of(tree)["counts_as_one"]
    return [f"{target} is binary: its coefficients are log odds of {level}." for target, level in ones.items()]


def named_levels(tree: xr.DataTree) -> set[str]:
    of_predictors = (learned.get("levels") for learned in schema.RECIPE.read(tree)["learned"].values())
    of_targets = (outcome["levels"] for outcome in schema.OUTCOMES.read(tree))
    return {level for levels in (*of_predictors, *of_targets) for level in levels or ()}
