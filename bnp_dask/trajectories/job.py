"""Fitting the trajectories model: from a cohort to an outcome."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort
from bnp_dask.job import MOST_GROWTH, Job, Outcome, fitted_share
from bnp_dask.matching import match, name_components
from bnp_dask.runs import FEW, Run
from bnp_dask.settings import TrajectorySettings
from bnp_dask.toml import read_toml
from bnp_dask.trajectories import assessment, centre, evidence, results
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design, Recipe
from bnp_dask.trajectories.formula import Formulas
from bnp_dask.trajectories.outcome import finish
from bnp_dask.trajectories.outliers import find_loners
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.priors import PriorFile, build_prior, prior_from_run
from bnp_dask.trajectories.search import SHARD_SIZES, Ladder, Search
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.survey import Survey, needed_columns
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout
from bnp_storage.ragged import Ragged

SAME_CLASS = 0.5
"""The least cosine between two classes' probabilities over the subjects."""
SUBJECT_WORDS = 16
"""Numbers held for each subject besides their sums."""
COMPARED_SUBJECTS, COMPARED_DRAWS = 10_000, 200
FORMULA_SETTINGS = ("formula", "random", "shared", "binary", "continuous", "time_unit", "time_origin")


class TrajectoryJob(Job):
    model = "trajectories"
    settings: TrajectorySettings

    def __init__(self, settings: TrajectorySettings, earlier: Run | None = None) -> None:
        super().__init__(settings, earlier)
        self.columns = needed_columns(settings)
        self.prior_file = read_toml(settings.prior, PriorFile) if settings.prior and not self.prior_run else PriorFile()
        if self.prior_run and not self._same(self.prior_run, FORMULA_SETTINGS):
            earlier_formula = self.prior_run.summary["settings"]["formula"]
            raise InputError(
                f"--prior {settings.prior} needs that run's formula (`{earlier_formula}`), --random and --shared."
            )

    def _same(self, run: Run, names: tuple[str, ...]) -> bool:
        return all(run.arguments[name] == getattr(self.settings, name) for name in names)

    def ingest(self, source: Any, cohort: str, layout: Layout, site_name: str | None = None) -> Ragged:
        return ingest("visits", source, cohort, layout, columns=self.columns, site_name=site_name, replace=True)

    def memory(self, cohort: Cohort) -> int:
        """If each term is one column. How many a spline or a category makes is known after the survey."""
        formulas = Formulas(self.settings.formula, self.settings.random, self.settings.shared)
        return self._memory(cohort, len(formulas.typed_terms), len(formulas.random_terms), len(formulas.targets), 0)

    def _memory(self, cohort: Cohort, terms: int, effects: int, continuous: int, binary: int) -> int:
        each = continuous * ((terms + 1) * (terms + 2) + effects * (2 * terms + effects + 3) + 2) // 2
        by_row = len(self.columns) + binary * (terms + 1)
        return 8 * (cohort.n_subjects * (each + binary * terms + SUBJECT_WORDS) + cohort.n_rows * by_row)

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> Outcome:
        survey = Survey(engine, engine.cohort.shards(SHARD_SIZES), self.settings, layout.distinct_labels)
        while True:
            recipe = survey.recipe()
            warm = self._warm_start(recipe, engine.cohort)
            ascent = self._ascent(engine, survey, recipe, warm)
            search, ladder = self._search(ascent, warm, f"{identity}-{survey.set_aside}", checkpoint_seconds)
            loners = find_loners(search.whole, ladder.rungs[search.best(ladder)])
            if loners is None or (rest := survey.without(loners)).set_aside == survey.set_aside:
                break
            survey = rest
        outcome = finish(search, ladder, survey, self.settings.seed, partial(self._ids, ascent))
        searched_at = self.earlier.summary["searched_at"] if warm and self.earlier else engine.cohort.n_subjects
        outcome.summary["searched_at"] = searched_at
        return outcome

    def _ascent(self, engine: Engine, survey: Survey, recipe: Recipe, warm: Posterior | None) -> Ascent:
        source = Posterior.from_tree(self.prior_run.tree) if self.prior_run else warm
        if source and not _same_levels(recipe, source.design.recipe):
            raise InputError(
                f"The data's categories or kinds of target differ from those of --prior {self.settings.prior}."
            )
        design = survey.design(source.design.recipe if source else recipe)
        widths = len(design.terms), len(design.random_terms), recipe.n_continuous, len(recipe.binary)
        engine.reserve(self._memory(engine.cohort, *widths))
        return Ascent(engine, engine.cohort.shards(SHARD_SIZES), design, self.prior(design, source))

    def _search(
        self, ascent: Ascent, warm: Posterior | None, identity: str, checkpoint_seconds: float
    ) -> tuple[Search, Ladder]:
        wanted = self.settings.components
        search = Search(ascent, wanted)
        start = partial(search.warm, _carried(warm, ascent.design)) if warm else search.cold
        ladder = ascent.engine.run(search.advance, start, identity, checkpoint_seconds)
        if not wanted or search.satisfied(ladder):
            return search, ladder
        # The sticks empty a class that the data do not need. A finite prior this strong shares it out instead.
        alpha = max(4.0, evidence.count_parameters(ascent, 2) - evidence.count_parameters(ascent, 1))
        search = Search(replace(ascent, prior=replace(ascent.prior, finite=True, alpha=alpha)), wanted)
        ladder = ascent.engine.run(search.advance, search.cold, f"finite-{identity}", checkpoint_seconds)
        if not search.satisfied(ladder):
            raise InputError(
                f"The data cannot fill {wanted} classes of {FEW} subjects. Ask for fewer, or leave out --components."
            )
        return search, ladder

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        if set(new.summary["targets"].items()) != set(old.summary["targets"].items()):
            return None
        designs = [Posterior.from_tree(run.tree).design for run in (new, old)]
        if not _can_read(*designs):
            return None
        models = [
            (d, results.read_draws(run.tree, d, COMPARED_DRAWS)) for d, run in zip(designs, (new, old), strict=True)
        ]
        shards = engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS)
        return engine.total(assessment.compare_models, shards, models, fitted_share(new, old))

    def _warm_start(self, recipe: Recipe, cohort: Cohort) -> Posterior | None:
        run = self.earlier
        if run is None or self.settings.prior or not self._same(run, (*FORMULA_SETTINGS, "components")):
            return None
        earlier, growth = (Posterior.from_tree(run.tree), abs(cohort.n_subjects / run.summary["searched_at"] - 1))
        return earlier if growth <= MOST_GROWTH and _same_levels(recipe, earlier.design.recipe) else None

    def prior(self, design: Design, source: Posterior | None) -> Prior:
        alpha = self.settings.alpha
        prior = (
            prior_from_run(design, source, alpha or self.prior_run.summary["alpha"])
            if self.prior_run and source
            else build_prior(design, self.prior_file, alpha)
        )
        if (self.settings.components or prior.n_pinned) < prior.n_pinned:
            raise InputError(f"The prior describes {prior.n_pinned} classes, which is more than --components allows.")
        return prior

    def _ids(self, ascent: Ascent, posterior: Posterior) -> np.ndarray:
        counts, pinned = posterior.factors.counts[0], ascent.prior.n_pinned
        inherited = np.zeros(len(counts), np.int64)
        if self.earlier and (joint := _cross_classify(ascent.engine, posterior, self.earlier)) is not None:
            cosines = joint / np.sqrt(np.outer(joint.sum(axis=1), joint.sum(axis=0)) + 1e-12)
            inherited = np.append(self.earlier.ids, 0)[match(cosines, SAME_CLASS)]
        elif pinned and not self.earlier:
            inherited[:pinned] = self.prior_run.ids if self.prior_run else 1 + np.arange(pinned)
        return name_components(counts, inherited, max(self.last_id, inherited.max()))


