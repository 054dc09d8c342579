"""The targets' columns: what their values are like, and the families that could hold them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.formula import expressions
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.transforms import level_names
from bnp_dask.privacy import is_few
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.outcomes.column import Bounds, Profile, TargetColumn
from bnp_dask.trajectories.outcomes.family import Family
from bnp_storage.errors import InputError
from bnp_storage.labels import listed

PILE = 0.02
"""The share of values at an end of their range that suggests a bound."""
FLOOR, CEILING = -1, 1
End = tuple[str, int, float]
"""A target, a side and a value."""


@dataclass(frozen=True)
class Targets(Summary):
    profiles: dict[str, Profile]
    """Of those that are numbers."""
    ends: Counter[End]
    """At which values may pile up. Each is a round number, or one that several subjects share."""


def numbers_of(recipe: Recipe, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    values = {name: expressions.evaluate(node, frame, {}) for name, node in recipe.formulas.targets.items()}
    return {name: found for name, found in values.items() if not isinstance(found, pd.Categorical)}


def describe_targets(recipe: Recipe, frame: pd.DataFrame, owners: np.ndarray) -> Targets:
    profiles, ends = {}, Counter[End]()
    for name, numbers in numbers_of(recipe, frame).items():
        profiles[name] = profile = Profile.of(values := numbers[np.isfinite(numbers)])
        for side, rounded in ((FLOOR, profile.extent.low), (CEILING, profile.extent.high)):
            end = float(side * (side * values).max(initial=-np.inf))
            holders = owners[numbers == end] if len(values) else ()
            if len(holders) > PILE / 2 * len(values) and (end == rounded or not is_few(len(set(holders)))):
                ends[name, side, end] += 1
    return Targets(profiles, ends)


def count_at_ends(resident: Resident, recipe: Recipe, ends: list[End]) -> np.ndarray:
    """By end: the values at it, the subjects who have one, and the values beyond it."""
    frame, owners = recipe.used_rows(resident)
    numbers = numbers_of(recipe, frame)
    gaps = (side * (numbers[name] - value) for name, side, value in ends)
    return np.array([((gap == 0).sum(), len(np.unique(owners[gap == 0])), (gap > 0).sum()) for gap in gaps])


def _piles(learner: Learner, recipe: Recipe, found: Targets) -> dict[tuple[str, int], float]:
    if not (ends := sorted(found.ends)):
        return {}
    counts = learner.engine.total(count_at_ends, learner.shards, recipe, ends)
    return {
        (name, side): value
        for (name, side, value), (values, subjects, beyond) in zip(ends, counts, strict=True)
        if not beyond and not is_few(subjects) and values >= PILE * found.profiles[name].extent.count
    }


def candidates(
    learner: Learner, recipe: Recipe, found: Targets, settings: TrajectorySettings, kept: Mapping[str, Family]
) -> dict[str, list[Family]]:
    """By target, the simplest first. A family that the user names is the only one, and so is an earlier fit's."""
    nodes, named, chosen = recipe.formulas.targets, settings.families(list(recipe.formulas.targets)), {}
    if strangers := {*named, *settings.given_bounds, *settings.given_levels} - set(nodes):
        raise InputError(f"{min(strangers)} is not a target of the formula, which has: {listed(nodes)}.")
    piles = _piles(learner, recipe, found)
    for name, node in nodes.items():
        profile, given = found.profiles.get(name), settings.given_levels.get(name)
        if given and profile and not np.isnan(numbers := pd.to_numeric(np.array(given), errors="coerce")).any():
            given = list(level_names(pd.unique(numbers)))  # 1.0 is the column's 1
        bounds: Bounds = settings.given_bounds.get(name, (piles.get((name, FLOOR)), piles.get((name, CEILING))))
        levels = partial(list, given) if given else partial(learner.levels, node)
        order, has_offset = given or learner.declared_levels(node), bool(recipe.formulas.offsets)
        column = TargetColumn(name, profile, order, levels, bounds, has_offset, len(nodes) == 1)
        if name in kept:
            chosen[name] = [kept[name].carried_to(column)]
        else:
            chosen[name] = [kind.learn(column) for kind in _kinds(column, named.get(name))]
    return chosen


def _kinds(column: TargetColumn, named: str | None) -> list[type[Family]]:
    if named and named not in FAMILIES:
        raise InputError(f"--family {named} is unknown. There are: {', '.join(FAMILIES)}.")
    if named:
        return [FAMILIES[named]]
    claims = {kind: kind.claim(column) for kind in FAMILIES.values()}
    return sorted((kind for kind in claims if claims[kind] == max(claims.values())), key=lambda kind: kind.complexity)
