"""The study file: its keys, their checks, and paths made relative to it."""

import os
import re
from dataclasses import MISSING, dataclass, fields, replace
from datetime import datetime
from typing import Annotated, Any, Self, get_type_hints
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator, model_validator

from bnp_dask.models import MODELS, PATTERNS, TRAJECTORIES, Settings
from bnp_dask.settings import BY_TARGET, Compute, as_texts
from bnp_dask.toml import Table, read_toml
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.layout import Layout


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w+([ .-]\w+)*", name):
        raise ValueError("A name holds letters and digits, with single spaces, dots or hyphens between them.")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Paths = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Schedule(Table):
    cron: str
    timezone: str = "UTC"

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str) -> str:
        try:
            CronSim(" ".join(cron.split()[:5]), datetime.now())  # Prefect reads a sixth field as seconds.
        except CronSimError as error:
            raise ValueError(f'{error}. Give minute, hour, day, month and weekday: "0 2 * * *".') from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        if timezone not in available_timezones():
            raise ValueError(f'"{timezone}" is not a time zone. Use a name such as "Australia/Melbourne".')
        return timezone


class Certificates(Table):
    ca: str
    cert: str
    key: str


class SiteTable(Table):
    counts: Paths = Field([])
    events: Paths = Field([])
    visits: Paths = Field([])
    subjects: str | None = None
    scheduler: str | None = None
    tls: Certificates | None = None
    store: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        exports = [*self.counts, *self.events, *self.visits]
        if not exports:
            raise ValueError("Give the site's `counts`, `events` or `visits`.")
        if self.counts and self.events:
            raise ValueError("Give either `counts` or `events`, not both.")
        if bool(self.scheduler) != bool(self.store):
            raise ValueError("A site that keeps its rows needs both `scheduler` and `store`.")
        if bool(self.tls) != (self.scheduler or "").startswith("tls://"):
            raise ValueError("`tls` and a `scheduler` that starts with tls:// go together.")
        if self.store and any(
            files.is_local(p) and not files.is_full(p) for p in filter(None, (self.store, self.subjects, *exports))
        ):
            raise ValueError("The site's own workers read its `store` and exports, so give their full paths.")
        return self


class Plan(Table):
    syllabus: str | None = None
    limit: int | None = Field(None, ge=1)


class Gates(Table):
    shrink: float = Field(default=0.2, ge=0, le=1)
    log_density: float = Field(default=0.01, ge=0)


def _flags_of(model: str) -> Any:
    """A model's table has the keys of the fit's flags, with hyphens or underscores."""
    keys: dict[str, Any] = {
        key.name: (get_type_hints(group)[key.name], ... if key.default is MISSING else key.default)
        for group in (MODELS[model].settings, Layout, Compute)
        for key in fields(group)
    }
    keys |= {
        name: (Annotated[tuple[str, ...], BeforeValidator(as_texts)], ())
        for name in (*BY_TARGET, "compare", "censored")
        if name in keys
    }
    return Annotated[create_model(model, __base__=Table, **keys) | None, BeforeValidator(_underscored)]


def _pick(group: Any, flags: dict[str, Any]) -> Any:
    return group(**{key.name: flags[key.name] for key in fields(group)})


def _underscored(table: Any) -> Any:
    return {key.replace("-", "_"): v for key, v in table.items()} if isinstance(table, dict) else table


PatternFlags: Any = _flags_of(PATTERNS.name)
TrajectoryFlags: Any = _flags_of(TRAJECTORIES.name)


class StudyFile(Table):
    name: Name
    store: str
    keep: int = Field(30, ge=1)
    retries: int = Field(2, ge=0)
    retry_seconds: float = Field(30, ge=0)
    schedule: Schedule | None = None
    gates: Gates = Gates()
    sites: dict[Name, SiteTable] = Field(min_length=1)
    patterns: PatternFlags = None
    trajectories: TrajectoryFlags = None
    plan: Plan | None = None


@dataclass(frozen=True)
class Export:
    kind: str
    paths: list[str]
    layout: Layout


@dataclass(frozen=True)
class StudyModel:
    """One model's flags, and what each site exports for it."""

    settings: Settings
    layout: Layout
    compute: Compute
    exports: dict[str, Export]


class Study:
    def __init__(self, path: files.Address) -> None:
        self.path = files.absolute(path)
        self.file = read_toml(path, StudyFile)
        self.name, self.store = self.file.name, self.resolve(self.file.store)
        self.sites = dict(sorted(self.file.sites.items()))
        self.models = {name: self._model(name) for name in MODELS if getattr(self.file, name)}
        if not self.models:
            raise InputError(f"{path}: there is nothing to fit. Add `[patterns]` or `[trajectories]`.")
        if self.file.plan and PATTERNS.name not in self.models:
            raise InputError(f"{path}: `plan` needs `[patterns]`. Add that table, or remove this one.")

    def resolve(self, path: str) -> str:
        if not files.is_local(path) or path.startswith("file://"):
            return files.absolute(path)
        return files.absolute(os.path.join(os.path.dirname(self.path), os.path.expanduser(path)))

    def _export(self, site: SiteTable, kind: str, paths: list[str], layout: Layout) -> Export:
        """A site that keeps its rows names its files as its own workers see them."""
        resolve, subjects = str if site.scheduler else self.resolve, site.subjects or layout.subjects
        return Export(kind, list(map(resolve, paths)), replace(layout, subjects=subjects and resolve(subjects)))

    def _model(self, name: str) -> StudyModel:
        flags = dict(getattr(self.file, name))
        flags["prior"] = flags["prior"] and self.resolve(flags["prior"])
        try:
            settings, layout, compute = (_pick(group, flags) for group in (MODELS[name].settings, Layout, Compute))
        except InputError as error:
            problem = re.sub(r"--([\w-]+)", lambda flag: f"`{name}.{flag[1].replace('-', '_')}`", str(error))
            raise InputError(f"{self.path}: {problem}") from None
        exports = {
            site: self._export(table, kind, paths, layout)
            for site, table in self.sites.items()
            for kind in MODELS[name].exports
            if (paths := getattr(table, kind))
        }
        if not exports:
            wanted = " or ".join(f"`{kind}`" for kind in MODELS[name].exports)
            raise InputError(f"{self.path}: `{name}` needs a site with {wanted}. Add one, or remove the table.")
        return StudyModel(settings, layout, compute, exports)
