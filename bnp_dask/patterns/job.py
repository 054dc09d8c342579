"""Fitting the patterns model: from a cohort to what its run stores."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort
from bnp_dask.fit.job import MAX_GROWTH, FitResult, Job, fitted_share
from bnp_dask.fit.matching import name_components
from bnp_dask.formula.covariates import Covariates, traits_in
from bnp_dask.patterns.evaluation.alignment import locate, same_patterns
from bnp_dask.patterns.evaluation.checks import checking_sample, compare_models
from bnp_dask.patterns.evaluation.recurrence import Consensus
from bnp_dask.patterns.evaluation.subgroups import ByPattern
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.intake import Intake, take_in
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.priors import Priors, default_hyperpriors, read_hyperpriors
from bnp_dask.patterns.predictive.factors import fit_factors
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.cohort import store_checks, store_members, store_tasks
from bnp_dask.patterns.results.draws import read_posterior, store_for_arviz, store_posterior, stored_chains
from bnp_dask.patterns.results.pace import pace_table
from bnp_dask.patterns.results.reported import (
    ReportedPatterns,
    read_consensus,
    read_diagnostics,
    reported_patterns,
    store_components,
    store_diagnostics,
)
from bnp_dask.patterns.results.summary import summarise
from bnp_dask.patterns.results.tables import tables_of
from bnp_dask.patterns.schedule import SHARD_SIZES, Schedule
from bnp_dask.relations.relating import Comparison, related_traits
from bnp_dask.runs.run import Run
from bnp_dask.runs.schema import build_tree
from bnp_dask.settings import PatternSettings
from bnp_storage.layout import Layout

FACTOR_SUBJECTS = 5000


class PatternJob(Job):
    model = "patterns"
    stages = ("searching for patterns", "sampling", "assigning children")
    settings: PatternSettings

    def __init__(self, settings: PatternSettings, earlier: Run | None = None) -> None:
        super().__init__(settings, earlier)
        self.traits = [
            *traits_in(settings.covariates, "--covariates"),
            *related_traits(settings.compare, settings.adjust),
        ]

    @property
    def reading(self) -> dict[str, Any]:
        return {"floor": self.settings.floor or 0}

    def memory(self, cohort: Cohort) -> int:
        return 14 * cohort.n_rows + 300 * cohort.n_subjects

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> FitResult:
        shards, run = engine.cohort.shards(SHARD_SIZES), self.earlier or self.prior_run
        settings, distinct = self.settings, layout.distinct_labels
        covariates = Covariates.learn(engine, shards, settings.covariates, "--covariates", distinct)
        comparison = Comparison.learn(engine, shards, settings.compare, settings.adjust, distinct)
        intake = take_in(engine, shards, settings, schema.FLOOR.read(run.tree) if run else 0, covariates)
        names, tasks = intake.encoding.tasks, intake.tasks
        priors, earlier = self._priors(tasks), read_consensus(run.tree, names) if run else Consensus.empty(len(names))
        schedule = Schedule(engine, intake, priors, self.settings, earlier.loadings)
        start, chains_ran_at = self._start(schedule, intake, priors, earlier)
        state = engine.run(schedule.advance, lambda: start, identity, checkpoint_seconds)
        assert state.diagnostics is not None

        reported, ids = self._name(reported_patterns(state, tasks), earlier, names, tasks)
        chains = stored_chains(state, intake, self.settings.seed)
        columns = locate(reported.references, [draw for chain in chains for draw in chain], tasks)
        posterior = Posterior(intake.encoding, priors.poisson, priors.background, intake.site_sizes, chains, columns)
        if state.surplus and priors.background:
            sample, encoding = engine.cohort.shards(SHARD_SIZES, FACTOR_SUBJECTS, pack=True), intake.encoding
            typical, slopes = posterior.typical_counts - encoding.floor, posterior.pace_slopes.mean(axis=0)
            posterior = replace(posterior, factors=fit_factors(engine, sample, encoding, typical, slopes))
        engine.report("assigning children", patterns=len(ids))
        subgroups, members = store_members(engine, shards, posterior, ids, run)
        tree = build_tree(
            {
                **members,
                **store_checks(engine, posterior),
                **store_for_arviz(posterior, ids),
                **store_posterior(posterior),
                **store_components(state, reported, names, ids),
                **store_diagnostics(state.diagnostics),
                **store_tasks(intake.by_site),
                schema.STATED_FLOOR: intake.stated_floor,
            }
        )
        summary = summarise(state, tree, priors, intake, chains_ran_at)
        tables = (
            tables_of(tree) | pace_table(state, intake) | comparison.tables(engine, shards, ByPattern(ids, subgroups))
        )
        return FitResult(tree, summary, tables, ids, shards, subgroups)

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        models = [read_posterior(run.tree) for run in (new, old)]
        if not models[1].encoding.covariates.kinds.items() <= models[0].encoding.covariates.kinds.items():
            return None
        return engine.total(compare_models, checking_sample(engine.cohort), *models, fitted_share(new, old))

    def _priors(self, tasks: TaskTotals) -> Priors:
        hyper = default_hyperpriors(float(tasks.typical.mean()))
        if self.prior_run:
            logs = np.log(schema.HYPER.read(self.prior_run.tree))
            learned = zip(np.exp(logs.mean(axis=0)).tolist(), logs.std(axis=0).round(9).tolist(), strict=True)
            given = dict(zip(schema.HYPER_NAMES.read(self.prior_run.tree), learned, strict=True))
            if not schema.PACED.read(self.prior_run.tree):
                del given["level_shape"]  # A level that scaled the background alone says nothing about a pace.
            hyper |= given
        elif self.settings.prior:
            hyper |= read_hyperpriors(self.settings.prior)
        return Priors(hyper, self.settings.likelihood == "poisson", self.settings.background)

    def _start(self, schedule: Schedule, intake: Intake, priors: Priors, consensus: Consensus) -> tuple[FitState, int]:
        """The first state, and the cohort's size when several chains last ran on it."""
        run, size = self.earlier or self.prior_run, intake.tasks.n_subjects
        if run is None:
            return schedule.start([]), size
        earlier, summary, blank = read_posterior(run.tree), schema.summary_of(run.tree), intake.start(priors)
        then = (earlier.poisson, earlier.paced, summary["settings"]["background"], earlier.encoding.floor)
        if then != (priors.poisson, priors.background, priors.background, intake.encoding.floor):
            return schedule.start([]), size
        starts = [_carried(chain[-1], earlier.encoding, intake.encoding, blank, priors) for chain in earlier.chains]
        judged, ran_at = summary["diagnostics"]["halves"], summary["chains_ran_at"]
        same = run is self.earlier and summary["settings"]["chains"] == self.settings.chains
        if not (schedule.is_large and same and judged and abs(size / ran_at - 1) <= MAX_GROWTH):
            return schedule.start(starts), size
        # In a large cohort, the earlier run's verdicts stand in for halves and chains on a sample.
        diagnostics, surplus = read_diagnostics(run.tree, intake.encoding.tasks), earlier.factors is not None
        verdicts = FitState(size, "sample", consensus, [], n_halves=judged, surplus=surplus, diagnostics=diagnostics)
        return schedule.take_whole(starts, verdicts), ran_at

    def _name(
        self, reported: ReportedPatterns, earlier: Consensus, names: list[str], tasks: TaskTotals
    ) -> tuple[ReportedPatterns, np.ndarray]:
        inherited = np.zeros(len(reported.stability), np.int64)
        if run := self.earlier or self.prior_run:
            shared = np.isin(names, schema.TASKS.read(run.tree))[:, None]
            inherited = np.append(run.ids, 0)[
                same_patterns(reported.mean[:-1] * shared + 1e-12, earlier.loadings, tasks)
            ]
        ids = name_components(reported.mean[-1], inherited, self.last_id)
        return reported.select(np.argsort(ids)), np.sort(ids)


