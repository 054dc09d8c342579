"""A cohort: versions of one kind of table, each published by a commit.

commits/<n>.json          names a version, and says what went into it
versions/<n>-<random>/    rows.zarr; for an event log trials.zarr; with a table of subjects, subjects.zarr
erased/                   who must stay out
"""

import os
import re
import uuid
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.stores import commits, withdrawn
from bnp_storage.stores.ragged import Ragged

ROWS, TRIALS, LISTED = "rows.zarr", "trials.zarr", "subjects.zarr"
VERSIONS = "versions"
_VERSION = re.compile(r"([0-9]{6,})-[0-9a-z]+")


def is_cohort(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    latest = commits.latest(source)
    return latest is not None and "cohort" in latest


def latest_commit(address: files.Address) -> commits.Commit:
    latest = commits.latest(address)
    if latest is None or "cohort" not in latest:
        raise StoreError(f"{address} is not a cohort. Make one with `bnp-dask ingest`.")
    return latest


def check_writable(address: files.Address) -> None:
    files.check_writable(address)
    if is_cohort(address):
        return
    # Before its first commit, a cohort holds at most what a killed ingest or an erasure left.
    ours = {"commits": None, VERSIONS: _VERSION, withdrawn.FOLDER: withdrawn.NAME}
    strangers = [name for name in _visible(address) if name not in ours]
    for folder, pattern in ours.items():
        strangers += [n for n in _visible(files.join(address, folder)) if not (pattern and pattern.fullmatch(n))]
    system, path = files.locate(address)
    if system.isfile(path) or (strangers and not is_cohort(address)):  # Another ingest may just have committed.
        raise InputError(f"{address} holds something that is not a cohort. Choose a new or empty folder.")


def _visible(folder: files.Address) -> list[str]:
    return [name for name in files.names(folder) if not name.startswith(".")]


def open_store(address: files.Address, commit: commits.Commit, name: str = ROWS) -> Ragged:
    store = Ragged(files.join(address, VERSIONS, commit["version"], name))
    if store.fingerprint != commit["stores"][name]:
        raise StoreError(f"{store.address} is not what was committed. Restore it from a backup.")
    return store


def open_stores(address: files.Address) -> list[Ragged]:
    """Every store of every version."""
    return [open_store(address, commit, name) for commit in commits.history(address) for name in commit["stores"]]


def open_cohort(address: files.Address) -> Ragged:
    """The latest version."""
    return open_store(address, latest_commit(address))


def new_version(number: int) -> str:
    """A folder name for commit `number` that no other writer will choose."""
    return f"{number:06d}-{uuid.uuid4().hex[:12]}"


def version_folders(address: files.Address) -> dict[str, int]:
    """Published or not, each with the number of the commit that it was made for."""
    found = map(_VERSION.fullmatch, files.names(files.join(address, VERSIONS)))
    return {match[0]: int(match[1]) for match in found if match}


def discard(address: files.Address, version: str) -> None:
    """Remove a version, unless a commit names it after all."""
    if all(commit.get("version") != version for commit in commits.history(address)):
        files.remove(files.join(address, VERSIONS, version))


def notes(address: files.Address) -> dict[str, Any]:
    """What the latest ingest read and dropped."""
    return _notes(latest_commit(address))


def _notes(commit: commits.Commit) -> dict[str, Any]:
    return {"version": commit["number"], "time": commit["time"], **commit["notes"]}


def prune(address: files.Address, keep: int) -> None:
    """Delete all but the last `keep` versions."""
    if keep < 1:
        raise InputError(f"A cohort keeps at least 1 version, not {keep}.")
    latest_commit(address)
    history = commits.history(address)
    for commit in history[:-keep]:
        files.remove(commits.address_of(address, commit["number"]))
    for version in {old["version"] for old in history} - {kept["version"] for kept in history[-keep:]}:
        files.remove(files.join(address, VERSIONS, version))
    sweep(address)


def sweep(address: files.Address) -> None:
    """Delete the folders that no commit names. One for a future commit may still be being written."""
    history = commits.history(address)
    named = {commit["version"] for commit in history}
    for version, number in version_folders(address).items():
        if version not in named and number <= history[-1]["number"]:
            files.remove(files.join(address, VERSIONS, version))


def describe(source: Ragged | files.Address) -> dict[str, Any]:
    """What a cohort holds, in counts and ranges. It names no subject."""
    store = source if isinstance(source, Ragged) else open_cohort(source)
    sizes = np.diff(store.offsets)
    summary: dict[str, Any] = {
        "kind": store.attrs["kind"],
        "fingerprint": store.fingerprint,
        "subjects": store.n_subjects,
        "rows": store.n_rows,
        "rows_per_subject": _spread(sizes),
        "sites": {site.name: site.stop - site.start for site in store.sites if site.name},
    }
    if "unmatched" in store.attrs:
        summary |= {"traits": _describe_traits(store), "unmatched": store.attrs["unmatched"]}
    details = _describe_counts(store) if store.attrs["kind"] == "counts" else _describe_visits(store)
    cohort = store.address.rpartition(f"/{VERSIONS}/")[0]
    history = commits.history(cohort) if cohort else []
    made_by = [commit for commit in history if f"/{commit.get('version')}/" in store.address]
    return summary | details | (_notes(made_by[-1]) if made_by else {"version": None, "dropped": {}})


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    return {"min": int(values.min()), "median": float(np.median(values)), "max": int(values.max())}


def _describe_counts(store: Ragged) -> dict[str, Any]:
    tasks = store.columns["task"]["levels"]
    subjects, totals = np.zeros(len(tasks), dtype=np.int64), Counter[str]()
    largest = 0
    for block in store.blocks():
        counts = block.rows["count"].to_numpy()
        subjects += np.bincount(block.rows["task"].cat.codes, minlength=len(tasks))
        totals.update(zeros=int((counts == 0).sum()), in_progress=int(block.rows["in_progress"].sum()))
        largest = max(largest, int(counts.max(initial=0)))
    return {
        "tasks": dict(zip(tasks, subjects.tolist(), strict=True)),
        "missing": 1 - store.n_rows / max(store.n_subjects * len(tasks), 1),
        "zeros": totals["zeros"],
        "in_progress": totals["in_progress"],
        "largest_count": largest,
        **{name: store.attrs[name] for name in ("mastery", "floor") if name in store.attrs},
    }


def _describe_visits(store: Ragged) -> dict[str, Any]:
    columns = _describe_columns(store.columns, (block.rows for block in store.blocks(columns=list(store.columns))))
    return {"columns": columns, "missing": float(np.mean([about["missing"] for about in columns.values()]))}


def _describe_traits(store: Ragged) -> dict[str, Any]:
    blocks = store.blocks(columns=(), traits=list(store.traits))
    return _describe_columns(store.traits, (pd.DataFrame(block.traits) for block in blocks))


def _describe_columns(entries: dict[str, dict[str, Any]], frames: Iterable[pd.DataFrame]) -> dict[str, Any]:
    absent, size = Counter[str](), 0
    extremes: dict[str, list] = {name: [] for name in entries}
    for frame in frames:
        size += len(frame)
        for name, entry in entries.items():
            present = frame[name].dropna()
            absent[name] += len(frame) - len(present)
            if entry["kind"] != "category" and len(present):
                extremes[name] += [present.min(), present.max()]
    columns = {}
    for name, entry in entries.items():
        about = columns[name] = {"kind": entry["kind"], "missing": absent[name] / max(size, 1)}
        if entry["kind"] == "category":
            about["levels"] = entry["levels"]
        elif extremes[name]:
            plain = float if entry["kind"] == "number" else lambda moment: str(moment.date())
            about.update(min=plain(min(extremes[name])), max=plain(max(extremes[name])))
    return columns
