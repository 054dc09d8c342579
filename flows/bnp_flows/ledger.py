"""What a study has published. Each commit holds the whole list, so one file changes everything or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from html import escape
from typing import Literal, TypedDict

from pydantic import BaseModel, Field

from bnp_dask.engine.shards import POOLED
from bnp_dask.runs.changes import Changes
from bnp_flows import store
from bnp_flows.store import REPORT, REPORTS
from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.io.locks import locked
from bnp_storage.stores import commits


class Entry(BaseModel):
    """A model's run: its folder, a hash of its data and settings, and each site's subjects and rows."""

    name: str
    inputs: str
    sizes: dict[str, tuple[int, int]]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


Result = Literal["published", "unchanged", "failed"]


class Attempt(BaseModel):
    time: str = Field(default_factory=_now)
    outcome: Result
    reason: str

    def __str__(self) -> str:
        when = datetime.fromisoformat(self.time).strftime("%Y-%m-%d %H:%M UTC")
        told = {"published": "published", "unchanged": "found nothing new", "failed": f"failed. {self.reason}"}
        return f"The last attempt, at {when}, {told[self.outcome].removesuffix('.')}."


class Publication(BaseModel):
    number: int
    name: str
    built_on: int | None
    runs: dict[str, Entry]
    changes: dict[str, Changes]
    accepted: list[str]
    time: str = Field(default_factory=_now)


class State(BaseModel):
    publications: list[Publication] = []
    current: int | None = None
    last_ids: dict[str, int] = {}
    """The highest component id ever published, which a rollback does not lower."""
    rejected: list[str] = []
    """The inputs of runs that were rolled back. They are not fitted again."""


class Status(TypedDict):
    """The folders of a model's run in force, and of all that are kept."""

    latest: str | None
    runs: list[str]


class Ledger:
    """The study as it stood when this was made. Committing fails if another process has since."""

    def __init__(self, address: str) -> None:
        self.store = address
        self._commit = commits.latest(address)
        if self._commit and "study" not in self._commit:
            raise StoreError(f"{address} holds something that is not a study. Choose another `store`.")
        self.state = State(**self._commit["study"]) if self._commit else State()

    @property
    def number(self) -> int:
        return self._commit["number"] if self._commit else 0

    def find(self, number: int | None) -> Publication | None:
        return next((one for one in self.state.publications if one.number == number), None)

    @property
    def current(self) -> Publication | None:
        return self.find(self.state.current)

    @property
    def latest(self) -> dict[str, Entry]:
        return self.current.runs if self.current else {}

    def kept(self, model: str) -> list[str]:
        return sorted({one.runs[model].name for one in self.state.publications if model in one.runs})

    def report(self, name: str) -> str:
        return files.join(self.store, REPORTS, f"{name}.html")

    def _append(self, state: State) -> None:
        self._commit = commits.append(self.store, {"study": state.model_dump(mode="json")}, self._commit)
        self.state = state

    def publish(self, publication: Publication, last_ids: dict[str, int], keep: int) -> None:
        self._append(
            State(
                publications=[*self.state.publications, publication][-keep:],
                current=publication.number,
                last_ids=self.state.last_ids | last_ids,
                rejected=self.state.rejected,
            )
        )

    def roll_back(self, to: int | None) -> Publication:
        if self.current is None:
            raise InputError("The study has published nothing yet.")
        target = self.find(self.current.built_on if to is None else to)
        if target is None:
            kept = ", ".join(str(one.number) for one in self.state.publications)
            wanted = "an earlier publication" if to is None else f"publication {to}"
            raise InputError(f"The store does not hold {wanted}. It holds: {kept}.")
        left, restored = ({entry.inputs for entry in one.runs.values()} for one in (self.current, target))
        rejected = sorted({*self.state.rejected, *left} - restored)
        self._append(self.state.model_copy(update={"current": target.number, "rejected": rejected}))
        return target

    @property
    def last_attempt(self) -> Attempt | None:
        address = files.join(self.store, store.ATTEMPT)
        return Attempt(**files.read_json(address)) if files.exists(address) else None

    def note(self, attempt: Attempt) -> None:
        files.write_json(files.join(self.store, store.ATTEMPT), attempt.model_dump() | {"format": files.FORMAT})
        self._show_report()

    def _show_report(self) -> None:
        if self.current is None:
            return
        page = files.read_bytes(self.report(self.current.name)).decode()
        if attempt := self.last_attempt:
            banner = f'<p class="attempt {attempt.outcome}" role="status">{escape(str(attempt))}</p>'
            page = page.replace("<main>", f"<main>{banner}", 1)
        files.write_bytes(files.join(self.store, REPORT), page.encode())

    def settle_reports(self) -> None:
        self._show_report()
        kept = [f"{one.name}.html" for one in self.state.publications]
        store.remove_unnamed(files.join(self.store, REPORTS), kept, self.number)

    def status(self, model: str) -> Status:
        latest = self.latest.get(model)
        return {
            "latest": store.run_folder(self.store, model, latest.name) if latest else None,
            "runs": [store.run_folder(self.store, model, name) for name in self.kept(model)],
        }


@contextmanager
def exclusively(address: str) -> Iterator[Ledger]:
    store.check_ours(address, POOLED)
    with locked(address):
        yield Ledger(address)
