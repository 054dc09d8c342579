"""A night's stages in their order. Each can be repeated, and only `publish` changes the study."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import pandas as pd

from bnp_dask import api
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site, sites_of
from bnp_dask.engine.summary import add_all
from bnp_dask.models import PATTERNS, TRAJECTORIES
from bnp_dask.patterns.syllabus import Syllabus, read_aliases
from bnp_dask.relations.correction import Regressions, corrected_means
from bnp_dask.relations.tables import mean_table
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.run import REPORT, Run
from bnp_flows import at_site, gates, renames, store, transfers
from bnp_flows.attempts import conclude, told_if_failing
from bnp_flows.caseloads import write_caseloads
from bnp_flows.faults import public_words
from bnp_flows.ledger import Entry, Ledger, Publication, Result, exclusively
from bnp_flows.locations import call_at, location_of, locations_of, reach, settle, store_of
from bnp_flows.notify import check_addresses
from bnp_flows.published import stamp
from bnp_flows.record import read_record
from bnp_flows.refit import Refit
from bnp_flows.study import Study, naming_keys
from bnp_flows.wording import describe
from bnp_storage.errors import UserError
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores.cohort import new_version
from bnp_storage.stores.ragged import Ragged
from bnp_storage.stores.withdrawn import Lists
from bnp_storage.tables.sources import last_saved

NIGHTLY_MAX_AGE = 7

Stage = Callable[[str, Callable[[], Any]], Any]
"""Runs a piece of work under a name. The flow makes a Prefect task of it."""


class GateError(UserError):
    """The night's result is suspect, and the user has not accepted it."""


@dataclass(frozen=True)
class Outcome:
    """`publication` is None after a night with no news."""

    publication: Publication | None
    notes: list[str]

    @property
    def lines(self) -> list[str]:
        if self.publication is None:
            return ["Nothing has changed, so nothing was published.", *self.notes]
        return [f"Published number {self.publication.number}.", *describe(self.publication), *self.notes]


def run_night(study: Study, stage: Stage, progress: Progress, accept: bool = False) -> Outcome:
    with told_if_failing(study.path), exclusively(study.store) as ledger:
        night = Night(study, ledger, stage, progress, accept)
        outcome = night.run()
    result: Result = "failed" if night.lacks_pages else "published" if outcome.publication else "unchanged"
    return replace(outcome, notes=[*outcome.notes, *conclude(study.path, result, " ".join(outcome.lines))])


