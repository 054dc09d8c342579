"""What the command and an erasure need to know of a stored run: see `runs.summary.Overview`."""

import xarray as xr

from bnp_dask.patterns.results import schema


def convergence_note(tree: xr.DataTree) -> str:
    return ", as judged in the earlier fit" if schema.summary_of(tree)["diagnostics"]["inherited"] else ""


def remarks(tree: xr.DataTree) -> list[str]:
    """The table of patterns speaks for itself."""
    return []


def named_levels(tree: xr.DataTree) -> set[str]:
    learned = schema.COVARIATES.read(tree).get("learned", {}).values()
    return {*schema.TASKS.read(tree), *(level for one in learned for level in one.get("levels", ()))}
