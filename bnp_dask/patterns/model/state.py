"""A chain's global state, and the summary that its shards return."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.model import kernels
from bnp_storage.io.records import Record

NOBODY = 2**30
"""The rank of the first holder of a pattern that no shard holds."""


@dataclass(frozen=True)
class Parameters(Record):
    """One draw. Columns are the background and then the patterns."""

    loadings: np.ndarray
    prevalence: np.ndarray
    users: np.ndarray
    labels: np.ndarray
    """Follow a pattern from sweep to sweep."""
    dispersion: np.ndarray
    task_rates: np.ndarray
    """The reciprocal of each task's mean loading."""
    hyper: dict[str, float]
    log_density: float = np.nan
    """Per cell, when it was last measured."""

    @property
    def n_patterns(self) -> int:
        return len(self.labels) - 1

    @property
    def strength_shapes(self) -> np.ndarray:
        shapes = np.full(len(self.labels), self.hyper["strength_shape"])
        shapes[0] = self.hyper["level_shape"]
        return shapes

    def select(self, columns: np.ndarray) -> Self:
        kept = {name: getattr(self, name)[columns] for name in ("prevalence", "users", "labels")}
        return self.replace(loadings=np.ascontiguousarray(self.loadings[:, columns]), **kept)

    def extend(self, loadings: np.ndarray, prevalence: float = 0.5) -> Self:
        """With further patterns, which nobody has yet."""
        count = loadings.shape[1]
        return self.replace(
            loadings=np.hstack([self.loadings, loadings]),
            prevalence=np.append(self.prevalence, np.full(count, prevalence)),
            users=np.append(self.users, np.zeros(count)),
            labels=np.append(self.labels, self.labels.max() + 1 + np.arange(count)),
        )

    def draw_loadings(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Patterns from the prior."""
        shape = self.hyper["loading_shape"]
        drawn = rng.standard_gamma(shape, (len(self.task_rates), count)) / (shape * self.task_rates[:, None])
        return np.maximum(drawn, kernels.TINY)

    def information(self, poisson: bool = False) -> np.ndarray:
        """What a cell of each task tells about each column's log strength, in a typical child."""
        rates = self.loadings + (self.loadings @ self.prevalence)[:, None]
        return self.loadings**2 / (rates if poisson else rates + rates**2 / self.dispersion[:, None])

    def for_kernels(self, poisson: bool) -> kernels.Model:
        chance = np.clip(self.prevalence, 1e-12, 1 - 1e-12)
        information = self.information(poisson).mean(axis=0)
        log_odds = np.log(chance / (1 - chance))
        dispersion = np.full_like(self.dispersion, kernels.ENDLESS) if poisson else self.dispersion
        return kernels.Model(self.loadings, dispersion, log_odds, self.strength_shapes, information, poisson)


@dataclass(frozen=True)
class Chain(Record):
    number: int
    parameters: Parameters
    sweep: int = 0
    slot: int = 0
    """Each shard keeps two sets of strengths for a chain, so that the search can try a change."""
    source: int | None = None
    """The slot that the next sweep starts from; None starts everyone with no pattern."""
    mixing: np.ndarray | None = None
    """What the centre has done to the columns since: shards multiply their strengths by it."""
    holders: np.ndarray | None = None

    def mixed(self, parameters: Parameters, mixing: np.ndarray) -> Self:
        return self.replace(parameters=parameters, mixing=mixing if self.mixing is None else self.mixing @ mixing)

    def extended(self, loadings: np.ndarray, prevalence: float) -> Self:
        width = len(self.parameters.labels)
        return self.mixed(self.parameters.extend(loadings, prevalence), np.eye(width, width + loadings.shape[1]))


@dataclass(frozen=True)
class Usage(Summary):
    """By column, on the last axis. The shard in which patterns were born has more columns than the rest."""

    users: np.ndarray
    strengths: np.ndarray
    log_strengths: np.ndarray
    holders: np.ndarray
    """The least rank, in the next sweep's order and leaving out the birthplace, of a shard with a user."""
    allocated: np.ndarray
    exposure: np.ndarray

    def __add__(self, other: Self) -> Self:
        narrow, wide = sorted((self, other), key=lambda usage: len(usage.users))
        sums = {name: values.copy() for name, values in vars(wide).items()}
        for name, values in vars(narrow).items():
            part = sums[name][..., : len(narrow.users)]
            (np.minimum if name == "holders" else np.add)(part, values, out=part)
        return type(self)(**sums)


@dataclass(frozen=True)
class Sweep(Summary):
    usage: Usage
    log_density: float | None = None
    gains: np.ndarray | None = None
    """By task, the log likelihood of the centre's proposal over the current parameters."""


@dataclass(frozen=True)
class Tasks(Summary):
    """By task: how many cells were observed or are in progress, and their total above the floor."""

    observed: np.ndarray
    in_progress: np.ndarray
    total: np.ndarray
    total_log: np.ndarray
    octaves: np.ndarray
    below_floor: int
    n_subjects: int

    @property
    def means(self) -> np.ndarray:
        return (self.total + 0.5) / (self.observed + 0.5)

    @property
    def typical(self) -> np.ndarray:
        """Like the means, but one huge count does not move them."""
        return np.minimum(self.means, 4 * np.expm1(self.total_log / np.maximum(self.observed, 1)) + 0.1)
