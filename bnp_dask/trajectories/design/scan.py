"""Learning the design from the cohort, in rounds whose summaries add."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.engine.summary import Summary
from bnp_dask.formula.covariates import traits_in
from bnp_dask.formula.indicators import check_indicators
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.operators import MAX_TERMS
from bnp_dask.formula.terms import columns_of
from bnp_dask.formula.transforms import Extent
from bnp_dask.formula.whitening import QRFactor
from bnp_dask.privacy import is_few, require_group
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Predictors, Recipe
from bnp_dask.trajectories.design.refusals import RowChecks, undefined
from bnp_dask.trajectories.design.resolution import count_ties, least_spread
from bnp_dask.trajectories.design.submodels import learn_submodels
from bnp_dask.trajectories.design.targets import Targets, candidates, describe_targets
from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE, candidate_effects, choose_time, count_varying
from bnp_dask.trajectories.outcomes.base import Outcome
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.parameters.base import Basis, Units
from bnp_dask.trajectories.submodels.follow_up import column_or_calculation
from bnp_dask.trajectories.submodels.model import Submodels
from bnp_storage.errors import InputError
from bnp_storage.labels import match_column
from bnp_storage.stores.block import Block, as_array

MAX_TARGETS, MAX_RANDOM_TERMS, MAX_COEFFICIENTS = 50, 8, 1000
SLIPS = 0.005
"""The share of subjects who may have two values of a predictor that still counts as constant."""


def needed_columns(settings: TrajectorySettings) -> list[str]:
    formulas = Formulas(settings.formula, settings.random_terms, settings.shared)
    if both := set(formulas.predictors) & set(formulas.target_columns):
        raise InputError(f"{min(both)} is both a target and a predictor. Take it out of one side of the formula.")
    return list(dict.fromkeys([*formulas.target_columns, *formulas.predictors, *filter(None, [settings.time_origin])]))


def modelled_traits(settings: TrajectorySettings) -> list[str]:
    single = (settings.weights, settings.event, settings.event_time, settings.entry)
    names = columns_of([column_or_calculation(text) for text in single if text])
    names += [*traits_in(settings.membership, "--membership"), *traits_in(settings.hazard, "--hazard")]
    return list(dict.fromkeys(names))


def _kinds(cohort: Cohort, settings: TrajectorySettings) -> dict[str, str]:
    kinds = cohort.kinds(needed_columns(settings))
    for name in Formulas(settings.formula).target_columns:
        if not match_column(name, cohort.columns):
            raise InputError(f"The target {name} is in the table of subjects, and must be a column of the visits.")
    if settings.time_origin and kinds[settings.time_origin] != "date":
        raise InputError(f"--time-origin {settings.time_origin} must be a column of dates.")
    return kinds


def count_changing(resident: Resident, recipe: Recipe, names: list[str]) -> np.ndarray:
    """By column: the subjects who have two values of it, and those who have a value and a gap."""
    block, counts = recipe.read(resident), []
    for name in names:
        known = block.rows[name].notna().to_numpy()
        values, owners = as_array(block.rows[name])[known], block.owners
        gaps = np.bincount(owners, known, len(block)) % np.maximum(block.sizes, 1)
        counts.append([count_varying(values, owners[known]), int(np.count_nonzero(gaps))])
    return np.reshape(counts, (-1, 2))


def count_rows(resident: Resident, recipe: Recipe) -> tuple[Counter[str], Targets]:
    block = recipe.read(resident)
    frame = recipe.frame(block)
    used, measured = recipe.used(frame), frame[recipe.formulas.target_columns].notna().any(axis=1)
    counts = Counter({f"missing {n}": int((frame[n].isna() & measured).sum()) for n in recipe.formulas.predictors})
    counts.update(used=int(used.sum()), incomplete=int((measured & ~used).sum()), empty=int((~measured).sum()))
    counts["idle"] = int((np.bincount(block.owners[used], minlength=len(block)) == 0).sum())
    frame, owners = frame[used], block.owners[used]
    counts["repeated"] = count_varying(np.arange(len(owners)), owners)
    counts.update({f"varying {name}": count_varying(frame[name].to_numpy(), owners) for name in recipe.numeric})
    return counts, describe_targets(recipe, frame, owners)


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
    slopes: np.ndarray
    """By target: the sum of its link's log slopes, and its values that have a density."""


