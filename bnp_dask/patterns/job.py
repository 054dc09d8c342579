"""Fitting the patterns model: from a cohort to what its run stores."""

from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort
from bnp_dask.fit.job import MAX_GROWTH, FitResult, Job, fitted_share
from bnp_dask.fit.matching import name_components
from bnp_dask.patterns.evaluation.alignment import aligned, locate, same_patterns
from bnp_dask.patterns.evaluation.checks import checking_sample, compare_models
from bnp_dask.patterns.intake import take_in
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.model.parameters import Parameters, initial_parameters
from bnp_dask.patterns.model.priors import Priors, default_hyperpriors, read_hyperpriors
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.cohort import store_checks, store_members, store_tasks
from bnp_dask.patterns.results.draws import read_posterior, store_for_arviz, store_posterior, stored_chains
from bnp_dask.patterns.results.reported import (
    ReportedPatterns,
    read_diagnostics,
    reported_patterns,
    store_components,
    store_diagnostics,
)
from bnp_dask.patterns.results.summary import summarise
from bnp_dask.patterns.results.tables import tables_of
from bnp_dask.patterns.schedule import SHARD_SIZES, FitState, Schedule
from bnp_dask.runs.run import Run
from bnp_dask.runs.schema import build_tree
from bnp_dask.settings import PatternSettings
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged


class PatternJob(Job):
    model = "patterns"
    settings: PatternSettings

    def ingest(self, source: Any, cohort: str, layout: Layout, site_name: str | None = None) -> Ragged:
        return ingest(
            "counts", source, cohort, layout, site_name=site_name, replace=True, floor=self.settings.floor or 0
        )

    def memory(self, cohort: Cohort) -> int:
        return 13 * cohort.n_rows + 300 * cohort.n_subjects

    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> FitResult:
        shards, seed = engine.cohort.shards(SHARD_SIZES), self.settings.seed
        intake = take_in(engine, shards, self.settings.floor, seed)
        names, tasks = intake.encoding.tasks, intake.tasks
        priors = self._priors(tasks)
        schedule = Schedule(engine, intake.encoding, tasks, priors, self.settings)
        start, chains_ran_at = self._start(schedule, names, tasks, priors)
        state = engine.run(schedule.advance, lambda: start, identity, checkpoint_seconds)
        assert state.diagnostics is not None

        reported, ids = self._name(reported_patterns(state, tasks), state, names, tasks)
        chains = stored_chains(state, tasks, seed)
        columns = locate(reported.loadings, [draw for chain in chains for draw in chain], tasks)
        posterior = Posterior(intake.encoding, priors.poisson, chains, columns)
        engine.report("assigning children", patterns=len(ids))
        subgroups, members = store_members(engine, shards, posterior, seed)
        tree = build_tree(
            {
                **members,
                **store_checks(engine, posterior),
                **store_for_arviz(posterior, ids),
                **store_posterior(posterior),
                **store_components(state, reported, tasks, names, ids),
                **store_diagnostics(state.diagnostics),
                **store_tasks(intake.by_site),
            }
        )
        summary = summarise(state, tree, priors, intake, chains_ran_at)
        return FitResult(tree, summary, tables_of(tree), ids, shards, subgroups)

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        models = [read_posterior(run.tree) for run in (new, old)]
        return engine.total(compare_models, checking_sample(engine.cohort), *models, fitted_share(new, old))

    def _priors(self, tasks: TaskTotals) -> Priors:
        hyper = default_hyperpriors(float(tasks.typical.mean()))
        if self.prior_run:
            logs = np.log(schema.HYPER.read(self.prior_run.tree))
            learned = zip(np.exp(logs.mean(axis=0)).tolist(), logs.std(axis=0).round(9).tolist(), strict=True)
            hyper |= dict(zip(schema.HYPER_NAMES.read(self.prior_run.tree), learned, strict=True))
        elif self.settings.prior:
            hyper |= read_hyperpriors(self.settings.prior)
        return Priors(hyper, self.settings.likelihood == "poisson", self.settings.background)

    def _start(self, schedule: Schedule, names: list[str], tasks: TaskTotals, priors: Priors) -> tuple[FitState, int]:
        """The first state, and the cohort's size when several chains last ran on it."""
        run = self.earlier or self.prior_run
        same_model = ("floor", "likelihood", "background", "chains")
        if run is None or any(run.summary["settings"][name] != getattr(self.settings, name) for name in same_model):
            return schedule.cold(), tasks.n_subjects
        earlier, ran_at = read_posterior(run.tree), schema.summary_of(run.tree)["chains_ran_at"]
        blank = initial_parameters(priors, tasks.typical)
        starts = [_on_tasks(chain[-1], earlier.encoding.tasks, names, blank, priors) for chain in earlier.chains]
        state = schedule.warm(starts, read_diagnostics(run.tree, _earlier_patterns(run, names)))
        if state.diagnostics is None:
            return state, tasks.n_subjects
        if run is self.prior_run or abs(tasks.n_subjects / ran_at - 1) > MAX_GROWTH:
            return schedule.cold(), tasks.n_subjects
        return state, ran_at

    def _name(
        self, reported: ReportedPatterns, state: FitState, names: list[str], tasks: TaskTotals
    ) -> tuple[ReportedPatterns, np.ndarray]:
        draws = [draw for chain in state.draws for draw in chain]
        columns = locate(reported.loadings, draws, tasks)
        sizes = np.nanmean(aligned([draw.prevalence for draw in draws], columns), axis=0)
        inherited = np.zeros(len(sizes), np.int64)
        if run := self.earlier or self.prior_run:
            shared = np.isin(names, schema.TASKS.read(run.tree))[:, None]
            same = same_patterns(reported.loadings * shared + 1e-12, _earlier_patterns(run, names), tasks)
            inherited = np.append(run.ids, 0)[same]
        ids = name_components(sizes, inherited, self.last_id)
        return reported.select(np.argsort(ids)), np.sort(ids)


def _earlier_patterns(run: Run, names: list[str]) -> np.ndarray:
    means = pd.DataFrame(schema.MEAN.read(run.tree).T, index=schema.TASKS.read(run.tree))
    return means.reindex(names, fill_value=0).to_numpy() + 1e-12


def _on_tasks(draw: Parameters, before: list[str], names: list[str], blank: Parameters, priors: Priors) -> Parameters:
    """An earlier draw for today's tasks and priors. A new task starts in the background."""
    places = pd.Index(before).get_indexer(names)
    new, fresh = places < 0, np.outer(blank.loadings[:, 0], np.append(1, np.full(draw.n_patterns, 0.2)))
    return draw.replace(
        loadings=np.where(new[:, None], fresh, draw.loadings[places]),
        dispersion=np.where(new, draw.hyper["dispersion_median"], draw.dispersion[places]),
        task_rates=np.where(new, blank.task_rates, draw.task_rates[places]),
        hyper={name: draw.hyper[name] if spread else median for name, (median, spread) in priors.hyper.items()},
    )
