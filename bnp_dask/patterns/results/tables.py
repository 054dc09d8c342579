"""The run's tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.patterns.results import schema

HARDEST = 5


def hardest_tasks(extra: np.ndarray, names: list[str]) -> str:
    """The tasks that take the most extra learn units, down to a tenth of the hardest."""
    return "; ".join(names[v] for v in np.argsort(-extra)[:HARDEST] if extra[v] > max(0.1 * extra.max(), 0))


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
    return table.assign(hardest_tasks=[hardest_tasks(extra, names) for extra in schema.MEAN.read(tree)])


def _subgroups(tree: xr.DataTree, names: list[str]) -> pd.DataFrame:
    ids, means = schema.IDS.read(tree), schema.MEAN.read(tree)
    sizes, combinations = schema.SUBGROUP_SIZES.read(tree), schema.COMBINATIONS.read(tree)
    columns = {
        "subgroup": 1 + np.arange(len(sizes)),
        "patterns": [" + ".join(map(str, ids[has])) or "none" for has in combinations],
        "size": sizes.astype(int),
        "exact": schema.EXACT_SIZES.read(tree),
        "share": sizes / sizes.sum(),
        "hardest_tasks": [hardest_tasks(has @ means, names) for has in combinations],
    }
    return pd.DataFrame(columns)


def tables_of(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    names = schema.TASKS.read(tree)
    return {
        "components": loadings_table(tree).reset_index(),
        "patterns": _patterns(tree, names),
        "subgroups": _subgroups(tree, names),
    }
