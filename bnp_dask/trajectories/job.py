"""Fitting the trajectories model: from a cohort to a result."""

from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort
from bnp_dask.fit.job import MAX_GROWTH, FitResult, Job, fitted_share
from bnp_dask.fit.matching import match, name_components
from bnp_dask.numerics.packed import packed_size
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.relations.relating import Comparison, related_traits
from bnp_dask.runs.run import Run
from bnp_dask.settings import TrajectorySettings
from bnp_dask.toml import read_toml
from bnp_dask.trajectories.allocation.dirichlet import Dirichlet
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.scan import Scan, modelled_traits, needed_columns
from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE
from bnp_dask.trajectories.evaluation.comparison import can_read, compare_models, cross_classify
from bnp_dask.trajectories.evaluation.criteria import count_parameters
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.effects import Counts
from bnp_dask.trajectories.inference.outliers import find_outliers
from bnp_dask.trajectories.inference.search import SHARD_SIZES, Search, SearchState
from bnp_dask.trajectories.inference.state import Prior
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.priors.building import (
    build_prior,
    check_families,
    given_effects,
    prior_from_run,
    with_variances,
)
from bnp_dask.trajectories.priors.file import PriorFile
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.assembly import Request, assemble
from bnp_dask.trajectories.results.posterior import Posterior, read_recipe
from bnp_dask.trajectories.results.schema import summary_of
from bnp_dask.trajectories.selection.choice import Choice, choose_families
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout

SAME_CLASS = 0.5
"""The least cosine between two classes' probabilities over the subjects."""
SUBJECT_NUMBERS = 16
"""Held for each subject besides their statistics."""
COMPARED_SUBJECTS = 10_000
FAMILY_SETTINGS = ("family", "bounds", "levels", "binary", "continuous")
FORMULA_SETTINGS = (
    "formula",
    "shared",
    *FAMILY_SETTINGS,
    "time_unit",
    "time_origin",
    "residual_variance",
    "random_variance",
)


