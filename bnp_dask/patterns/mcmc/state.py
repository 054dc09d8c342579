"""A chain's global state, and the sums that its shards return."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.model.parameters import Parameters
from bnp_storage.io.records import Record

NO_HOLDER = 2**30
"""The rank of the first holder of a pattern that no shard holds."""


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
    """What the global step has done to the columns since: shards multiply their strengths by it."""
    holders: np.ndarray | None = None

    def mixed(self, parameters: Parameters, mixing: np.ndarray) -> Self:
        return self.replace(parameters=parameters, mixing=mixing if self.mixing is None else self.mixing @ mixing)

    def extended(self, loadings: np.ndarray, prevalence: float) -> Self:
        width = len(self.parameters.labels)
        return self.mixed(self.parameters.extend(loadings, prevalence), np.eye(width, width + loadings.shape[1]))


@dataclass(frozen=True)
class ColumnSums(Summary):
    """By column, on the last axis. The shard in which patterns were born has more columns than the rest."""

    users: np.ndarray
    strengths: np.ndarray
    log_strengths: np.ndarray
    holders: np.ndarray
    """The least rank, in the next sweep's order and leaving out the birthplace, of a shard with a user."""
    allocated: np.ndarray
    """(task, column): Σ_n R, the column's part of the counts."""
    exposure: np.ndarray
    """(task, column): Σ_n g f z."""

    def __add__(self, other: Self) -> Self:
        narrow, wide = sorted((self, other), key=lambda part: len(part.users))
        sums = {name: values.copy() for name, values in vars(wide).items()}
        for name, values in vars(narrow).items():
            part = sums[name][..., : len(narrow.users)]
            (np.minimum if name == "holders" else np.add)(part, values, out=part)
        return type(self)(**sums)


@dataclass(frozen=True)
class Sweep(Summary):
    sums: ColumnSums
    log_density: float | None = None
    gains: np.ndarray | None = None
    """By task, the log likelihood of the global proposal over the current parameters."""
