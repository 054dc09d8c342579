"""The first passes over a cohort: which tasks are fitted, and how their counts are encoded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.patterns.mcmc.shard import count_task_holders, load_counts
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels
from bnp_storage.errors import InputError


@dataclass(frozen=True)
class Intake:
    encoding: CountEncoding
    by_site: dict[str, TaskTotals]
    capped: np.ndarray
    """Each task's number of absurd counts."""
    rare_tasks: int

    @cached_property
    def tasks(self) -> TaskTotals:
        return add_all(list(self.by_site.values()))


def take_in(engine: Engine, shards: list[Shard], floor: int | None, seed: int) -> Intake:
    """Without a `floor`, the cohort's own serves."""
    common, rare = common_labels(engine, shards, count_task_holders)
    if not common:
        raise InputError(
            f"No task has counts of {MIN_GROUP_SIZE} or more children, and a fit of fewer would describe them."
        )
    floor = min(site.floor for site in engine.cohort.sites.values()) if floor is None else floor
    encoding = CountEncoding(list(common), floor)
    (by_site,) = engine.by_site(load_counts, shards, [(encoding, seed)])
    tasks = add_all(list(by_site.values()))
    if tasks.below_floor:
        raise InputError(
            f"{tasks.below_floor:,} finished counts are below the floor of {encoding.floor}. "
            "Lower --floor, or mark them as in progress."
        )
    if not tasks.total.any():
        raise InputError(f"Every count is {encoding.floor}, so there is nothing to explain. Check the count column.")
    encoding = encoding.with_caps(tasks.octaves)
    if (capped := encoding.count_absurd(tasks.octaves)).any():
        (by_site,) = engine.by_site(load_counts, shards, [(encoding, seed)])
    return Intake(encoding, by_site, capped, len(rare))
