"""Fitting the patterns model: from a cohort to an outcome."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.fit.job import MAX_GROWTH, FitResult, Job, fitted_share
from bnp_dask.fit.matching import name_components
from bnp_dask.patterns.evaluation import alignment
from bnp_dask.patterns.evaluation import checks as assessment
from bnp_dask.patterns.mcmc import global_step as centre
from bnp_dask.patterns.mcmc import local_step as local
from bnp_dask.patterns.model.encoding import Coding
from bnp_dask.patterns.model.priors import Priors, default_hyperpriors, read_hyperpriors
from bnp_dask.patterns.model.state import Parameters, Tasks
from bnp_dask.patterns.results import nodes as results
from bnp_dask.patterns.results.assembly import assess, checking_sample, summarise, tasks_node
from bnp_dask.patterns.results.posterior import Posterior
from bnp_dask.patterns.search.schedule import SHARD_SIZES, Course, Schedule
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels
from bnp_dask.runs.run import Run
from bnp_dask.settings import PatternSettings
from bnp_storage.errors import InputError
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
        cohort, settings = engine.cohort, self.settings
        shards = cohort.shards(SHARD_SIZES)
        common, rare = common_labels(engine, shards, local.count_task_holders)
        if not (names := list(common)):
            raise InputError(
                f"No task has counts of {MIN_GROUP_SIZE} or more children, and a fit of fewer would describe them."
            )
        coding, by_site, absurd = self._read(engine, shards, names)
        tasks = add_all(list(by_site.values()))
        priors = self._priors(tasks)
        schedule = Schedule(engine, coding, tasks, priors, settings)
        start, chains_ran_at = self._start(schedule, names, tasks, priors)
        course = engine.run(schedule.advance, lambda: start, identity, checkpoint_seconds)

        findings, ids = self._name(results.findings_of(course, tasks), course, names, tasks)
        chains = results.stored_chains(course, tasks, settings.seed)
        columns = alignment.locate(findings.loadings, [draw for chain in chains for draw in chain], tasks)
        posterior = Posterior(coding, priors.poisson, chains, columns)
        engine.report("assigning children", patterns=len(ids))
        subgroups, nodes = assess(engine, shards, posterior, settings.seed)
        assert course.verdict is not None
        nodes |= {
            "posterior": results.posterior_node(posterior, ids),
            "draws": posterior.to_dataset(),
            "components": results.components_node(course, findings, tasks, names, ids),
            "chains": results.verdict_node(course.verdict),
            "tasks": tasks_node(by_site),
        }
        tree = xr.DataTree.from_dict(nodes)
        summary = summarise(course, tree, priors, tasks, names, absurd, len(rare)) | {
            "n_tasks": len(names),
            "n_observations": int(tasks.observed.sum()),
            "floor": coding.floor,
            "chains_ran_at": chains_ran_at,
        }
        tables = results.tables(tree)
        return FitResult(tree, summary, tables, ids, shards, subgroups)

    def _read(
        self, engine: Engine, shards: list[Shard], names: list[str]
    ) -> tuple[Coding, dict[str, Tasks], np.ndarray]:
        """How counts are coded, what each site holds, and each task's number of absurd counts."""
        floor, seed = self.settings.floor, self.settings.seed
        coding = Coding(names, min(site.floor for site in engine.cohort.sites.values()) if floor is None else floor)
        (by_site,) = engine.by_site(local.load_counts, shards, [(coding, seed)])
        tasks = add_all(list(by_site.values()))
        if tasks.below_floor:
            raise InputError(
                f"{tasks.below_floor:,} finished counts are below the floor of {coding.floor}. "
                "Lower --floor, or mark them as in progress."
            )
        if not tasks.total.any():
            raise InputError(f"Every count is {coding.floor}, so there is nothing to explain. Check the count column.")
        coding = coding.with_tops(tasks.octaves)
        if (absurd := coding.count_absurd(tasks.octaves)).any():
            (by_site,) = engine.by_site(local.load_counts, shards, [(coding, seed)])
        return coding, by_site, absurd

    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        models = [Posterior.from_tree(run.tree) for run in (new, old)]
        return engine.total(assessment.compare_models, checking_sample(engine.cohort), *models, fitted_share(new, old))

    def _priors(self, tasks: Tasks) -> Priors:
        hyper = default_hyperpriors(float(tasks.typical.mean()))
        if self.prior_run:
            draws = self.prior_run.tree["draws"]
            logs = np.log(draws["hyper"].to_numpy())
            learned = zip(np.exp(logs.mean(axis=0)).tolist(), logs.std(axis=0).round(9).tolist(), strict=True)
            hyper |= dict(zip(draws.attrs["names"], learned, strict=True))
        elif self.settings.prior:
            hyper |= read_hyperpriors(self.settings.prior)
        return Priors(hyper, self.settings.likelihood == "poisson", self.settings.background)

    def _start(self, schedule: Schedule, names: list[str], tasks: Tasks, priors: Priors) -> tuple[Course, int]:
        """The first state, and the cohort's size when several chains last ran on it."""
        run = self.earlier or self.prior_run
        same_model = ("floor", "likelihood", "background", "chains")
        if run is None or any(run.summary["settings"][name] != getattr(self.settings, name) for name in same_model):
            return schedule.cold(), tasks.n_subjects
        earlier, ran_at = Posterior.from_tree(run.tree), run.summary["chains_ran_at"]
        blank = centre.initial_parameters(priors, tasks.typical)
        starts = [_on_tasks(chain[-1], earlier.coding.tasks, names, blank, priors) for chain in earlier.chains]
        course = schedule.warm(starts, results.read_verdict(run.tree, _earlier_patterns(run, names)))
        if course.verdict is None:
            return course, tasks.n_subjects
        if run is self.prior_run or abs(tasks.n_subjects / ran_at - 1) > MAX_GROWTH:
            return schedule.cold(), tasks.n_subjects
        return course, ran_at

    def _name(
        self, findings: results.Findings, course: Course, names: list[str], tasks: Tasks
    ) -> tuple[results.Findings, np.ndarray]:
        draws = [draw for chain in course.draws for draw in chain]
        columns = alignment.locate(findings.loadings, draws, tasks)
        sizes = np.nanmean(alignment.aligned([draw.prevalence for draw in draws], columns), axis=0)
        inherited = np.zeros(len(sizes), np.int64)
        if run := self.earlier or self.prior_run:
            shared = np.isin(names, run.tree["draws"].attrs["tasks"])[:, None]
            same = alignment.same_patterns(findings.loadings * shared + 1e-12, _earlier_patterns(run, names), tasks)
            inherited = np.append(run.ids, 0)[same]
        ids = name_components(sizes, inherited, self.last_id)
        return findings.select(np.argsort(ids)), np.sort(ids)


def _earlier_patterns(run: Run, names: list[str]) -> np.ndarray:
    means = pd.DataFrame(run.tree["components"]["mean"].to_numpy().T, index=run.tree["draws"].attrs["tasks"])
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
