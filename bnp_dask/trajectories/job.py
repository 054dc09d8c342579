"""Fitting the trajectories model: from a cohort to an outcome."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort, stream
from bnp_dask.job import Job, Outcome
from bnp_dask.matching import match, name_components
from bnp_dask.runs import Run, table_node
from bnp_dask.settings import TrajectorySettings
from bnp_dask.toml import read_toml
from bnp_dask.trajectories import assessment, centre, evidence, results, shares
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design, Recipe
from bnp_dask.trajectories.formula import Formulas
from bnp_dask.trajectories.moves import with_classes
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.priors import PriorFile, build_prior, prior_from_run
from bnp_dask.trajectories.search import FINAL_TOLERANCE, SHARD_SIZES, Ladder, Search, prior_start
from bnp_dask.trajectories.state import Expectations, Factors, Fits
from bnp_dask.trajectories.summary import cautions_of, summarise
from bnp_dask.trajectories.survey import Survey, needed_columns
from bnp_dask.trajectories.validation import leave_one_site_out
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout
from bnp_storage.ragged import Ragged

SAME_CLASS = 0.5
"""The least cosine between two classes' probabilities over the subjects."""
MOST_GROWTH = 0.25
"""A cohort that has changed by more than this since its last cold fit gets another."""
CHECKED_SUBJECTS = 50_000
FORMULA_SETTINGS = ("formula", "random", "shared", "binary", "continuous", "time_unit", "time_origin")


