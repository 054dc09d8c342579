"""Learning the design from the cohort, in rounds whose summaries add."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.engine.summary import Summary
from bnp_dask.formula import expressions
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.operators import MAX_TERMS
from bnp_dask.formula.transforms import Extent
from bnp_dask.formula.whitening import QRFactor
from bnp_dask.privacy import is_few, require_group
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.design.indicators import check_indicators
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Predictors, Recipe
from bnp_dask.trajectories.design.resolution import count_ties, least_spread
from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE, candidate_effects, choose_time, count_varying
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.outcomes.family import Family, TargetColumn
from bnp_dask.trajectories.parameters.base import Basis, Units
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column
from bnp_storage.stores.block import Block

MAX_TARGETS, MAX_RANDOM_TERMS, MAX_COEFFICIENTS = 50, 8, 1000


def needed_columns(settings: TrajectorySettings) -> list[str]:
    formulas = Formulas(settings.formula, settings.random_terms, settings.shared)
    if both := set(formulas.predictors) & set(formulas.target_columns):
        raise InputError(f"{min(both)} is both a target and a predictor. Take it out of one side of the formula.")
    return list(dict.fromkeys([*formulas.target_columns, *formulas.predictors, *filter(None, [settings.time_origin])]))


def _kinds(cohort: Cohort, settings: TrajectorySettings) -> dict[str, str]:
    kinds = {}
    for name in needed_columns(settings):
        stored = match_column(name, cohort.columns)
        if stored is None:
            raise InputError(f"The cohort has no column '{name}'. It has: {listed(cohort.columns)}.")
        found = sorted({site.columns[stored]["kind"] for site in cohort.sites.values()})
        if len(found) > 1:
            raise InputError(
                f"Column '{name}' is a {found[0]} at one site and a {found[1]} at another. Export it alike."
            )
        kinds[name] = found[0]
    if settings.time_origin and kinds[settings.time_origin] != "date":
        raise InputError(f"--time-origin {settings.time_origin} must be a column of dates.")
    return kinds


def count_rows(resident: Resident, recipe: Recipe) -> Counter[str]:
    block = recipe.read(resident)
    frame = recipe.frame(block)
    used, complete = recipe.used(frame), recipe.complete(frame)
    counts = Counter({f"missing {name}": int(frame[name].isna().sum()) for name in recipe.formulas.predictors})
    counts.update(used=int(used.sum()), incomplete=int((~complete).sum()), empty=int((complete & ~used).sum()))
    counts["idle"] = int((np.bincount(block.owners[used], minlength=len(block)) == 0).sum())
    frame, owners = frame[used], block.owners[used]
    counts["repeated"] = count_varying(np.arange(len(owners)), owners)
    counts.update({f"varying {name}": count_varying(frame[name].to_numpy(), owners) for name in recipe.numeric})
    for name, node in recipe.formulas.targets.items():
        values = expressions.evaluate(node, frame, {})
        is_flag = not isinstance(values, pd.Categorical) and np.isin(values[~np.isnan(values)], (0, 1)).all()
        counts[f"unlike a flag {name}"] = int(not is_flag)
    return counts


@dataclass(frozen=True)
class Matrices(Summary):
    fixed: QRFactor
    """With the shared predictors last."""
    random: QRFactor
    targets: tuple[QRFactor, ...]
    """Each one's, after the fixed predictors."""
    totals: np.ndarray
    """Of the fixed predictors."""
    overlap: np.ndarray
    """Z'X"""
    ties: np.ndarray
    """By target."""


def factorise(resident: Resident, recipe: Recipe) -> Matrices:
    frame, _ = recipe.used_rows(resident)
    (x, shared, z), y = recipe.predictors(frame), recipe.target_values(frame)
    broken = [*x.columns[~np.isfinite(x).all()], *z.columns[~np.isfinite(z).all()]]
    if broken := broken + [name for name, bad in zip(recipe.targets, np.isinf(y).any(axis=0), strict=True) if bad]:
        raise InputError(
            f"{broken[0]} is infinite or undefined on some rows, as a logarithm of 0 is. Change the formula."
        )
    inner = x.to_numpy()[:, np.argsort(shared, kind="stable")]
    by_target = tuple(QRFactor.of(np.column_stack([inner, values])[~np.isnan(values)]) for values in y.T)
    fixed, random, ties = x.to_numpy(), z.to_numpy(), np.array([count_ties(values) for values in y.T])
    return Matrices(QRFactor.of(inner), QRFactor.of(random), by_target, fixed.sum(axis=0), random.T @ fixed, ties)