def factorise(resident: Resident, recipe: Recipe) -> Matrices:
    frame, owners = recipe.used_rows(resident)
    (x, shared, z, exposure), y = recipe.predictors(frame), recipe.target_values(frame)
    if broken := [*x.columns[~np.isfinite(x).all()], *z.columns[~np.isfinite(z).all()]]:
        raise InputError(undefined(broken[0]))
    checks = RowChecks(recipe, frame, owners, partial(resident.read, (), ids=True))
    checks.of_exposure(exposure)
    checks.of_targets(y)
    fixed, random, by_target, slopes = x.to_numpy(), z.to_numpy(), [], []
    inner = fixed[:, np.argsort(shared, kind="stable")]
    for family, values in zip(recipe.families.values(), y.T, strict=True):
        seen = ~np.isnan(values)
        working = family.working(values) - family.takes_exposure * exposure
        by_target.append(QRFactor.of(np.column_stack([inner, working])[seen]))
        slopes.append([np.sum(family.log_slope(values[seen])), family.densities(values[seen])])
    ties = np.array([count_ties(values) for values in y.T])
    sums = (fixed.sum(axis=0), random.T @ fixed, ties, np.array(slopes))
    return Matrices(QRFactor.of(inner), QRFactor.of(random), tuple(by_target), *sums)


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
        self._blank = replace(self._blank, traits=engine.cohort.kinds(modelled_traits(settings), as_traits=True))
        names = [name for name in kinds if name not in self._blank.formulas.target_columns]
        changing, filled = engine.total(count_changing, shards, self._blank, names).T
        constant = changing <= SLIPS * engine.cohort.n_subjects
        self._blank = replace(self._blank, constant=list(compress(names, constant)))
        self.filled = {name: int(count) for name, count in zip(names, filled * constant, strict=True) if count}
        self.rows, self.targets = engine.total(count_rows, shards, self._blank)
        self.set_aside, self.has_indicators = 0, False
        if not self.rows["used"]:
            raise InputError("No row has a target and all the predictors. Check the columns with `bnp-dask inspect`.")
        require_group(engine.cohort.n_subjects - self.rows["idle"])
        in_terms = columns_of(self._blank.formulas.factors)
        varying = {name: self.rows[f"varying {name}"] for name in self._blank.numeric if name in in_terms}
        self.time = choose_time(varying, self._blank.dates, settings.time)
        self.chooses_effects = settings.chooses_effects

    def without(self, screen: Callable[[Block], np.ndarray]) -> Self:
        """The same cohort, less the subjects that `screen` marks. `rows` still describes all of it."""
        rest = copy(self)
        rest._blank = replace(self._blank, screens=(*self._blank.screens, screen))
        rows, rest.targets = self._engine.total(count_rows, self._shards, rest._blank)
        idle = rows["idle"]
        require_group(self._engine.cohort.n_subjects - idle)
        rest.set_aside = idle - self.rows["idle"]
        return rest

    def submodels(self) -> Submodels | None:
        return learn_submodels(self._engine, self._shards, self._settings, self._blank, self.time, self._distinct)

    def _learner(self, recipe: Recipe) -> Learner:
        return Learner(self._engine, self._shards, recipe, self._distinct)

    def candidates(self, kept: Mapping[str, Family]) -> dict[str, list[Family]]:
        return candidates(self._learner(self._blank), self._blank, self.targets, self._settings, kept)

    def recipe(self, families: dict[str, Family]) -> Recipe:
        """If the evidence is to choose the random effects, it has all those from which to choose."""
        recipe = replace(self._blank, learned={}, families=families)
        if self._settings.chooses_effects and not is_few(self.rows["repeated"]):
            sloping = None if is_few(self.rows[f"varying {self.time}"]) else self.time
            recipe = replace(recipe, random=candidate_effects(recipe.formulas, sloping))
        self._learner(recipe).learn(recipe.formulas.factors)
        return recipe

    def extents(self) -> dict[str, Extent]:
        """Of each numeric predictor."""
        return self._learner(self._blank).extents(self._blank.numeric)

    def design(self, recipe: Recipe) -> Design:
        recipe = replace(recipe, screens=self._blank.screens, constant=self._blank.constant, traits=self._blank.traits)
        columns = recipe.predictors(recipe.typical_rows(dict.fromkeys(recipe.formulas.predictors, 1.0), 1))
        _check_sizes(columns, len(recipe.targets), 0 if self.chooses_effects else columns.random.shape[1])
        terms, random_terms, order = (
            list(columns.fixed),
            list(columns.random),
            np.argsort(columns.shared, kind="stable"),
        )
        found = self._engine.total(factorise, self._shards, recipe)
        whitening, rows = found.fixed.whitening([terms[j] for j in order], "the formula"), found.fixed.rows
        self.has_indicators = check_indicators(
            self._engine, self._shards, recipe.used_terms, terms, found.totals / rows
        )
        fixed = Basis(terms, whitening[np.argsort(order)])
        kept = found.random.independent() if self.chooses_effects else list(range(len(random_terms)))
        kept = kept if len(kept) <= MAX_RANDOM_TERMS else kept[:LEVEL_AND_SLOPE]
        random_terms = [random_terms[j] for j in kept]
        random = Basis(random_terms, found.random.take(kept).whitening(random_terms, "--random"))
        overlap = random.to_user.T @ found.overlap[kept] @ fixed.to_user / rows
        return Design(recipe, _outcomes(recipe, found, fixed, random, columns.shared, overlap))

    def retargeted(self, design: Design, name: str, family: Family, shards: list[Shard]) -> Design:
        """With the same predictors, for one target and the subjects of these shards."""
        recipe, like = replace(design.recipe, families={name: family}), design.outcomes[0]
        found = self._engine.total(factorise, shards, recipe)
        return Design(recipe, _outcomes(recipe, found, like.units.fixed, like.units.random, like.shared, like.overlap))