class TrajectoryJob(Job):
    model, kind = "trajectories", "visits"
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
        formulas = Formulas(self.settings.formula, self.settings.random, self.settings.shared)
        width = len(formulas.typed_terms) + 1
        each = len(formulas.targets) * (width * (width + 1) // 2 + (len(formulas.random_terms) + 1) * width)
        return 8 * (cohort.n_subjects * (each + 20) + cohort.n_rows * (len(self.columns) + 1))

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> Outcome:
        shards = engine.cohort.shards(SHARD_SIZES)
        survey = Survey(engine, shards, self.settings, layout.distinct_labels)
        recipe = survey.recipe()
        warm = self._warm_start(recipe, engine.cohort)
        source = Posterior.from_tree(self.prior_run.tree) if self.prior_run else warm
        if source and not _same_levels(recipe, source.design.recipe):
            raise InputError(
                f"The data's categories or kinds of target differ from those of --prior {self.settings.prior}."
            )
        design = survey.design(source.design.recipe if source else recipe)
        ascent = Ascent(engine, shards, design, self._prior(design, source))
        search = Search(ascent, self.settings.components)
        start = search.warm(_carried(warm, design)) if warm else search.cold()
        ladder = engine.run(search.advance, start, identity, checkpoint_seconds)
        if self.settings.components and not search.satisfied(ladder):
            # The sticks empty a class that the data do not need. A finite prior this strong shares it out instead.
            alpha = max(4.0, evidence.count_parameters(ascent, 2) - evidence.count_parameters(ascent, 1))
            search = Search(
                replace(ascent, prior=replace(ascent.prior, finite=True, alpha=alpha)), self.settings.components
            )
            ladder = engine.run(search.advance, search.cold(), f"finite-{identity}", checkpoint_seconds)
            if not search.satisfied(ladder):
                raise InputError(
                    f"The data cannot fill {self.settings.components} classes. "
                    "Ask for fewer, or leave out --components."
                )
        outcome = self._finish(search, ladder, survey)
        searched_at = self.earlier.summary["searched_at"] if warm and self.earlier else engine.cohort.n_subjects
        outcome.summary["searched_at"] = searched_at
        return outcome

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        if set(new.summary["targets"].items()) != set(old.summary["targets"].items()):
            return None
        sums = _cross_classify(engine, Posterior.from_tree(new.tree), old)
        return None if sums is None else sums[1]

    def _warm_start(self, recipe: Recipe, cohort: Cohort) -> Posterior | None:
        run = self.earlier
        if run is None or self.settings.prior or not self._same(run, (*FORMULA_SETTINGS, "components")):
            return None
        earlier, growth = (Posterior.from_tree(run.tree), abs(cohort.n_subjects / run.summary["searched_at"] - 1))
        return earlier if growth <= MOST_GROWTH and _same_levels(recipe, earlier.design.recipe) else None

    def _prior(self, design: Design, source: Posterior | None) -> Prior:
        alpha = self.settings.alpha
        prior = (
            prior_from_run(design, source, alpha)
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
            cosines = joint[0] / np.sqrt(np.outer(joint[0].sum(axis=1), joint[0].sum(axis=0)) + 1e-12)
            inherited = np.append(self.earlier.ids, 0)[match(cosines, SAME_CLASS)]
        elif pinned and not self.earlier:
            inherited[:pinned] = self.prior_run.ids if self.prior_run else 1 + np.arange(pinned)
        return name_components(counts, inherited, max(self.last_id, inherited.max()))

    def _finish(self, search: Search, ladder: Ladder, survey: Survey) -> Outcome:
        ascent, best, seed = search.whole, search.best(ladder), self.settings.seed
        engine, design, fits = ascent.engine, ascent.design, ladder.rungs[best]
        engine.report("measuring uncertainty", classes=best, ELBO=fits.elbo[0] + design.log_jacobian)
        uncertainty = evidence.uncertainty_of(ascent, fits)
        model = centre.expectations(fits.factors, ascent.prior)
        ids = self._ids(ascent, Posterior(design, fits.factors, model, uncertainty.covariances))
        order, ids = np.argsort(ids).tolist(), np.sort(ids)
        posterior = Posterior(
            design, _reordered(fits.factors, order), with_classes(model, order), uncertainty.covariances[order]
        )

        single, one_class = _one_class(ascent, fits)
        rows = [evidence.criteria(ascent, fits, uncertainty, seed)]
        rows += [
            evidence.criteria(ascent, rung, None, seed)
            for count, rung in ladder.rungs.items()
            if count not in (1, best) and abs(count - best) <= 2
        ]
        if best > 1:
            rows.append(evidence.criteria(single, one_class, evidence.uncertainty_of(single, one_class), seed))
        classification = engine.total(assessment.assign_subjects, ascent.shards, design, posterior.model)
        points = with_classes(uncertainty.draw(results.CHAINS * results.DRAWS, stream(seed, "draws")), order)
        draws = results.posterior_node(design, points, ids)
        found = results.components_node(posterior, draws, classification)
        tables = {
            "components": results.coefficient_table(found, design),
            "classes": results.class_table(draws, classification),
            "variances": results.variance_table(design, posterior.model, draws),
            "evidence": evidence.evidence_table(rows, best),
        }
        if any(engine.cohort.sites):
            by_site = _site_shares(ascent, model, centre.shares_of(fits.factors.counts[0]))
            tables["sites"] = results.site_table({site: figures[:, order] for site, figures in by_site.items()}, ids)
            if len(by_site) > 1:
                tables["validation"] = leave_one_site_out(ascent, fits, single, one_class, by_site)
        checks = _checks(ascent, posterior, survey)
        nodes = {"posterior": draws, "components": found, "inner": posterior.to_dataset(), "checks": checks}
        nodes["tables"] = table_node(tables)
        summary = summarise(ascent, fits, rows[0], survey) | {
            "cautions": cautions_of(ascent, fits, uncertainty.identified, survey, tables, checks)
        }
        return Outcome(
            xr.DataTree.from_dict(nodes), summary, tables, ids, ascent.shards, partial(assessment.likeliest, ids)
        )


def _cross_classify(engine: Engine, new: Posterior, earlier: Run) -> tuple[np.ndarray, np.ndarray] | None:
    """Both models on today's subjects, unless the earlier one needs columns that today's data lacks."""
    old = Posterior.from_tree(earlier.tree)
    if not old.design.recipe.kinds.items() <= new.design.recipe.kinds.items():
        return None
    return engine.total(assessment.cross_classify, engine.cohort.shards(SHARD_SIZES, CHECKED_SUBJECTS // 5), new, old)


def _same_levels(ours: Recipe, theirs: Recipe) -> bool:
    levels = [{name: learned.get("levels") for name, learned in r.learned.items()} for r in (ours, theirs)]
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


def _reordered(factors: Factors, order: list[int]) -> Factors:
    return factors.but(
        **{name: getattr(factors, name)[:, order] for name in ("counts", "whitened", "covariances", "shapes", "rates")}
    )


def _one_class(ascent: Ascent, fits: Fits) -> tuple[Ascent, Fits]:
    """The model that has no classes to find, under the prior that a new class gets."""
    if fits.n_classes == 1:
        return ascent, fits
    prior = ascent.prior
    single = replace(
        ascent,
        prior=replace(prior, **{name: getattr(prior, name)[-1:] for name in ("means", "roots", "shapes", "rates")}),
    )
    return single, single.climb(single.start(prior_start(single)), 50, 100 * FINAL_TOLERANCE)


def _site_shares(ascent: Ascent, model: Expectations, pooled: np.ndarray) -> dict[str, np.ndarray]:
    def measure(now: dict[str, np.ndarray]) -> dict[str, shares.Moments]:
        return ascent.engine.by_site(shares.reweigh_site, ascent.shards, [(ascent.design, model, now)])[0]

    return shares.refit_shares(measure, dict.fromkeys(ascent.engine.cohort.sites, pooled))


def _checks(ascent: Ascent, posterior: Posterior, survey: Survey) -> xr.Dataset:
    """Against time: a date if the formula has one, or else its first numeric predictor, random effects first."""
    extents, recipe = survey.extents(), ascent.design.recipe
    time = next(
        iter([*recipe.dates, *(name for name in extents if f"C({name})" not in recipe.learned), *extents]), None
    )
    extent, every = extents.get(time or ""), max(1, ascent.n_subjects // CHECKED_SUBJECTS)
    checks = ascent.engine.total(
        assessment.check_fit, ascent.shards, ascent.design, posterior.model, time, extent, every
    )
    node = results.checks_node(checks, time, (extent.low, extent.high) if extent else (0, 1))
    ranges = {name: {"mean": e.mean, "low": e.low, "high": e.high} for name, e in extents.items()}
    return node.assign_attrs(predictors=ranges)