class Night:
    def __init__(self, study: Study, ledger: Ledger, stage: Stage, progress: Progress, accept: bool) -> None:
        self.study, self.ledger, self.stage = study, ledger, stage
        self.progress, self.accept = progress, accept
        self.accepted: list[str] = []
        self.notes: list[str] = []
        self.syllabus: Syllabus | None = None
        self.saved: dict[tuple[str, str], datetime | None] = {}
        self.lacks_pages = False

    def run(self) -> Outcome:
        found = [self.stage(f"ingest {site}", partial(self.ingest, site)) for site in self.study.sites]
        refits = self.stage("check the data", lambda: self.choose(found))
        publication = None
        if refits:
            for refit in refits:
                self.stage(f"fit the {refit.name}", partial(refit.fit, self.progress))
            self.stage("check the fits", lambda: self.gate([why for r in refits for why in r.worse_fit()]))
            for refit in refits:
                if refit.name == PATTERNS.name:
                    self.stage("update the plans", refit.write_plans)
            publication = self.stage("report", lambda: self.prepare(refits))
            self.stage("publish", lambda: self.publish(publication, refits))
        self.stage("tidy", self.tidy)
        if self.study.file.caseloads and self.ledger.current:
            try:
                self.notes += self.stage("write the caseloads", partial(write_caseloads, self.study))
            except Exception as error:  # What was published stands, but someone must be told.
                self.notes.append(public_words(error))
                self.lacks_pages = True
        return Outcome(publication, self.notes)

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        return tuple(f"{old}={new}" for old, new in read_aliases(self.study.syllabus).items())

    def ingest(self, site: str) -> dict[str, Site]:
        location, found = location_of(self.study, site), {}
        address = store_of(self.study, location)
        store.claim(self.study.store, self.study.name, POOLED)
        check_addresses(self.study.file.notify)
        erased, models = self.erased_elsewhere(site, location), self.study.models
        with reach(self.study, location) as runner, naming_keys(f"sites.{site}", Layout):
            runner.call(store.claim, address, self.study.name, location)
            runner.call(renames.keep_out, address, site, erased, location != POOLED)
            exports = runner.call(at_site.where_it_applies, self.study.exports_of(site), self.study.sites[site].where)
            for name, export in zip([m for m in models if site in models[m].exports], exports, strict=True):
                if name == PATTERNS.name:
                    export = replace(export, layout=replace(export.layout, alias=self.aliases + export.layout.alias))
                job, cohort = api.job_for(models[name].settings), store.cohort_folder(address, site, name)
                with naming_keys(name, type(models[name].settings)):
                    found[name] = runner.call(at_site.ingest_export, job, export, cohort, site, location)
                self.saved[site, name] = runner.call(last_saved, export.paths)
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
        due, reasons, children = [], self.staleness(), self.transfers()
        for name in self.study.models:
            ingested = {sites[name].name: sites[name] for sites in found if name in sites}
            pooled = {site: Ragged(one.store) for site, one in ingested.items() if one.home == POOLED}
            linked = transfers.link(self.study.store, name, pooled, children)
            sites = [one for site, one in ingested.items() if site not in linked]
            sites += [one for rows in linked.values() for one in sites_of(rows)]
            saved = max(filter(None, (self.saved[site, name] for site in ingested)), default=None)
            refit = Refit(self.study, self.ledger, name, sites, saved)
            self.syllabus = self.syllabus or refit.syllabus
            if refit.last and refit.last.inputs == refit.inputs:
                continue
            if refit.last and refit.inputs in self.ledger.state.rejected and not self.accept:
                self.notes.append(f"The {name} of this data were rolled back. --accept fits them again.")
                continue
            due.append(refit)
            reasons += refit.doubts(ingested)
        self.gate(reasons)
        return due

    def staleness(self) -> list[str]:
        """By default only a study that is in nightly use must have fresh exports."""
        is_nightly, models = self.study.file.schedule and self.ledger.current, self.study.models
        most = self.study.file.gates.max_age_days or (NIGHTLY_MAX_AGE if is_nightly else math.inf)
        ages = [(site, models[name].exports[site].kind, saved) for (site, name), saved in self.saved.items()]
        return [reason for age in ages for reason in gates.staleness(*age, most)]

    def transfers(self) -> list[list[transfers.Who]]:
        pooled = [site for site in self.study.sites if location_of(self.study, site) == POOLED]
        links = transfers.stated_links(self.study.store, pooled)
        if elsewhere := sum(site not in pooled for site, _ in links.values()):
            self.notes.append(
                f"Children whose `previous_site` is no pooled site of the study start afresh: {elsewhere}."
            )
        return transfers.histories({now: before for now, before in links.items() if before[0] in pooled})

    def gate(self, reasons: list[str]) -> None:
        if reasons and not self.accept:
            raise GateError(" ".join([*reasons, "If that is expected, use `study run --accept`."]))
        self.accepted += reasons

    def prepare(self, refits: list[Refit]) -> Publication:
        """Put the runs and the report in their final places, where nothing names them yet."""
        from bnp_dask.report.common.names import presented
        from bnp_dask.report.page import run_page
        from bnp_dask.report.study import render_study

        number = self.ledger.number + 1
        name = new_version(number)
        entries = {model: entry for model, entry in self.ledger.latest.items() if model in self.study.models}
        changes = {model: Changes() for model in self.study.models}
        folders = {m: self._folder(POOLED, m, entries) for m in entries} | {r.name: r.work(POOLED) for r in refits}
        runs, trees = {model: Run(folders[model]) for model in self.study.models}, {}
        for model, run in runs.items():
            trees[model] = presented(
                run.tree, self.syllabus, self.study.names(model, run.ids), stamp(self.study, number)
            )
        pages = {model: run_page(tree, self.syllabus) for model, tree in trees.items()}
        for refit in refits:
            files.write_bytes(runs[refit.name].path(REPORT), pages[refit.name].html().encode())
            changes[refit.name] = refit.changes()
            entry = entries[refit.name] = Entry(name=name, inputs=refit.inputs, sizes=refit.sizes)
            for location in refit.locations:
                call_at(self.study, location, store.stage_run, refit.work(location), refit.published(location, entry))
        relation, record = self.relate(runs, entries), read_record(folders.get(PATTERNS.name))
        page = render_study(self.study.name, trees, pages, changes, relation, record)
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