class TrajectoryJob(Job):
    model = "trajectories"
    stages = ("searching for classes", "converging", "measuring uncertainty", "weighing the evidence")
    settings: TrajectorySettings

    def __init__(self, settings: TrajectorySettings, earlier: Run | None = None) -> None:
        super().__init__(settings, earlier)
        self.columns = needed_columns(settings)
        self.traits = [*modelled_traits(settings), *related_traits(settings.compare, settings.adjust)]
        self.prior_file = read_toml(settings.prior, PriorFile) if settings.prior and not self.prior_run else PriorFile()
        if (run := self.prior_run) and not (self._same(run, FORMULA_SETTINGS) and self._can_take_effects(run)):
            raise InputError(
                f"--prior {settings.prior} needs that run's formula (`{run.arguments['formula']}`), --random, "
                "--shared, --family, --bounds, --levels and variance models."
            )
        by_class = (
            given.residual or given.shapes for targets in self.prior_file.classes.values() for given in targets.values()
        )
        if settings.residual_variance == "common" and any(by_class):
            raise InputError("The prior gives a class noise of its own, which --residual-variance common forbids.")

    def _same(self, run: Run, names: tuple[str, ...]) -> bool:
        return all(run.arguments[name] == getattr(self.settings, name) for name in names)

    def _can_take_effects(self, run: Run) -> bool:
        recipe = read_recipe(run.tree)
        if self.settings.chooses_effects:
            return set(recipe.kinds) <= set(self.columns)
        has_any = any(outcome["random_terms"] for outcome in schema.OUTCOMES.read(run.tree))
        return self.settings.random_terms == (run.arguments["random"] if has_any else None)

    @property
    def reading(self) -> dict[str, Any]:
        return {"columns": self.columns}

    def memory(self, cohort: Cohort) -> int:
        """If each term is one column, and each target continuous. The design says more, once it is known."""
        formulas = Formulas(self.settings.formula, self.settings.random_terms, self.settings.shared)
        effects = LEVEL_AND_SLOPE if self.settings.chooses_effects else len(formulas.random_terms)
        each = packed_size(len(formulas.fixed_terms) + effects + 1) + 1
        return self._memory(cohort, 8 * cohort.n_subjects * len(formulas.targets) * each)

    def _memory(self, cohort: Cohort, statistics: int) -> int:
        return statistics + 8 * (
            cohort.n_subjects * (SUBJECT_NUMBERS + 4 * len(self.traits)) + cohort.n_rows * len(self.columns)
        )

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> FitResult:
        shards, settings = engine.cohort.shards(SHARD_SIZES), self.settings
        scan = Scan(engine, shards, settings, layout.distinct_labels)
        comparison = Comparison.learn(engine, shards, settings.compare, settings.adjust, layout.distinct_labels)
        submodels = scan.submodels()
        while True:
            recipe, sources = self.choice(engine, scan)
            warm = self._warm_start(recipe, engine.cohort)
            design, cohort = self.design(scan, recipe, warm), engine.cohort
            attempt = f"{identity}-{scan.set_aside}"
            search, state = self._search(engine, design, warm, attempt, checkpoint_seconds)
            outliers = find_outliers(design.with_effects(state.effects), search.with_outliers(state))
            if outliers is None or (rest := scan.without(outliers)).set_aside == scan.set_aside:
                break
            scan = rest
        if search.wanted and not search.satisfied(state):
            search, state = self._fill(search, state, f"finite-{attempt}", checkpoint_seconds)
        searched_at = summary_of(self.earlier.tree)["searched_at"] if warm and self.earlier else cohort.n_subjects
        return assemble(
            search, state, Request(scan, sources, submodels, comparison, settings.seed, self._ids, searched_at)
        )

    @cached_property
    def _prior_posterior(self) -> Posterior | None:
        return Posterior.from_tree(self.prior_run.tree) if self.prior_run else None

    def choice(self, engine: Engine, scan: Scan) -> Choice:
        choice = choose_families(engine, scan, self.settings, self._kept_families(), self._weak_prior)
        check_families(choice.recipe, self.prior_file, [t for t, source in choice.sources.items() if source == "named"])
        return choice

    def _kept_families(self) -> dict[str, Family]:
        """Format 1 had no families to choose from, so only its classes as a prior bind a later fit to them."""
        run = self.prior_run or self.earlier
        if run is None or not (self.prior_run or run.summary["format"] > 1):
            return {}
        return read_recipe(run.tree).families if self._same(run, ("formula", *FAMILY_SETTINGS)) else {}

    def _weak_prior(self, design: Design) -> Prior:
        prior = build_prior(design, PriorFile(), self.settings.alpha)
        return with_variances(prior, self.settings.residual_variance, self.settings.random_variance)

    def design(self, scan: Scan, recipe: Recipe, warm: Posterior | None = None) -> Design:
        """With an earlier run's terms and random effects, if it is the prior or the start."""
        if not (source := self._prior_posterior or warm):
            design = scan.design(recipe)
            given = given_effects(design, self.prior_file) if self.settings.chooses_effects else {}
            return design.with_effects([given.get(d, o.n_effects) for d, o in enumerate(design.outcomes)])
        if not _same_levels(recipe, source.design.recipe):
            raise InputError(
                f"The data's categories or kinds of target differ from those of --prior {self.settings.prior}."
            )
        effects = {outcome.name: outcome.n_effects for outcome in source.design.outcomes}
        design = scan.design(replace(source.design.recipe, families=recipe.families))
        return design.with_effects([effects[name] for name in recipe.targets])

    def _search(
        self, engine: Engine, design: Design, warm: Posterior | None, identity: str, checkpoint_seconds: float
    ) -> tuple[Search, SearchState]:
        wanted, choosing = self.settings.components, tuple[int, ...]()
        if self.settings.chooses_effects and not (warm or self.prior_run):
            choosing = tuple(d for d in range(len(design.outcomes)) if d not in given_effects(design, self.prior_file))
        search = Search(engine, design, self.prior, wanted)
        start = partial(search.warm, warm.carried_to(design)) if warm else partial(search.cold, choosing)

        @lru_cache(1)
        def reserve(effects: Counts) -> None:
            cohort, outcomes = engine.cohort, design.with_effects(effects).outcomes
            engine.reserve(self._memory(cohort, sum(o.memory(cohort.n_subjects, cohort.n_rows) for o in outcomes)))

        def advance(state: SearchState) -> SearchState:
            if not state.choosing:
                reserve(state.effects)
            return search.advance(state)

        reserve(tuple(0 if d in choosing else outcome.n_effects for d, outcome in enumerate(design.outcomes)))
        return search, engine.run(advance, start, identity, checkpoint_seconds)

    def _fill(
        self, search: Search, state: SearchState, identity: str, checkpoint_seconds: float
    ) -> tuple[Search, SearchState]:
        """The sticks empty a class that the data do not need. A finite prior this strong shares it out instead."""
        engine, wanted, ascent = search.engine, search.wanted, search.on(search.everyone, state.effects)
        one, two = (count_parameters(ascent.prior_start().with_classes([0] * n), ascent.prior) for n in (1, 2))
        finite = Dirichlet(max(4.0, two - one))
        search = Search(engine, ascent.design, lambda design: replace(self.prior(design), allocation=finite), wanted)
        state = engine.run(search.advance, search.cold, identity, checkpoint_seconds)
        if not search.satisfied(state):
            raise InputError(
                f"The data cannot fill {wanted} classes of {MIN_GROUP_SIZE} subjects. "
                "Ask for fewer, or leave out --components."
            )
        return search, state

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        ours, theirs = (Posterior.from_tree(run.tree).mixture for run in (new, old))
        if summary_of(new.tree)["families"] != summary_of(old.tree)["families"] or not can_read(
            ours.design, theirs.design
        ):
            return None
        if not self._same(old, ("weights", "membership", "event")):  # Then the visits' density was not the aim.
            return None
        # Akaike's estimate of what a fit gains on its own subjects is its number of parameters.
        each = [summary_of(run.tree)["diagnostics"]["parameters"] / run.summary["n_subjects"] for run in (new, old)]
        shards = engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS)
        return engine.total(compare_models, shards, ours, theirs, (each[0], each[1] * fitted_share(new, old)))

    def _warm_start(self, recipe: Recipe, cohort: Cohort) -> Posterior | None:
        run = self.earlier
        if (
            run is None
            or self.settings.prior
            or not self._same(run, (*FORMULA_SETTINGS, "random", "time", "components"))
        ):
            return None
        earlier, growth = (
            Posterior.from_tree(run.tree),
            abs(cohort.n_subjects / summary_of(run.tree)["searched_at"] - 1),
        )
        return earlier if growth <= MAX_GROWTH and _same_levels(recipe, earlier.design.recipe) else None

    def prior(self, design: Design) -> Prior:
        alpha = self.settings.alpha
        if self.prior_run and self._prior_posterior:
            prior = prior_from_run(design, self._prior_posterior, alpha or summary_of(self.prior_run.tree)["alpha"])
        else:
            prior = build_prior(design, self.prior_file, alpha)
        if self.settings.components and len(set(prior.anchors)) < prior.n_pinned:
            raise InputError(
                f"--components needs classes of one band each, and those of {self.settings.prior} have more."
            )
        if (self.settings.components or prior.n_pinned) < prior.n_pinned:
            raise InputError(f"The prior describes {prior.n_pinned} classes, which is more than --components allows.")
        return with_variances(prior, self.settings.residual_variance, self.settings.random_variance)

    def _ids(self, ascent: Ascent, new: Mixture, counts: np.ndarray) -> np.ndarray:
        inherited, pinned = np.zeros(len(counts), np.int64), len(set(ascent.prior.anchors))
        if self.earlier and can_read(new.design, (old := Posterior.from_tree(self.earlier.tree).mixture).design):
            shards = ascent.engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS)
            joint = ascent.engine.total(cross_classify, shards, new, old)
            cosines = joint / np.sqrt(np.outer(joint.sum(axis=1), joint.sum(axis=0)) + 1e-12)
            inherited = np.append(self.earlier.ids, 0)[match(cosines, SAME_CLASS)]
        elif pinned and not self.earlier:
            inherited[:pinned] = self.prior_run.ids if self.prior_run else 1 + np.arange(pinned)
        return name_components(counts, inherited, max(self.last_id, int(inherited.max())))


def _same_levels(ours: Recipe, theirs: Recipe) -> bool:
    levels = [{name: (one.get("levels"), one.get("others")) for name, one in r.learned.items()} for r in (ours, theirs)]
    return levels[0] == levels[1] and (ours.families, ours.kinds) == (theirs.families, theirs.kinds)
