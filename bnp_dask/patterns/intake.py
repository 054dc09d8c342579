"""The first passes over a cohort: which tasks are fitted, and how their counts are encoded."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.formula.covariates import Covariates
from bnp_dask.patterns.mcmc.shard import count_task_holders, load_counts
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.parameters import Parameters, initial_parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels
from bnp_dask.settings import PatternSettings
from bnp_storage.errors import InputError

EDGE, STRAYS = (100, 0.01), 0.02
"""A floor holds this many counts and this share of them, and those below are at most this share of it."""


@dataclass(frozen=True)
class Intake:
    encoding: CountEncoding
    by_site: dict[str, TaskTotals]
    stated_floor: int
    """A finished count below this is an error."""
    rare_tasks: int

    @cached_property
    def tasks(self) -> TaskTotals:
        return add_all(list(self.by_site.values()))

    @property
    def site_sizes(self) -> np.ndarray:
        return np.array([self.by_site[name].n_subjects for name in self.encoding.sites])

    def start(self, priors: Priors) -> Parameters:
        """The background alone. Sites start with their own scales, which a search would otherwise take for patterns."""
        start = initial_parameters(priors, self.tasks.typical, len(self.by_site), self.encoding.covariates.width)
        if len(self.by_site) == 1 or not priors.background:
            return start
        sites = [self.by_site[name] for name in self.encoding.sites]
        cells = np.array([site.observed for site in sites])
        excess = np.array([site.total_log for site in sites]) - cells * self.tasks.total_log / self.tasks.observed
        paces = excess.sum(axis=1) / (cells.sum(axis=1) + 10)
        scales = (excess - cells * paces[:, None]) / (cells + 10)
        hyper = start.hyper | {"site_task_shape": 20.0} if priors.hyper["site_task_shape"][1] else start.hyper
        return start.replace(site_paces=np.exp(paces), site_scales=np.exp(scales), hyper=hyper)


def evident_floor(lowest: np.ndarray, n_cells: int, earlier: int) -> int:
    """The highest count that is common while almost none is lower. Noise about a rate cannot make such an edge.

    An `earlier` run's floor stays on weaker evidence, so that a few typing errors do not change the model.
    """
    below, strays = lowest.cumsum() - lowest, np.where(np.arange(len(lowest)) == earlier, 5, 1) * STRAYS
    edges = (lowest >= max(EDGE[0], EDGE[1] * n_cells)) & (below <= strays * lowest)
    return int(np.flatnonzero(edges).max(initial=0))


def take_in(
    engine: Engine, shards: list[Shard], settings: PatternSettings, earlier_floor: int, covariates: Covariates
) -> Intake:
    """The floor is the user's, or the cohort's own, or else what the counts show."""
    common, rare = common_labels(engine, shards, count_task_holders)
    if not common:
        raise InputError(
            f"No task has counts of {MIN_GROUP_SIZE} or more children, and a fit of fewer would describe them."
        )
    floor = min(site.floor for site in engine.cohort.sites.values()) if settings.floor is None else settings.floor
    encoding = CountEncoding(list(common), list(engine.cohort.sites), floor, covariates)
    (by_site,) = engine.by_site(load_counts, shards, [(encoding,)])
    tasks = add_all(list(by_site.values()))
    if tasks.below_floor:
        raise InputError(
            f"{tasks.below_floor:,} finished counts are below the floor of {encoding.floor}. "
            "Lower --floor, or mark them as in progress."
        )
    if settings.floor is None and not floor and settings.likelihood != "poisson":
        encoding = replace(encoding, floor=evident_floor(tasks.lowest, tasks.observed.sum(), earlier_floor))
        if encoding.floor:
            (by_site,) = engine.by_site(load_counts, shards, [(encoding,)])
    if not any(site.total.any() for site in by_site.values()):
        raise InputError(f"Every count is {encoding.floor}, so there is nothing to explain. Check the count column.")
    return Intake(encoding, by_site, floor, len(rare))
