"""A chain's global state, and the sums that its shards return."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.engine.summary import Summary, add_all
from bnp_dask.patterns.mcmc.scoring import Scores
from bnp_dask.patterns.model.parameters import Parameters
from bnp_storage.io.records import Record


@dataclass(frozen=True)
class Chain(Record):
    number: int
    parameters: Parameters
    sweep: int = 0
    started: bool = False
    """Whether the shards hold its strengths. If not, everyone starts with no pattern."""
    mixing: np.ndarray | None = None
    """What the global step has done to the columns since: shards multiply their strengths by it."""
    holders: np.ndarray | None = None
    """None after a change from outside. The next sweep is then not exact: every shard is free, and none gives birth."""

    def mixed(self, parameters: Parameters, mixing: np.ndarray) -> Self:
        mixing = mixing if self.mixing is None else self.mixing @ mixing
        return self.replace(parameters=parameters, mixing=mixing, holders=None)

    def extended(self, loadings: np.ndarray, prevalence: float) -> Self:
        width = len(self.parameters.labels)
        return self.mixed(self.parameters.extend(loadings, prevalence), np.eye(width, width + loadings.shape[1]))


@dataclass(frozen=True)
class ColumnSums(Summary):
    """By column, on the last axis. The shard in which patterns were born has more columns than the rest."""

    users: np.ndarray
    strengths: np.ndarray
    log_strengths: np.ndarray
    """Of f, without the pace."""
    holders: np.ndarray
    """The least rank, in the next sweep's order and leaving out the birthplace, of a shard with a user."""
    allocated: np.ndarray
    """(task, column): Σ_n R, the column's part of the counts."""
    exposure: np.ndarray
    """(site, task, column): Σ_n g m h f z."""

    def __add__(self, other: Self) -> Self:
        narrow, wide = sorted((self, other), key=lambda part: len(part.users))
        sums = {name: values.copy() for name, values in vars(wide).items()}
        for name, values in vars(narrow).items():
            part = sums[name][..., : len(narrow.users)]
            (np.minimum if name == "holders" else np.add)(part, values, out=part)
        return type(self)(**sums)


@dataclass(frozen=True)
class Sweep(Summary):
    """A shard's sums. An axis of sites runs over those that the shard can hold."""

    sums: ColumnSums
    noises: np.ndarray
    """([cells, struggles, Σ_n log g - g], task)"""
    paces: np.ndarray
    """By site, Σ t t' over its children, where t is [1, log h, the covariates]."""
    totals: np.ndarray
    """(site, task): Σ_n x, if the counts were split."""
    log_density: float | None = None
    gains: np.ndarray | None = None
    """By task, the log likelihood of the global proposal over the current parameters."""
    scores: Scores | None = None


def join_sites(parts: list[tuple[slice, Sweep]], n_sites: int) -> Sweep:
    """One sweep over all the sites, from sweeps that each cover a range of them."""
    if len(parts) == 1:
        return parts[0][1]

    def spread(arrays: list[np.ndarray]) -> np.ndarray:
        whole = np.zeros((n_sites * bool(len(arrays[0])), *np.max([values.shape[1:] for values in arrays], axis=0)))
        for (sites, _), values in zip(parts, arrays, strict=True):
            whole[sites, ..., : values.shape[-1]] += values
        return whole

    sweeps, nothing = [sweep for _, sweep in parts], np.zeros(0)
    rest = add_all(
        [s.replace(sums=s.sums.replace(exposure=s.sums.exposure[:0]), paces=nothing, totals=nothing) for s in sweeps]
    )
    return rest.replace(
        sums=rest.sums.replace(exposure=spread([sweep.sums.exposure for sweep in sweeps])),
        paces=spread([sweep.paces for sweep in sweeps]),
        totals=spread([sweep.totals for sweep in sweeps]),
    )