class Scan:
    """`rows` counts those that are used, and those that are not by their reason."""

    def __init__(
        self, engine: Engine, shards: list[Shard], settings: TrajectorySettings, distinct_labels: bool
    ) -> None:
        self._engine, self._shards, self._settings, self._distinct = engine, shards, settings, distinct_labels
        formulas, kinds = (settings.formula, settings.random_terms, settings.shared), _kinds(engine.cohort, settings)
        self._blank = Recipe(*formulas, settings.time_unit, settings.time_origin, kinds, {}, {})
        if dated := [name for name in self._blank.formulas.target_columns if kinds[name] == "date"]:
            raise InputError(f"The target {dated[0]} is a date. A target is a number, or yes and no.")
        self.rows = engine.total(count_rows, shards, self._blank)
        self.set_aside, self.has_indicators = 0, False
        if not self.rows["used"]:
            raise InputError("No row has a target and all the predictors. Check the columns with `bnp-dask inspect`.")
        require_group(engine.cohort.n_subjects - self.rows["idle"])
        varying = {name: self.rows[f"varying {name}"] for name in self._blank.numeric}
        self.time = choose_time(varying, self._blank.dates, settings.time)
        self.chooses_effects = settings.chooses_effects

    def without(self, screen: Callable[[Block], np.ndarray]) -> Self:
        """The same cohort, less the subjects that `screen` marks. `rows` still describes all of it."""
        rest = copy(self)
        rest._blank = replace(self._blank, screens=(*self._blank.screens, screen))
        idle = self._engine.total(count_rows, self._shards, rest._blank)["idle"]
        require_group(self._engine.cohort.n_subjects - idle)
        rest.set_aside = idle - self.rows["idle"]
        return rest

    def _learner(self, recipe: Recipe) -> Learner:
        return Learner(self._engine, self._shards, recipe, self._distinct)

    def recipe(self) -> Recipe:
        """If the evidence is to choose the random effects, it has all those from which to choose."""
        recipe = replace(self._blank, learned={}, families=self._families())
        if self._settings.chooses_effects and not is_few(self.rows["repeated"]):
            sloping = None if is_few(self.rows[f"varying {self.time}"]) else self.time
            recipe = replace(recipe, random=candidate_effects(recipe.formulas, sloping))
        self._learner(recipe).learn(recipe.formulas.factors)
        return recipe

    def _families(self) -> dict[str, Family]:
        nodes, learner, families = self._blank.formulas.targets, self._learner(self._blank), {}
        if strangers := set(self._settings.families) - set(nodes):
            raise InputError(f"{min(strangers)} is not a target of the formula, which has: {listed(nodes)}.")
        for name, node in nodes.items():
            is_flag = not self.rows[f"unlike a flag {name}"] or len(learner.declared_levels(node)) == 2
            column = TargetColumn(name, is_flag, partial(learner.levels, node))
            recognised = max((f for f in FAMILIES.values() if f.recognises(column)), key=lambda f: f.precedence)
            families[name] = FAMILIES[self._settings.families.get(name, recognised.name)].learn(column)
        if self._settings.random_terms and not any(
            family.summation.takes_random_effects for family in families.values()
        ):
            raise InputError("--random applies to continuous targets, and there is none. Leave it out.")
        return families

    def extents(self) -> dict[str, Extent]:
        """Of each numeric predictor."""
        return self._learner(self._blank).extents(self._blank.numeric)

    def design(self, recipe: Recipe) -> Design:
        recipe = replace(recipe, screens=self._blank.screens)
        columns = recipe.predictors(recipe.typical_rows(dict.fromkeys(recipe.formulas.predictors, 1.0), 1))
        _check_sizes(columns, len(recipe.targets), 0 if self.chooses_effects else columns.random.shape[1])
        terms, random_terms, order = (
            list(columns.fixed),
            list(columns.random),
            np.argsort(columns.shared, kind="stable"),
        )
        found = self._engine.total(factorise, self._shards, recipe)
        whitening, rows = found.fixed.whitening([terms[j] for j in order], "the formula"), found.fixed.rows
        self.has_indicators = check_indicators(self._engine, self._shards, recipe, terms, found.totals / rows)
        fixed = Basis(terms, whitening[np.argsort(order)])
        kept = found.random.independent() if self.chooses_effects else list(range(len(random_terms)))
        kept = kept if len(kept) <= MAX_RANDOM_TERMS else kept[:LEVEL_AND_SLOPE]
        random_terms = [random_terms[j] for j in kept]
        random, outcomes = Basis(random_terms, found.random.take(kept).whitening(random_terms, "--random")), []
        overlap = random.to_user.T @ found.overlap[kept] @ fixed.to_user / rows
        for (name, family), factor, ties in zip(recipe.families.items(), found.targets, found.ties, strict=True):
            summation, inner, scale = family.summation, np.zeros(len(terms)), 1.0
            if summation.standardised:
                inner, scale = _pooled_regression(name, factor, whitening)
            units = Units(fixed, random, fixed.to_user @ inner, scale)
            outcome = summation(name, family, units, columns.shared, factor.rows, least_spread(ties, scale), overlap)
            outcomes.append(outcome if summation.takes_random_effects else outcome.with_effects(0))
        return Design(recipe, tuple(outcomes))


def _check_sizes(columns: Predictors, n_targets: int, n_effects: int) -> None:
    n_terms = columns.fixed.shape[1]
    for count, what, most in (
        (n_terms, "terms", MAX_TERMS),
        (n_targets, "targets", MAX_TARGETS),
        (n_effects, "random effects", MAX_RANDOM_TERMS),
        (n_targets * n_terms, "coefficients in a class (targets times terms)", MAX_COEFFICIENTS),
    ):
        if count > most:
            raise InputError(f"The formula has {count} {what}, and at most {most} are supported.")
    if columns.shared.all():
        raise InputError("No term is left that can differ between classes. Take one out of --shared.")


def _pooled_regression(name: str, factor: QRFactor, whitening: np.ndarray) -> tuple[np.ndarray, float]:
    """Its inner coefficients and its residual spread, by least squares."""
    predictors, values = factor.r[:, :-1] @ whitening, factor.r[:, -1]
    inner = np.linalg.lstsq(predictors, values, rcond=1e-8)[0]
    left = float(np.linalg.norm(values - predictors @ inner))
    if left <= 1e-11 * np.linalg.norm(values):
        raise InputError(
            f"The target {name} is constant or empty, or the predictors give it exactly. Take it out of the formula."
        )
    return inner, float(left / np.sqrt(factor.rows))
