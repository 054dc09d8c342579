"""The hyperparameters' priors. Each is log-normal; a spread of 0 fixes the value."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field

from bnp_dask.toml import Positive, Table, read_toml
from bnp_storage.io.records import Record

LIMITS = {"level_shape": (0.01, 100), "site_task_shape": (0.01, 400), "dispersion_spread": (0.25, math.inf)}
"""A spread that is all but 0 changes no answer, and chains take thousands of sweeps to enter or leave it."""
OUT_OF_BOUNDS = -1e300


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
    struggle_median: Positive | LogNormal | None = None
    struggle_spread: Positive | LogNormal | None = None
    site_shape: Positive | LogNormal | None = None
    site_task_shape: Positive | LogNormal | None = None


@dataclass(frozen=True)
class Priors(Record):
    hyper: dict[str, tuple[float, float]]
    """Median, and standard deviation of the logarithm."""
    poisson: bool
    background: bool

    def log_density(self, name: str, log_value: float) -> float:
        median, spread = self.hyper[name]
        least, most = LIMITS.get(name, (1e-300, math.inf))
        if not math.log(min(least, median)) <= log_value <= math.log(max(most, median)):
            return OUT_OF_BOUNDS
        return -0.5 * ((log_value - math.log(median)) / spread) ** 2

    def fixing(self, *names: str) -> Self:
        """A chain keeps the values that it starts with."""
        return self.replace(hyper=self.hyper | {name: (self.hyper[name][0], 0.0) for name in names})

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
        "strength_shape": (6.0, 0.7),
        "level_shape": (10.0, 1.5),
        "dispersion_median": (5.0, 2.0),
        "dispersion_spread": (0.5, 0.7),
        "struggle_median": (0.005, 1.0),
        "struggle_spread": (0.5, 0.1),
        "site_shape": (10.0, 1.5),
        "site_task_shape": (100.0, 2.0),
    }


def read_hyperpriors(address: str) -> dict[str, tuple[float, float]]:
    given = {name: value for name, value in read_toml(address, PriorFile) if value is not None}
    return {
        name: (value.median, value.spread) if isinstance(value, LogNormal) else (value, 0.0)
        for name, value in given.items()
    }
