"""One model's part of a night: whether it is due, its fit, its checks, its plans and what changed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import datetime
from functools import partial

import numpy as np

from bnp_dask import api
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.runner import Runner
from bnp_dask.engine.shards import POOLED, Cohort, Site
from bnp_dask.fit import pipeline
from bnp_dask.models import PATTERNS
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.patterns.results.schema import TASKS
from bnp_dask.patterns.syllabus import read_syllabus
from bnp_dask.runs import folders
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.run import SUMMARY, Run
from bnp_dask.settings import Compute
from bnp_flows import at_site, gates, record, store
from bnp_flows.ledger import Entry, Ledger
from bnp_flows.locations import call_at, location_of, locations_of, reach, store_of
from bnp_flows.study import Study, naming_keys
from bnp_storage.io import files
from bnp_storage.io.digests import digest_json
from bnp_storage.layout import Layout
from bnp_storage.tables.csv_out import write_csv


class Refit:
    def __init__(self, study: Study, ledger: Ledger, name: str, sites: list[Site], saved: datetime | None) -> None:
        self.study, self.name, self.model = study, name, study.models[name]
        self.cohort, self.locations = Cohort(sites), locations_of(study, self.model.exports)
        self.sizes = {site.name: (site.n_subjects, site.n_rows) for site in sites}
        self.saved = saved
        self.last = ledger.latest.get(name)
        self.earlier = Run(self.published(POOLED, self.last)) if self.last else None
        self.job = api.job_for(self.model.settings, self.earlier)
        self.job.last_id = max(self.job.last_id, ledger.state.last_ids.get(name, 0))
        self.plan = study.file.plan if name == PATTERNS.name else None
        self.syllabus = None
        if self.plan and study.syllabus:
            self.syllabus = read_syllabus(study.syllabus, self.cohort.levels("task"))
        inputs = (
            self.cohort.fingerprint,
            asdict(self.model.settings) | {"prior": self.job.prior_fingerprint},
            [self.locations, self.plan and [self.plan.limit, repr(self.syllabus)]],
        )
        names = getattr(study.file, name).names
        self.inputs = digest_json([*inputs, *filter(None, [names])])
        # The same night always works in the same folder, and so finds its checkpoint.
        self._key = digest_json([self.inputs, self.job.earlier_identity, self.job.last_id])

    def work(self, location: str) -> str:
        return store.work_folder(store_of(self.study, location), self.name, self._key)

    def published(self, location: str, entry: Entry) -> str:
        return store.run_folder(store_of(self.study, location), self.name, entry.name)

    @contextmanager
    def _locations(self, pooled: Runner | None = None, performance: bool = False) -> Iterator[dict[str, Home]]:
        with ExitStack() as stack:
            locations = {}
            for location in self.locations:
                report = files.join(self.work(POOLED), f"performance-{location}.html") if performance else None
                given = pooled if location == POOLED else None
                locations[location] = Home(
                    given or stack.enter_context(reach(self.study, location, report)), self.work(location)
                )
            yield locations

    def _earlier_at(self, location: str) -> str | None:
        return self.published(location, self.last) if self.last else None

    def doubts(self, ingested: dict[str, Site]) -> list[str]:
        """About the data. `ingested` has each site before its children's moves."""
        before, limits = self.last.sizes if self.last else {}, self.study.file.gates
        reasons = []
        for name in sorted({*before, *self.cohort.sites}):
            size = {name: before[name]} if name in before else {}
            if shrunk := gates.shrinkage(self.name, size, self.sizes, limits.shrink):
                reasons += shrunk
            elif site := self.cohort.sites.get(name):
                earlier, ask = self._earlier_at(site.home), partial(call_at, self.study, site.home)
                lost = ask(at_site.lost, earlier, name, [site.store, ingested[name].store]) if size else 0
                reasons += gates.disappearance(self.name, name, lost, before.get(name, (0,))[0], limits.gone)
                if self.name == PATTERNS.name and limits.tasks:
                    reasons += gates.task_changes(name, *ask(at_site.task_changes, earlier, site, self.syllabus))
        return reasons

    def fit(self, progress: Progress) -> None:
        out, compute = self.work(POOLED), self.model.compute
        for location in self.locations:
            call_at(self.study, location, store.drop_work, store_of(self.study, location), [self.name], self._key)
        if files.exists(files.join(out, SUMMARY)):
            progress.say(f"The {self.name} were already fitted to this data.")
            for location in self.locations:
                call_at(self.study, location, folders.tidy, self.work(location))
            return
        folders.claim(out)
        pooled_rows = sum(site.n_rows for site in self.cohort.sites.values() if site.home == POOLED)
        memory = self.job.memory(self.cohort) * pooled_rows // self.cohort.n_rows
        with (
            naming_keys(self.name, type(self.model.settings), Layout, Compute),
            pooled_runner(compute, memory, out, progress) as pooled,
            self._locations(pooled, compute.performance_report) as locations,
        ):
            pipeline.fit_cohort(
                self.job,
                self.cohort,
                locations,
                self.model.layout,
                compute.checkpoint_seconds,
                progress,
                lambda _: "",  # The night writes the report, once it has its number.
                self.saved,
                f"{files.join(self.study.store, store.REPORT)}, once the study has published",
            )

    def worse_fit(self) -> list[str]:
        if self.earlier is None:
            return []
        with self._locations() as locations, Engine(self.cohort, locations) as engine:
            sums = self.job.compare(engine, Run(self.work(POOLED)), self.earlier)
        return gates.worse_fit(self.name, sums, self.study.file.gates.log_density)

    def write_plans(self) -> None:
        """And score the earlier ones. The record is carried on even while the study makes no plans."""
        run, scores = Run(self.work(POOLED)), []
        if self.plan:
            planner, tasks = Planner(run, self.syllabus, self.plan.limit), TASKS.read(run.tree)
            homes = {site.home: partial(call_at, self.study, site.home) for site in self.cohort.sites.values()}
            finished, units = np.sum([ask(record.task_sums, self.work(at), tasks) for at, ask in homes.items()], 0).T
            means = {task: total / n for task, total, n in zip(tasks, units, finished, strict=True) if n}
            for home, ask in homes.items():
                sites = [site for site in self.study.sites if location_of(self.study, site) == home]
                ask(at_site.write_plan, planner, self.work(home), store_of(self.study, home), sites)
                aliases = self.syllabus.aliases if self.syllabus else {}
                scores.append(ask(record.score, self.work(home), self._earlier_at(home), means, aliases))
        if self.syllabus:
            write_csv(run.path(store.SYLLABUS), self.syllabus.table())
        record.extend(run.address, self._earlier_at(POOLED), scores)

    def changes(self) -> Changes:
        counts = Counter[str]()
        for location in self.locations:
            earlier = self._earlier_at(location)
            counts.update(call_at(self.study, location, at_site.count_moves, self.work(location), earlier))
        now = set(Run(self.work(POOLED)).ids.tolist())
        before = set(self.earlier.ids.tolist()) if self.earlier else set()
        if self.earlier:  # A site that has left the study is not asked.
            counts["removed"] = self.earlier.summary["n_subjects"] - counts["compared"]
        born, retired = sorted(now - before), sorted(before - now)
        return Changes(first=self.earlier is None, refitted=True, born=born, retired=retired, **counts)
