"""The study file: its keys, their checks, and paths made relative to it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Self, get_type_hints
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator, model_validator

from bnp_dask.models import MODELS, PATTERNS, TRAJECTORIES, Settings
from bnp_dask.settings import Compute, as_repeated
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


def _keys_of(*groups: Any) -> dict[str, Any]:
    """A study's keys are the flags of a fit, with hyphens or underscores. One that repeats takes a list or a table."""
    keys: dict[str, Any] = {}
    for group in groups:
        for key in fields(group):
            kind = get_type_hints(group)[key.name]
            if isinstance(key.default, tuple):
                kind = Annotated[kind, BeforeValidator(partial(as_repeated, key.name))]
            elif key.name == "trials":
                kind = Annotated[kind, BeforeValidator(str)]
            keys[key.name] = (kind, ... if key.default is MISSING else key.default)
    return keys


def _underscored(table: Any) -> Any:
    return {key.replace("-", "_"): v for key, v in table.items()} if isinstance(table, dict) else table


def _table(name: str, keys: dict[str, Any]) -> Any:
    return Annotated[create_model(name, __base__=Table, **keys) | None, BeforeValidator(_underscored)]


_NAMES: dict[str, Any] = {"names": (dict[str, str], {})}
PatternFlags: Any = _table(PATTERNS.name, _keys_of(PATTERNS.settings, Layout, Compute) | _NAMES)
TrajectoryFlags: Any = _table(TRAJECTORIES.name, _keys_of(TRAJECTORIES.settings, Layout, Compute) | _NAMES)
OwnReading: Any = _table("reading", _keys_of(Layout))
_Reading: Any = create_model("site", __base__=Table, **_keys_of(Layout))


class SiteTable(_Reading):
    """With the reading flags for all of the site's exports, and in a table of its name for one model's."""

    patterns: OwnReading = None
    trajectories: OwnReading = None
    counts: Paths = Field([])
    events: Paths = Field([])
    visits: Paths = Field([])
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
    gone: float = Field(default=0.02, ge=0, le=1)
    max_age_days: float | None = Field(default=None, gt=0)
    tasks: bool = True


class Caseloads(Table):
    therapist: str = "therapist"
    name: str | None = None


def _pick(group: Any, flags: dict[str, Any]) -> Any:
    return group(**{key.name: flags[key.name] for key in fields(group)})


def _own_reading(table: Any) -> dict[str, Any]:
    return {
        key.name: getattr(table, key.name) for key in fields(Layout) if table and key.name in table.model_fields_set
    }


class Contact(Table):
    name: Name
    store: str
    notify: Paths = Field([])
    notify_published: bool = False


class StudyFile(Contact):
    keep: int = Field(30, ge=1)
    retries: int = Field(2, ge=0)
    retry_seconds: float = Field(30, ge=0)
    schedule: Schedule | None = None
    gates: Gates = Gates()
    sites: dict[Name, Annotated[SiteTable, BeforeValidator(_underscored)]] = Field(min_length=1)
    patterns: PatternFlags = None
    trajectories: TrajectoryFlags = None
    plan: Plan | None = None
    caseloads: Caseloads | None = None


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


def resolve(study_file: str, path: str) -> str:
    if not files.is_local(path) or path.startswith("file://"):
        return files.absolute(path)
    return files.absolute(os.path.join(os.path.dirname(files.absolute(study_file)), os.path.expanduser(path)))


@contextmanager
def naming_keys(table: str, *groups: Any, before: str = "") -> Iterator[None]:
    """An error that names one of these groups' flags names the key of this table instead."""
    known = {key.name for group in groups for key in fields(group)}

    def key(flag: re.Match) -> str:
        name = flag[1].replace("-", "_")
        return f"`{table}.{name}`" if name in known else flag[0]

    try:
        yield
    except InputError as error:
        shown, public = (before + re.sub(r"`?--([a-z-]+)`?", key, text) for text in (str(error), error.public))
        raise InputError(shown, public, error.subject) from None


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
        return resolve(self.path, path)

    @property
    def syllabus(self) -> str | None:
        return self.resolve(self.file.plan.syllabus) if self.file.plan and self.file.plan.syllabus else None

    def exports_of(self, site: str) -> list[Export]:
        return [model.exports[site] for model in self.models.values() if site in model.exports]

    def names(self, model: str, ids: Iterable[int]) -> dict[str, str]:
        """The user's, of those components that the run still has."""
        given = flags.names if (flags := getattr(self.file, model)) else {}
        return {key: given[key] for key in map(str, ids) if key in given}

    def _export(self, site: SiteTable, model: str, kind: str, layout: Layout) -> Export:
        """A site that keeps its rows names its files as its own workers see them."""
        layout = replace(layout, **_own_reading(site) | _own_reading(getattr(site, model)))
        resolve, subjects = str if site.scheduler else self.resolve, layout.subjects
        return Export(
            kind, [*map(resolve, getattr(site, kind))], replace(layout, subjects=subjects and resolve(subjects))
        )

    def _model(self, name: str) -> StudyModel:
        flags = dict(getattr(self.file, name))
        flags["prior"] = flags["prior"] and self.resolve(flags["prior"])
        groups = (MODELS[name].settings, Layout, Compute)
        with naming_keys(name, *groups, before=f"{self.path}: "):
            settings, layout, compute = (_pick(group, flags) for group in groups)
        exports = {
            site: self._export(table, name, kind, layout)
            for site, table in self.sites.items()
            for kind in MODELS[name].exports
            if getattr(table, kind)
        }
        if not exports:
            wanted = " or ".join(f"`{kind}`" for kind in MODELS[name].exports)
            raise InputError(f"{self.path}: `{name}` needs a site with {wanted}. Add one, or remove the table.")
        return StudyModel(settings, layout, compute, exports)
