"""A store's history: `commits/<n>.json`, each created only if no other writer got there first."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from bnp_storage.errors import StoreError
from bnp_storage.io import files

Commit = dict[str, Any]


class ConflictError(StoreError):
    """Another writer committed first."""


def address_of(store: files.Address, number: int) -> str:
    return files.join(store, "commits", f"{number:06d}.json")


def numbers(store: files.Address) -> list[int]:
    found = files.names(files.join(store, "commits"))
    return sorted(int(name.removesuffix(".json")) for name in found if re.fullmatch(r"[0-9]{6,}\.json", name))


def read(store: files.Address, number: int) -> Commit:
    commit = files.read_json(address_of(store, number))
    if not isinstance(commit, dict) or not {"format", "number"} <= commit.keys():
        raise StoreError(f"{address_of(store, number)} was not written by bnp-dask. Choose another folder.")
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
    conflict = ConflictError(
        f"Another process published to {store} first, so this one published nothing. Run it again."
    )
    if (found := numbers(store)) and found[-1] > number and number not in found:  # Taken, and since pruned.
        raise conflict
    try:
        files.write_json(address_of(store, number), commit, exclusive=True)
    except FileExistsError:
        # A write whose reply was lost is sent again, and then meets itself.
        stored = read(store, number)
        if stored | {"time": time} != json.loads(json.dumps(commit)):
            raise conflict from None
        return stored
    return commit