def _carried(
    draw: Parameters, then: CountEncoding, now: CountEncoding, blank: Parameters, priors: Priors
) -> Parameters:
    """An earlier draw for today's tasks, sites and priors. A new task starts in the background."""
    tasks, sites = pd.Index(then.tasks).get_indexer(now.tasks), pd.Index(then.sites).get_indexer(now.sites)
    new, fresh = tasks < 0, np.outer(blank.loadings[:, 0], np.append(1, np.full(draw.n_patterns, 0.2)))
    by_task = ("dispersion", "struggle", "task_rates")
    hyper = blank.hyper | {name: value for name, value in draw.hyper.items() if priors.hyper[name][1]}
    same_terms = (then.covariates.names, then.covariates.width) == (now.covariates.names, now.covariates.width)
    carried = draw.replace(
        **{name: np.where(new, getattr(blank, name), getattr(draw, name)[tasks]) for name in by_task},
        loadings=np.where(new[:, None], fresh, draw.loadings[tasks]),
        site_paces=np.where(sites < 0, blank.site_paces, draw.site_paces[sites]),
        site_scales=np.where((sites < 0)[:, None] | new, blank.site_scales, draw.site_scales[np.ix_(sites, tasks)]),
        pace_slopes=draw.pace_slopes if same_terms else blank.pace_slopes,
        hyper=hyper,
    )
    # A lone site has no scales of its own.
    return carried if len(sites) > 1 else carried.replace(site_paces=blank.site_paces, site_scales=blank.site_scales)
