"""The run's tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.patterns.results import schema
from bnp_dask.patterns.support import combination_name, supported

HARDEST = 5


def supported_loadings(tree: xr.DataTree) -> pd.DataFrame:
    """(pattern, task): the extra learn units, or 0 where the evidence does not put the task in the pattern."""
    mean = schema.MEAN.labelled(tree).to_pandas()
    return mean * supported(mean.to_numpy(), schema.LOWER.read(tree), schema.BACKGROUND.read(tree))


def _listed(extra: np.ndarray, names: list[str], most: int | None = HARDEST) -> str:
    """The tasks that take extra learn units, the hardest first."""
    return "; ".join(names[v] for v in np.argsort(-extra)[:most] if extra[v] > 0)


def loadings_table(tree: xr.DataTree) -> pd.DataFrame:
    """By pattern and task."""
    columns = {"mean": schema.MEAN, "lower": schema.LOWER, "upper": schema.UPPER}
    return pd.DataFrame({name: field.labelled(tree).to_series() for name, field in columns.items()})


def _patterns(tree: xr.DataTree, names: list[str]) -> pd.DataFrame:
    columns = {
        "component": schema.IDS,
        "prevalence": schema.PREVALENCE_MEAN,
        "prevalence_lower": schema.PREVALENCE_LOWER,
        "prevalence_upper": schema.PREVALENCE_UPPER,
        "stability": schema.STABILITY,
        "r_hat": schema.R_HAT,
        "ess": schema.ESS,
    }
    table = pd.DataFrame({name: field.read(tree) for name, field in columns.items()})
    extras = supported_loadings(tree).to_numpy()
    return table.assign(
        hardest_tasks=[_listed(extra, names) for extra in extras],
        tasks=[_listed(extra, names, None) for extra in extras],
    )


def _subgroups(tree: xr.DataTree, names: list[str]) -> pd.DataFrame:
    ids, means = schema.IDS.read(tree), supported_loadings(tree).to_numpy()
    sizes, combinations = schema.SUBGROUP_SIZES.read(tree), schema.COMBINATIONS.read(tree)
    columns = {
        "subgroup": schema.SUBGROUP_IDS.read(tree),
        "patterns": [combination_name(ids, has) for has in combinations],
        "size": sizes.astype(int),
        "exact": schema.EXACT_SIZES.read(tree),
        "share": sizes / sizes.sum(),
        "hardest_tasks": [_listed(has @ means, names) for has in combinations],
    }
    return pd.DataFrame(columns)


def tables_of(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    names = schema.TASKS.read(tree)
    return {
        "components": loadings_table(tree).reset_index(),
        "patterns": _patterns(tree, names),
        "subgroups": _subgroups(tree, names),
    }
