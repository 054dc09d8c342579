"""Files that the user names: they never replace an input or a store's own, and erasure is told of them."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fsspec.core import has_magic

from bnp_dask.models import MODELS
from bnp_dask.runs import folders
from bnp_dask.runs.per_subject import MEMBERS
from bnp_dask.runs.run import MODEL, REPORT, SUBJECTS, SUMMARY, Run
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores import uses, withdrawn
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.cohort import VERSIONS, is_cohort

_OF_A_COHORT = {"commits", VERSIONS, withdrawn.FOLDER, uses.FOLDER}
_OF_A_RUN = {SUMMARY, MODEL, SUBJECTS, MEMBERS, folders.WORK, uses.HIDDEN, *folders.CHECKPOINTS}
_TABLES = {name for model in MODELS.values() for name in model.tables}
_OF_A_STUDY = re.compile(r"owner\.json|latest\.json|report\.html|commits/.*|reports/\d{6}-[0-9a-f]{12}\.html")


def check_output(out: files.Address, *inputs: Any) -> None:
    """`inputs` are as the user gave them: paths, patterns, lists of them, or data in memory."""
    spare_inputs(out, *inputs)
    target = folder = uses.real(out)
    while (parent := posixpath.dirname(folder)) != folder and not parent.endswith(":"):
        if owner := _owner(folder := parent, target.removeprefix(parent).lstrip("/")):
            raise InputError(f"{out} would change the files of {owner} {folder}. Choose another place.")


def _owner(folder: str, path: str) -> str | None:
    """The kind of store that `folder` is, if this path within it is the store's own."""
    name = path.partition("/")[0].lower()
    if folders.study_of(folder):
        return "the published run"
    if name in _OF_A_COHORT and is_cohort(folder):
        return "the cohort"
    if _OF_A_STUDY.fullmatch(path) and all(files.exists(f"{folder}/{own}") for own in ("owner.json", "latest.json")):
        return "the study"
    may_be_a_runs = name in _OF_A_RUN or name == REPORT or name.removesuffix(".csv") in _TABLES
    if may_be_a_runs and folders.is_ours(folder) and (name in _OF_A_RUN or name in folders.owned(folder)):
        return "the run"
    if (files.is_local(folder) or folder.endswith(".zarr")) and all(
        files.exists(f"{folder}/{own}") for own in (CHECKSUMS, "zarr.json")
    ):
        return "the store"
    return None


def spare_inputs(out: files.Address, *inputs: Any) -> None:
    """Refuse to replace an input, under any of its names, or a folder that holds one."""
    if not files.exists(out):
        return
    target = uses.real(out)
    for source in _files_of(inputs):
        linked = files.is_local(source) and files.is_local(out) and os.path.samefile(source, target)
        if linked or f"{source}/".startswith(f"{target}/"):
            raise InputError(f"{out} is also an input, which would be lost. Choose another name.")


def _files_of(source: Any) -> Iterator[str]:
    if isinstance(source, list | tuple):
        for part in source:
            yield from _files_of(part)
    elif isinstance(source, str | os.PathLike) and str(source):
        system, path = files.locate(source)
        if system.exists(path):
            yield uses.real(source)
        elif has_magic(str(source)):
            yield from (uses.real(system.unstrip_protocol(at)) for at in system.glob(path) if system.exists(at))


def keeper(run: str) -> str:
    """Where a run's links are kept. A published run never changes, and is deleted in time, so its study has them."""
    return folders.study_of(run) or run


def cohorts_of(run: str) -> list[str]:
    """The cohort that a run was fitted from, if that is still to be found."""
    found = (next(filter(is_cohort, link.places), None) for link in uses.links(run, uses.COHORT))
    return [cohort for cohort in found if cohort]


def note_output(out: files.Address, sources: list[Run], *data: Any, subject: str | None = None) -> None:
    """Before a file about single subjects is written, tell the runs and cohorts that they come from."""
    stores = [source for source in data if is_cohort(source)]
    for run in sources:
        folder = posixpath.dirname(uses.real(run.address)) if run.address == run.model_address else run.address
        if folders.is_ours(folder):
            stores += [keeper(folder), *cohorts_of(folder)]
    for store in stores:
        uses.note(store, uses.FILE, out, subject=subject)


def prepare(out: files.Address, run: Run, *inputs: Any) -> None:
    """For a table of subjects that is about to be written."""
    check_output(out, *inputs)
    note_output(out, [run], *inputs)


def may_exist(address: str) -> bool:
    """A file that cannot be looked at may be there."""
    with suppress(OSError):
        return files.exists(address)
    return True


def written_from(store: str, subject: str | None) -> list[str]:
    """The noted files that are still there. With no `subject`, `*` stands for the id in a page's name."""
    found = set()
    for place in (place for link in uses.links(store, uses.FILE) for place in link.places):
        if uses.SUBJECT in place and subject is None:
            found.add(place.replace(uses.SUBJECT, "*"))
        elif may_exist(address := place.replace(uses.SUBJECT, subject or "")):
            found.add(address)
    return sorted(found)
