"""A night's stages in their order. Each can be repeated, and only `publish` changes the study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from bnp_dask import api
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site
from bnp_dask.engine.summary import add_all
from bnp_dask.models import PATTERNS, TRAJECTORIES
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.relations.correction import Regressions, corrected_means
from bnp_dask.relations.tables import mean_table
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.run import Run
from bnp_flows import at_site, renames, store
from bnp_flows.ledger import Entry, Ledger, Publication, exclusively
from bnp_flows.locations import call_at, location_of, locations_of, reach, settle, store_of
from bnp_flows.refit import Refit
from bnp_flows.study import Study
from bnp_storage.errors import UserError
from bnp_storage.io import files
from bnp_storage.stores.cohort import new_version
from bnp_storage.stores.withdrawn import Lists

Stage = Callable[[str, Callable[[], Any]], Any]
"""Runs a piece of work under a name. The flow makes a Prefect task of it."""


class GateError(UserError):
    """The night's result is suspect, and the user has not accepted it."""


@dataclass(frozen=True)
class Outcome:
    """`publication` is None after a night with no news."""

    publication: Publication | None
    notes: list[str]


def run_night(study: Study, stage: Stage, progress: Progress, accept: bool = False) -> Outcome:
    with exclusively(study.store) as ledger:
        return Night(study, ledger, stage, progress, accept).run()


class Night:
    def __init__(self, study: Study, ledger: Ledger, stage: Stage, progress: Progress, accept: bool) -> None:
        self.study, self.ledger, self.stage = study, ledger, stage
        self.progress, self.accept = progress, accept
        self.accepted: list[str] = []
        self.notes: list[str] = []
        self.syllabus: Syllabus | None = None

    def run(self) -> Outcome:
        found = [self.stage(f"ingest {site}", partial(self.ingest, site)) for site in self.study.sites]
        refits = self.stage("check the data", lambda: self.choose(found))
        publication = None
        if refits:
            for refit in refits:
                self.stage(f"fit the {refit.name}", partial(refit.fit, self.progress))
            self.stage("check the fits", lambda: self.gate([why for r in refits for why in r.worse_fit()]))
            for refit in refits:
                if refit.plan:
                    self.stage("update the plans", refit.write_plans)
            publication = self.stage("report", lambda: self.prepare(refits))
            self.stage("publish", lambda: self.publish(publication, refits))
        self.stage("tidy", self.tidy)
        return Outcome(publication, self.notes)

    def ingest(self, site: str) -> dict[str, Site]:
        location, found = location_of(self.study, site), {}
        address = store_of(self.study, location)
        store.claim(self.study.store, self.study.name, POOLED)
        erased = self.erased_elsewhere(site, location)
        with reach(self.study, location) as runner:
            runner.call(store.claim, address, self.study.name, location)
            runner.call(renames.keep_out, address, site, erased, location != POOLED)
            for name, model in self.study.models.items():
                if export := model.exports.get(site):
                    job, cohort = api.job_for(model.settings), store.cohort_folder(address, site, name)
                    found[name] = runner.call(at_site.ingest_export, job, export, cohort, site, location)
        return found

    def erased_elsewhere(self, site: str, location: str) -> Lists:
        """Who was erased from the coordinator's store while the site had another name, or still pooled its rows."""
        names = renames.Names.of(self.study, self.ledger)
        names.save(self.study.store)
        known = store.sites_in(self.study.store)
        earlier = [name for name in names.aliases(site, known) if name != site or location != POOLED]
        erased = renames.erased_under(self.study.store, earlier)
        if erased and not any(site in entry.sizes for entry in self.ledger.latest.values()):
            self.notes.append(f"{site} may be {' or '.join(earlier)} renamed, so the ids erased there stay out of it.")
        return erased

    def choose(self, found: list[dict[str, Site]]) -> list[Refit]:
        """The models whose data or settings have changed."""
        due = []
        for name in self.study.models:
            refit = Refit(self.study, self.ledger, name, [sites[name] for sites in found if name in sites])
            self.syllabus = self.syllabus or refit.syllabus
            if refit.last and refit.last.inputs == refit.inputs:
                continue
            if refit.last and refit.inputs in self.ledger.state.rejected and not self.accept:
                self.notes.append(f"The {name} of this data were rolled back. --accept fits them again.")
                continue
            due.append(refit)
        self.gate([reason for refit in due for reason in refit.shrinkage()])
        return due

    def gate(self, reasons: list[str]) -> None:
        if reasons and not self.accept:
            raise GateError(" ".join([*reasons, "If that is expected, use `study run --accept`."]))
        self.accepted += reasons

    def prepare(self, refits: list[Refit]) -> Publication:
        """Put the runs and the report in their final places, where nothing names them yet."""
        from bnp_dask.report.study import render_study

        number = self.ledger.number + 1
        name = new_version(number)
        entries = {model: entry for model, entry in self.ledger.latest.items() if model in self.study.models}
        changes = {model: Changes() for model in self.study.models}
        for refit in refits:
            changes[refit.name] = refit.changes()
            entry = entries[refit.name] = Entry(name=name, inputs=refit.inputs, sizes=refit.sizes)
            for location in refit.locations:
                call_at(self.study, location, store.stage_run, refit.work(location), refit.published(location, entry))
        runs = {model: Run(self._folder(POOLED, model, entries)) for model in self.study.models}
        page = render_study(self.study.name, runs, changes, self.relate(runs, entries), self.syllabus)
        files.write_bytes(self.ledger.report(name), page.encode())
        return Publication(
            number=number,
            name=name,
            built_on=self.ledger.state.current,
            runs=entries,
            changes=changes,
            accepted=self.accepted,
        )

    def _folder(self, location: str, model: str, entries: dict[str, Entry]) -> str:
        return store.run_folder(store_of(self.study, location), model, entries[model].name)

    def relate(self, runs: dict[str, Run], entries: dict[str, Entry]) -> pd.DataFrame | None:
        """How common each pattern is in each class of trajectories."""
        if len(runs) < 2 or not len(runs[PATTERNS.name].ids):
            return None

        def total(regressions: Regressions) -> dict:
            sums = []
            for location in locations_of(self.study, self.study.sites):
                folders = [self._folder(location, model, entries) for model in (PATTERNS.name, TRAJECTORIES.name)]
                sums.append(call_at(self.study, location, at_site.relation_sums, *folders, location, regressions))
            return add_all(sums)

        found, classes = corrected_means(total), [{"component": k} for k in runs[TRAJECTORIES.name].ids]
        if not found or any(one.subjects < MIN_SAMPLE_SIZE or len(one.shown) < 2 for one in found.values()):
            return None
        return pd.concat([mean_table(str(k), [""], classes, one) for k, one in found.items()]).dropna(subset="mean")

    def publish(self, publication: Publication, refits: list[Refit]) -> None:
        last_ids = {r.name: Run(r.work(POOLED)).summary["last_component_id"] for r in refits}
        self.ledger.publish(publication, last_ids, self.study.file.keep)

    def tidy(self) -> None:
        self.notes += settle(self.study, self.ledger)