def _can_read(new: Design, old: Design) -> bool:
    """Whether today's data has the columns that the old model needs."""
    return old.recipe.kinds.items() <= new.recipe.kinds.items()


def _cross_classify(engine: Engine, new: Posterior, earlier: Run) -> np.ndarray | None:
    old = Posterior.from_tree(earlier.tree)
    if not _can_read(new.design, old.design):
        return None
    return engine.total(assessment.cross_classify, engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS), new, old)


def _same_levels(ours: Recipe, theirs: Recipe) -> bool:
    levels = [
        {name: (learned.get("levels"), learned.get("others")) for name, learned in r.learned.items()}
        for r in (ours, theirs)
    ]
    return levels[0] == levels[1] and (ours.binary, ours.kinds) == (theirs.binary, theirs.kinds)


def _carried(earlier: Posterior, design: Design) -> Expectations:
    """An earlier fit in today's inner units."""
    old, model, split = earlier.design, earlier.model, design.recipe.n_continuous
    return Expectations.at_point(
        centre.shares_of(earlier.factors.counts),
        design.inner_coefficients(old.user_coefficients(model.means)),
        model.precision * (design.scales / old.scales)[:split] ** 2,
        design.inner_effects(old.user_effects(centre.effect_covariances(earlier.factors))),
    )
