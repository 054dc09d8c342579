"""Learning the submodels' terms, causes and intervals from the cohort, before any search."""

from collections import Counter
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.formula.covariates import Covariates
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.transforms import Extent, Learned, order_levels
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels, count_holders
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.resolution import count_ties
from bnp_dask.trajectories.submodels.follow_up import FollowUp, Timeline
from bnp_dask.trajectories.submodels.model import Submodels
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, refuse_look_alikes

MAX_CAUSES, MAX_INTERVALS = 6, 14


def timeline_at(resident: Resident, recipe: Recipe, time: str | None) -> Timeline:
    return recipe.timeline(recipe.read(resident), time, resident.error)


@dataclass(frozen=True)
class Followed:
    """A `RowSource` with a row for each subject who has a visit and follow-up."""

    recipe: Recipe
    time: str | None
    follow_up: FollowUp
    kinds: dict[str, str] = field(default_factory=dict)
    learned: dict[str, Learned] = field(default_factory=dict)

    def used_rows(self, resident: Resident) -> tuple[pd.DataFrame, np.ndarray]:
        def read() -> pd.DataFrame:
            table = self.follow_up.table(timeline := timeline_at(resident, self.recipe, self.time))
            return table[table["exit"].notna() & ~np.isnan(timeline.first)]

        table = resident.derive("follow-up", read)
        return table, table.index.to_numpy()


def count_causes(resident: Resident, followed: Followed) -> Counter[str]:
    table = followed.used_rows(resident)[0].dropna(subset="event")
    return count_holders(table["outcome"].array, table.index.to_numpy())


def measure_times(resident: Resident, followed: Followed) -> tuple[Extent, Extent, np.ndarray, int]:
    table = followed.used_rows(resident)[0]
    entry, ended, event = (table[name].to_numpy() for name in ("entry", "exit", "event"))
    return Extent.of(entry), Extent.of(ended), count_ties(event), int((event == entry).sum())


def check_subjects(resident: Resident, recipe: Recipe, submodels: Submodels) -> int:
    """Returns how many have a visit and a weight."""
    timeline = timeline_at(resident, recipe, submodels.time)
    return int(np.count_nonzero(submodels.subjects(recipe.read(resident), timeline).weights[~np.isnan(timeline.first)]))


def _with_follow_up(learner: Learner, followed: Followed, submodels: Submodels) -> Submodels:
    engine, shards, follow_up = learner.engine, learner.shards, followed.follow_up
    causes, rare = common_labels(engine, shards, count_causes, followed)
    entry, ended, (values, tied, _, tied_pairs, log_gaps), at_entry = engine.total(measure_times, shards, followed)
    if len(causes) + len(rare) > MAX_CAUSES or not causes:
        raise InputError(
            f"--event {follow_up.event} must have 1 to {MAX_CAUSES} causes, one of them in at least {MIN_GROUP_SIZE} "
            "subjects. Check that it is the column that says how follow-up ended."
        )
    if len(causes) > 1 and causes.total() + rare.total() == ended.count and not follow_up.censored:
        raise InputError(
            f"--event {follow_up.event} holds {listed(causes)}, and none of those plainly means no event. Name the "
            "one that does with --censored, or pass --censored none."
        )
    refuse_look_alikes(() if learner.distinct_labels else causes, follow_up.event)
    step = float(np.exp(log_gaps / tied_pairs)) if tied > values / 2 else 0.0
    lead = max(step, (ended.mean - entry.mean) / 50) * (at_entry >= MIN_GROUP_SIZE)
    count = int(np.clip(1.2 * causes.total() ** (1 / 3), 1, min(MAX_INTERVALS, causes.total() // MIN_GROUP_SIZE)))
    knots = learner.quantiles("event", [Fraction(j, count) for j in range(1, count)])
    (end,) = learner.quantiles("exit", [Fraction(ended.count - MIN_GROUP_SIZE, ended.count - 1)])
    if end <= entry.low:
        raise InputError(f"Hardly anyone is followed past their entry. Check --event-time {follow_up.event_time}.")
    edges = sorted({entry.low - lead, entry.low, *(knot for knot in knots if entry.low < knot < end), end})
    names, at_risk = order_levels(causes), ended.total - entry.total + lead * ended.count
    found = replace(follow_up, causes=names, edges=edges, step=step, lead=lead)
    return replace(submodels, follow_up=found, log_rates=[float(np.log(causes[name] / at_risk)) for name in names])


def learn_submodels(
    engine: Engine, shards: list[Shard], settings: TrajectorySettings, recipe: Recipe, time: str | None, distinct: bool
) -> Submodels | None:
    if not recipe.traits:
        return None
    membership, hazard = (
        Covariates.learn(engine, shards, text, flag, distinct)
        for text, flag in ((settings.membership, "--membership"), (settings.hazard, "--hazard"))
    )
    dates = [name for name, kind in recipe.traits.items() if kind == "date"]
    if dates and not (recipe.time_origin or time in recipe.dates):
        raise InputError(f"{dates[0]} is a date, and the time axis is not. Give --time-origin, or a number instead.")
    submodels = Submodels(time, settings.weights, membership, hazard)
    if settings.event and settings.event_time:
        follow_up = FollowUp(settings.event, settings.event_time, settings.entry, list(settings.censored))
        followed = Followed(recipe, time, follow_up)
        submodels = _with_follow_up(Learner(engine, shards, followed, distinct), followed, submodels)
    if engine.total(check_subjects, shards, recipe, submodels) < MIN_GROUP_SIZE:
        raise InputError(f"Fewer than {MIN_GROUP_SIZE} subjects have a weight above 0. Check --weights.")
    return submodels
