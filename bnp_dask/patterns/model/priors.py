"""The hyperparameters' priors. Each is log-normal; a spread of 0 fixes the value."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from bnp_dask.toml import Table, read_toml
from bnp_storage.io.records import Record

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class LogNormal(Table):
    median: Positive
    spread: Annotated[float, Field(ge=0, le=10)]


class PriorFile(Table):
    concentration: Positive | LogNormal | None = None
    loading_shape: Positive | LogNormal | None = None
    loading_mean: Positive | LogNormal | None = None
    task_shape: Positive | LogNormal | None = None
    background_shape: Positive | LogNormal | None = None
    background_mean: Positive | LogNormal | None = None
    strength_shape: Positive | LogNormal | None = None
    level_shape: Positive | LogNormal | None = None
    dispersion_median: Positive | LogNormal | None = None
    dispersion_spread: Positive | LogNormal | None = None


@dataclass(frozen=True)
class Priors(Record):
    hyper: dict[str, tuple[float, float]]
    """Median, and standard deviation of the logarithm."""
    poisson: bool
    background: bool

    def log_density(self, name: str, log_value: float) -> float:
        median, spread = self.hyper[name]
        return -0.5 * ((log_value - math.log(median)) / spread) ** 2

    @property
    def medians(self) -> dict[str, float]:
        return {name: median for name, (median, _) in self.hyper.items()}


def default_hyperpriors(mean_count: float) -> dict[str, tuple[float, float]]:
    scale = max(mean_count, 0.01)
    return {
        "concentration": (1.0, 1.0),
        "loading_shape": (0.3, 0.7),
        "loading_mean": (scale / 2, 0.7),
        "task_shape": (3.0, 1.0),
        "background_shape": (1.5, 1.0),
        "background_mean": (scale / 2, 1.5),
        "strength_shape": (3.0, 0.7),
        "level_shape": (10.0, 1.5),
        "dispersion_median": (5.0, 2.0),
        "dispersion_spread": (0.5, 0.7),
    }


def read_hyperpriors(address: str) -> dict[str, tuple[float, float]]:
    given = {name: value for name, value in read_toml(address, PriorFile) if value is not None}
    return {
        name: (value.median, value.spread) if isinstance(value, LogNormal) else (value, 0.0)
        for name, value in given.items()
    }
