"""One model's part of a night: whether it is due, its fit, its checks, its plans and what changed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

from bnp_dask import api
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.runner import Runner
from bnp_dask.engine.shards import POOLED, Cohort, Site
from bnp_dask.fit import pipeline
from bnp_dask.models import PATTERNS
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.patterns.syllabus import read_syllabus
from bnp_dask.runs import folders
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.run import SUMMARY, Run
from bnp_flows import at_site, gates, store
from bnp_flows.ledger import Entry, Ledger
from bnp_flows.locations import call_at, locations_of, reach, store_of
from bnp_flows.study import Study
from bnp_storage.io import files
from bnp_storage.io.digests import digest_json


class Refit:
    def __init__(self, study: Study, ledger: Ledger, name: str, sites: list[Site]) -> None:
        self.study, self.name, self.model = study, name, study.models[name]
        self.cohort, self.locations = Cohort(sites), locations_of(study, self.model.exports)
        self.sizes = {site.name: (site.n_subjects, site.n_rows) for site in sites}
        self.last = ledger.latest.get(name)
        self.earlier = Run(self.published(POOLED, self.last)) if self.last else None
        self.job = api.job_for(self.model.settings, self.earlier)
        self.job.last_id = max(self.job.last_id, ledger.state.last_ids.get(name, 0))
        self.plan = study.file.plan if name == PATTERNS.name else None
        self.syllabus = None
        if self.plan and self.plan.syllabus:
            self.syllabus = read_syllabus(study.resolve(self.plan.syllabus), self.cohort.levels("task"))
        inputs = (
            self.cohort.fingerprint,
            asdict(self.model.settings) | {"prior": self.job.prior_fingerprint},
            [self.locations, self.plan and [self.plan.limit, repr(self.syllabus)]],
        )
        self.inputs = digest_json(inputs)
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

    def shrinkage(self) -> list[str]:
        before = self.last.sizes if self.last else {}
        return gates.shrinkage(self.name, before, self.sizes, self.study.file.gates.shrink)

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
                api.render_report,
            )

    def worse_fit(self) -> list[str]:
        if self.earlier is None:
            return []
        with self._locations() as locations, Engine(self.cohort, locations) as engine:
            sums = self.job.compare(engine, Run(self.work(POOLED)), self.earlier)
        return gates.worse_fit(self.name, sums, self.study.file.gates.log_density)

    def write_plans(self) -> None:
        from bnp_dask.report.page import rewrite_report

        assert self.plan
        run = Run(self.work(POOLED))
        planner = Planner(run, self.syllabus, self.plan.limit)
        for location in {site.home for site in self.cohort.sites.values()}:
            call_at(self.study, location, at_site.write_plan, planner, self.work(location))
        if self.syllabus:
            rewrite_report(run, self.syllabus)

    def changes(self) -> Changes:
        counts = Counter[str]()
        for location in self.locations:
            earlier = self.last and self.published(location, self.last)
            counts.update(call_at(self.study, location, at_site.count_moves, self.work(location), earlier))
        now = set(Run(self.work(POOLED)).ids.tolist())
        before = set(self.earlier.ids.tolist()) if self.earlier else set()
        if self.earlier:  # A site that has left the study is not asked.
            counts["removed"] = self.earlier.summary["n_subjects"] - counts["compared"]
        born, retired = sorted(now - before), sorted(before - now)
        return Changes(first=self.earlier is None, refitted=True, born=born, retired=retired, **counts)
