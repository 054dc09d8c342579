"""What the command and an erasure need to know of a stored run: see `runs.summary.Overview`."""

import xarray as xr

from bnp_dask.trajectories.results import schema, statements


def convergence_note(tree: xr.DataTree) -> str:
    """Every fit is judged by its own ascent."""
    return ""


def remarks(tree: xr.DataTree) -> list[str]:
    from bnp_dask.trajectories.results.posterior import read_recipe  # It loads the model, which an erasure can spare.

    summary, recipe = schema.summary_of(tree), read_recipe(tree)
    said = [*statements.one_class(tree), *statements.bands(tree)]
    said += [*statements.families(summary, recipe, with_scales=True), *statements.normal_instead(summary, recipe)]
    said += [statements.time_axis(summary), statements.random_effects(summary)]
    if statements.groups_bands(tree):
        said.append("Of the fits compared, `classes` counts the bands, and `distinct` the classes that they form.")
    return said


def named_levels(tree: xr.DataTree) -> set[str]:
    submodels = (schema.JOINT.read(tree) or {}).get("submodels", {})
    sources = [schema.RECIPE.read(tree), *filter(None, map(submodels.get, ("membership", "hazard")))]
    of_predictors = (learned.get("levels") for source in sources for learned in source["learned"].values())
    of_targets = (outcome["levels"] for outcome in schema.OUTCOMES.read(tree))
    return {level for levels in (*of_predictors, *of_targets) for level in levels or ()}