def _outcomes(
    recipe: Recipe, found: Matrices, fixed: Basis, random: Basis, shared: np.ndarray, overlap: np.ndarray | None
) -> tuple[Outcome, ...]:
    whitening, outcomes = fixed.to_user[np.argsort(shared, kind="stable")], []
    by_target = zip(recipe.families.items(), found.targets, found.ties, found.slopes, strict=True)
    for (name, family), factor, ties, (log_slopes, densities) in by_target:
        inner, scale = _pooled_regression(name, factor, whitening, family)
        units, resolution = Units(fixed, random, fixed.to_user @ inner, scale), least_spread(ties, scale)
        jacobian = float(log_slopes - factor.rows * np.log(scale)) * family.summation.is_conjugate
        outcomes.append(
            family.summation(name, family, units, shared, factor.rows, resolution, overlap, jacobian, int(densities))
        )
    return tuple(outcomes)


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


def _pooled_regression(name: str, factor: QRFactor, whitening: np.ndarray, family: Family) -> tuple[np.ndarray, float]:
    """Its inner coefficients by least squares on the scale of the link, and its spread if it has a residual."""
    predictors, values = factor.r[:, :-1] @ whitening, factor.r[:, -1]
    inner = np.linalg.lstsq(predictors, values, rcond=1e-8)[0]
    left = float(np.linalg.norm(values - predictors @ inner))
    if left <= 1e-11 * np.linalg.norm(values) and not family.levels:
        raise InputError(
            f"The target {name} is constant or empty, or the predictors give it exactly. Take it out of the formula."
        )
    return inner, float(left / np.sqrt(factor.rows)) if family.has_residual else 1.0
