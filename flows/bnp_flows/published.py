"""The publication in force, for the commands that read runs. At a site that keeps its rows, they run there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pandas as pd

from bnp_dask import api
from bnp_dask.engine.shards import POOLED
from bnp_dask.models import PATTERNS
from bnp_dask.patterns.results.schema import TASKS
from bnp_dask.patterns.syllabus import Syllabus, read_syllabus
from bnp_dask.runs.run import MODEL, SUMMARY, Run
from bnp_flows import at_site, store
from bnp_flows.ledger import Ledger, Publication
from bnp_flows.locations import call_at, location_of, store_of
from bnp_flows.study import Study
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.labels import listed


@dataclass(frozen=True)
class Shelf:
    """One location's part of a publication. It is sent there, and opened there."""

    store: str
    sites: list[str]
    runs: dict[str, str]
    syllabus: Syllabus | None
    limit: int | None
    names: dict[str, dict[str, str]]
    publication: str
    is_pooled: bool

    def open(self) -> api.Source:
        runs = [Run(folder) for folder in self.runs.values()]
        say = api.to_terminal if self.is_pooled else lambda _: None  # A worker's output is a log.
        return api.Source(runs, self.syllabus, self.limit, self.names, self.publication, self._listed, say)

    def _listed(self, run: Run) -> pd.DataFrame | None:
        if (table := at_site.listed(self.store, self.sites, run.model, api.traits_of(run))) is None:
            return None
        keys = {run.layout.subject: table.everyone.subjects, run.layout.site or "site": table.everyone.sites}
        return pd.DataFrame(table.everyone.traits | keys)


def stamp(study: Study, number: int) -> str:
    return f"Publication {number} of {study.name}"


def _work_on(shelf: Shelf, work: bytes) -> Any:
    """A command's work is a closure, which the engine's plain pickle cannot send."""
    return cloudpickle.loads(work)(shelf.open())


def _receive(run: str, contents: dict[str, bytes]) -> None:
    for name, content in contents.items():
        files.write_bytes(files.join(run, name), content)


class Published:
    def __init__(self, study: Study | str) -> None:
        self.study = Study(study) if isinstance(study, str) else study
        if (current := Ledger(self.study.store).current) is None:
            raise InputError(f"{self.study.name} has published nothing yet. Use: bnp-dask study run {self.study.path}")
        self.current: Publication = current
        self.report = files.join(self.study.store, store.REPORT)

    def _folder(self, location: str, model: str) -> str:
        return store.run_folder(store_of(self.study, location), model, self.current.runs[model].name)

    def _syllabus(self) -> Syllabus | None:
        """As it was published. A run from before runs kept theirs has the study file's."""
        if PATTERNS.name not in self.current.runs:
            return None
        run = Run(self._folder(POOLED, PATTERNS.name))
        source = kept if files.exists(kept := run.path(store.SYLLABUS)) else self.study.syllabus
        return read_syllabus(source, TASKS.read(run.tree)) if source else None

    def _share_model(self, location: str, model: str) -> None:
        """With the model beside its subjects, a site's folder is a run like any other."""
        source, target = self._folder(POOLED, model), self._folder(location, model)
        if not call_at(self.study, location, files.exists, files.join(target, SUMMARY)):
            system, path = files.locate(files.join(source, MODEL))
            names = [*(MODEL + name.removeprefix(path) for name in system.find(path)), SUMMARY]
            call_at(self.study, location, _receive, target, {n: files.read_bytes(f"{source}/{n}") for n in names})

    def shelf(self, location: str) -> Shelf:
        study = self.study
        sites = [site for site in study.sites if location_of(study, site) == location]
        models = [m for m, entry in self.current.runs.items() if location == POOLED or location in entry.sizes]
        for model in models if location != POOLED else ():
            self._share_model(location, model)
        runs, syllabus = {model: self._folder(location, model) for model in models}, self._syllabus()
        names = {m: study.names(m, Run(self._folder(POOLED, m)).ids) for m in models}
        limit, number = study.file.plan.limit if study.file.plan else None, stamp(study, self.current.number)
        return Shelf(store_of(study, location), sites, runs, syllabus, limit, names, number, location == POOLED)

    def call[T](self, site: str | None, work: Callable[[api.Source], T]) -> T:
        if site and site not in self.study.sites:
            raise InputError(f"The study has no site '{site}'. Its sites are {listed(list(self.study.sites))}.")
        location = location_of(self.study, site) if site else POOLED
        return call_at(self.study, location, _work_on, self.shelf(location), cloudpickle.dumps(work))

    def kept_apart(self) -> list[str]:
        return [site for site in self.study.sites if location_of(self.study, site) != POOLED]
