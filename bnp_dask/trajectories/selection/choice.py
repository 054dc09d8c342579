"""Each target's family, from those that its column allows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from bnp_dask.engine.loop import Engine
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.families.monotone import Monotone
from bnp_dask.trajectories.inference.state import Prior
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.selection import link
from bnp_dask.trajectories.selection.trials import Trials
from bnp_storage.errors import InputError

CLEARLY = 3.0
"""The log evidence by which a family must beat a simpler one."""
OWN_UNITS = 0.01
"""By value, what it must gain besides to take a target from the normal family."""


class Choice(NamedTuple):
    recipe: Recipe
    sources: dict[str, str]
    """By target, how its family came about."""


def choose_families(
    engine: Engine,
    scan: Scan,
    settings: TrajectorySettings,
    kept: dict[str, Family],
    prior_for: Callable[[Design], Prior],
) -> Choice:
    """`kept` are an earlier fit's."""
    candidates, sources = scan.candidates(kept), {}
    recipe = scan.recipe({name: families[0] for name, families in candidates.items()})
    named, first = {*settings.families(recipe.targets), *settings.given_levels}, cache(partial(scan.design, recipe))
    for name, families in candidates.items():
        if is_open := len(families) > 1 or (isinstance(families[0], Monotone) and families[0] != kept.get(name)):
            family = _choose(Trials(engine, scan, first(), name, prior_for, settings.components), families)
            recipe = replace(recipe, families=recipe.families | {name: family})
        sources[name] = "named" if name in named else "kept" if name in kept else "evidence" if is_open else "column"
    if recipe.formulas.offsets and not any(family.takes_exposure for family in recipe.families.values()):
        raise InputError("An offset applies to counts, and no target is one. Name a count's --family, or take it out.")
    return Choice(recipe, sources)


def _choose(trials: Trials, candidates: list[Family]) -> Family:
    """Random effects stand in for the bands, so that a few passes judge each family."""
    if isinstance(last := candidates[-1], Monotone):
        plain = _choose(trials, candidates[:-1]) if len(candidates) > 1 else None
        return _linked(trials, last, plain)
    if len(candidates) == 1:
        return last
    best, *others = map(trials.fit if trials.has_effects else trials.mixture, candidates)
    for trial in others:
        price = CLEARLY + OWN_UNITS * trial.n_values * best.family.summation.is_conjugate
        best = trial if trial.evidence > best.evidence + price else best
    return best.family


def _linked(trials: Trials, identity: Monotone, plain: Family | None) -> Family:
    """Distant or unequal classes skew a target too, so a link is judged with the bands."""
    single = link.under_one_band(trials, identity)
    if plain and not link.is_bent(single):
        return plain
    linked = link.under_bands(trials, single)
    if plain and not (link.is_bent(linked) and linked.evidence > trials.mixture(plain).evidence + CLEARLY):
        return plain
    return linked.family
