"""A store's history: `commits/<n>.json`, each created only if no other writer got there first."""

from datetime import UTC, datetime
from typing import Any

from bnp_storage import files
from bnp_storage.errors import StoreError

Commit = dict[str, Any]


class ConflictError(StoreError):
    """Another writer committed first."""


def address_of(store: files.Address, number: int) -> str:
    return files.join(store, "commits", f"{number:06d}.json")


def numbers(store: files.Address) -> list[int]:
    found = files.names(files.join(store, "commits"))
    return sorted(int(name.removesuffix(".json")) for name in found if name.endswith(".json"))


def read(store: files.Address, number: int) -> Commit:
    commit = files.read_json(address_of(store, number))
    files.check_format(commit["format"], store)
    return commit


def history(store: files.Address) -> list[Commit]:
    return [read(store, number) for number in numbers(store)]


def latest(store: files.Address) -> Commit | None:
    found = numbers(store)
    return read(store, found[-1]) if found else None


def append(store: files.Address, content: dict[str, Any], after: Commit | None) -> Commit:
    """Commit on top of `after`, the latest commit when the work began."""
    number = after["number"] + 1 if after else 1
    time = datetime.now(UTC).isoformat(timespec="seconds")
    commit = {**content, "format": files.FORMAT, "number": number, "time": time}
    try:
        files.write_json(address_of(store, number), commit, exclusive=True)
    except FileExistsError:
        raise ConflictError(
            f"Another process published to {store} first, so this one published nothing. Run it again."
        ) from None
    return commit
