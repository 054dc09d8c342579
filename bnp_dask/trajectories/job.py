"""Fitting the trajectories model: from a cohort to a result."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort
from bnp_dask.fit.job import MAX_GROWTH, FitResult, Job, fitted_share
from bnp_dask.fit.matching import match, name_components
from bnp_dask.numerics.packed import packed_size
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.run import Run
from bnp_dask.settings import TrajectorySettings
from bnp_dask.toml import read_toml
from bnp_dask.trajectories.allocation.dirichlet import Dirichlet
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.scan import Scan, needed_columns
from bnp_dask.trajectories.evaluation.comparison import Fitted, can_read, compare_models, cross_classify
from bnp_dask.trajectories.evaluation.criteria import count_parameters
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.outliers import find_outliers
from bnp_dask.trajectories.inference.search import SHARD_SIZES, Search, SearchState
from bnp_dask.trajectories.inference.state import Expectations, Prior
from bnp_dask.trajectories.priors.building import build_prior, prior_from_run
from bnp_dask.trajectories.priors.file import PriorFile
from bnp_dask.trajectories.results.assembly import assemble
from bnp_dask.trajectories.results.draws import read_draws
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.trajectories.results.schema import summary_of
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged

SAME_CLASS = 0.5
"""The least cosine between two classes' probabilities over the subjects."""
SUBJECT_NUMBERS = 16
"""Held for each subject besides their statistics."""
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
            earlier_formula = self.prior_run.arguments["formula"]
            raise InputError(
                f"--prior {settings.prior} needs that run's formula (`{earlier_formula}`), --random and --shared."
            )

    def _same(self, run: Run, names: tuple[str, ...]) -> bool:
        return all(run.arguments[name] == getattr(self.settings, name) for name in names)

    def ingest(self, source: Any, cohort: str, layout: Layout, site_name: str | None = None) -> Ragged:
        return ingest("visits", source, cohort, layout, columns=self.columns, site_name=site_name, replace=True)

    def memory(self, cohort: Cohort) -> int:
        """If each term is one column, and each target continuous. The design says more, once it is known."""
        formulas = Formulas(self.settings.formula, self.settings.random, self.settings.shared)
        each = packed_size(len(formulas.fixed_terms) + len(formulas.random_terms) + 1) + 1
        return self._memory(cohort, 8 * cohort.n_subjects * len(formulas.targets) * each)

    def _memory(self, cohort: Cohort, statistics: int) -> int:
        return statistics + 8 * (cohort.n_subjects * SUBJECT_NUMBERS + cohort.n_rows * len(self.columns))

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> FitResult:
        scan = Scan(engine, engine.cohort.shards(SHARD_SIZES), self.settings, layout.distinct_labels)
        while True:
            recipe = scan.recipe()
            warm = self._warm_start(recipe, engine.cohort)
            ascent = self._ascent(engine, scan, recipe, warm)
            search, state = self._search(ascent, warm, f"{identity}-{scan.set_aside}", checkpoint_seconds)
            outliers = find_outliers(ascent.design, search.best(state))
            if outliers is None or (rest := scan.without(outliers)).set_aside == scan.set_aside:
                break
            scan = rest
        searched_at = (
            summary_of(self.earlier.tree)["searched_at"] if warm and self.earlier else engine.cohort.n_subjects
        )
        return assemble(search, state, scan, self.settings.seed, partial(self._ids, ascent), searched_at)

    def _ascent(self, engine: Engine, scan: Scan, recipe: Recipe, warm: Posterior | None) -> Ascent:
        source, cohort = Posterior.from_tree(self.prior_run.tree) if self.prior_run else warm, engine.cohort
        if source and not _same_levels(recipe, source.design.recipe):
            raise InputError(
                f"The data's categories or kinds of target differ from those of --prior {self.settings.prior}."
            )
        design = scan.design(replace(source.design.recipe, families=recipe.families) if source else recipe)
        engine.reserve(self._memory(cohort, sum(o.memory(cohort.n_subjects, cohort.n_rows) for o in design.outcomes)))
        return Ascent(engine, cohort.shards(SHARD_SIZES), design, self.prior(design, source))

    def _search(
        self, ascent: Ascent, warm: Posterior | None, identity: str, checkpoint_seconds: float
    ) -> tuple[Search, SearchState]:
        wanted = self.settings.components
        search = Search(ascent, wanted)
        start = partial(search.warm, warm.carried_to(ascent.design)) if warm else search.cold
        state = ascent.engine.run(search.advance, start, identity, checkpoint_seconds)
        if not wanted or search.satisfied(state):
            return search, state
        # The sticks empty a class that the data do not need. A finite prior this strong shares it out instead.
        one, two = (count_parameters(ascent.prior_start().with_classes([0] * n), ascent.prior) for n in (1, 2))
        search = Search(replace(ascent, prior=replace(ascent.prior, allocation=Dirichlet(max(4.0, two - one)))), wanted)
        state = ascent.engine.run(search.advance, search.cold, f"finite-{identity}", checkpoint_seconds)
        if not search.satisfied(state):
            raise InputError(
                f"The data cannot fill {wanted} classes of {MIN_GROUP_SIZE} subjects. "
                "Ask for fewer, or leave out --components."
            )
        return search, state

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        ours, theirs = (Posterior.from_tree(run.tree).design for run in (new, old))
        if summary_of(new.tree)["families"] != summary_of(old.tree)["families"] or not can_read(ours, theirs):
            return None
        models = [Fitted(d, read_draws(run.tree, d, COMPARED_DRAWS)) for d, run in ((ours, new), (theirs, old))]
        shards = engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS)
        return engine.total(compare_models, shards, *models, fitted_share(new, old))

    def _warm_start(self, recipe: Recipe, cohort: Cohort) -> Posterior | None:
        run = self.earlier
        if run is None or self.settings.prior or not self._same(run, (*FORMULA_SETTINGS, "components")):
            return None
        earlier, growth = (
            Posterior.from_tree(run.tree),
            abs(cohort.n_subjects / summary_of(run.tree)["searched_at"] - 1),
        )
        return earlier if growth <= MAX_GROWTH and _same_levels(recipe, earlier.design.recipe) else None

    def prior(self, design: Design, source: Posterior | None) -> Prior:
        alpha = self.settings.alpha
        if self.prior_run and source:
            prior = prior_from_run(design, source, alpha or summary_of(self.prior_run.tree)["alpha"])
        else:
            prior = build_prior(design, self.prior_file, alpha)
        if (self.settings.components or prior.n_pinned) < prior.n_pinned:
            raise InputError(f"The prior describes {prior.n_pinned} classes, which is more than --components allows.")
        return prior

    def _ids(self, ascent: Ascent, model: Expectations, counts: np.ndarray) -> np.ndarray:
        inherited, pinned = np.zeros(len(counts), np.int64), ascent.prior.n_pinned
        if self.earlier and can_read(ascent.design, (old := Posterior.from_tree(self.earlier.tree)).design):
            shards = ascent.engine.cohort.shards(SHARD_SIZES, COMPARED_SUBJECTS)
            joint = ascent.engine.total(
                cross_classify, shards, Fitted(ascent.design, model), Fitted(old.design, old.model)
            )
            cosines = joint / np.sqrt(np.outer(joint.sum(axis=1), joint.sum(axis=0)) + 1e-12)
            inherited = np.append(self.earlier.ids, 0)[match(cosines, SAME_CLASS)]
        elif pinned and not self.earlier:
            inherited[:pinned] = self.prior_run.ids if self.prior_run else 1 + np.arange(pinned)
        return name_components(counts, inherited, max(self.last_id, inherited.max()))


def _same_levels(ours: Recipe, theirs: Recipe) -> bool:
    levels = [{name: (one.get("levels"), one.get("others")) for name, one in r.learned.items()} for r in (ours, theirs)]
    return levels[0] == levels[1] and (ours.families, ours.kinds) == (theirs.families, theirs.kinds)
