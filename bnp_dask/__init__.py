"""Bayesian nonparametric subgroups in therapy and clinical cohorts."""

import importlib
from typing import TYPE_CHECKING, Any

from bnp_dask.machine import replace_read_only_home
from bnp_storage.errors import InputError, StoreError, UserError

if TYPE_CHECKING:
    from bnp_dask.estimators import PatternModel, TrajectoryModel, load
    from bnp_dask.simulate import simulate_patterns, simulate_trajectories

__all__ = [
    "InputError",
    "PatternModel",
    "StoreError",
    "TrajectoryModel",
    "UserError",
    "load",
    "simulate_patterns",
    "simulate_trajectories",
]

replace_read_only_home()  # Before Matplotlib or Prefect is imported.


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command's `--help` imports no numerical library.
    if name not in __all__:
        raise AttributeError(f"module 'bnp_dask' has no attribute '{name}'")
    return getattr(
        importlib.import_module(f"bnp_dask.{'simulate' if name.startswith('simulate') else 'estimators'}"), name
    )
