"""Which files of a run folder are ours, and writing there without touching any other."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bnp_dask.models import MODELS
from bnp_dask.runs import swap
from bnp_dask.runs.per_subject import MEMBERS, Extras
from bnp_dask.runs.run import MODEL, REPORT, SUBJECTS, SUMMARY, is_finished, is_model
from bnp_dask.runs.swap import STAGE, WORK
from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.io.disk import DRAFT
from bnp_storage.io.locks import locked
from bnp_storage.stores import checkpoints, uses

MARK, MARK_TEXT = "README", b"Scratch files of an unfinished fit.\n"
SCRATCH = {"cohort", "shards", "members"}
"""All that `.work` holds at a site that keeps its rows, where it has no mark."""
SCRUBBED = "subjects.scrubbed.zarr"
"""The subjects but one, during an erasure."""
CHECKPOINTS = (checkpoints.FOLDER, f"{checkpoints.FOLDER}.first")
_CHECKPOINT = re.compile(rf"[0-9a-f]{{24}}-.+-\d{{9}}\.npz|{DRAFT.pattern}")
_PUBLISHED = re.compile(rf"(.*)/runs/(?:{'|'.join(MODELS)})/\d{{6}}-[0-9a-f]{{12}}")


def is_marked(folder: str) -> bool:
    """Whether a fit or a save began here and has not cleared up."""
    system, path = files.locate(files.join(folder, WORK, MARK))
    return system.isfile(path) and system.cat_file(path) == MARK_TEXT


def is_ours(folder: str) -> bool:
    """A run, finished or not, or a site's part of one."""
    return is_finished(folder) or is_marked(folder) or study_of(folder) is not None


def study_of(folder: str) -> str | None:
    """The store of the study that published this run, if one did."""
    found = _PUBLISHED.fullmatch(uses.real(folder))
    return found[1] if found and files.exists(files.join(folder, ".whole")) else None


def owned(folder: str) -> set[str]:
    """The results in a folder of ours. A table is ours only if the store that it was made from says so."""
    present = set(files.names(folder))
    names = {MODEL, SUBJECTS, SCRUBBED}
    if is_finished(folder):
        names |= {SUMMARY, MEMBERS}
    if present & {SUBJECTS, SCRUBBED}:
        names |= _subject_tables(folder)
    if MODEL in present:
        names.add(REPORT)
    names |= {f"{name}.csv" for name in _attributes(files.join(folder, MODEL, "tables"))}
    return names & present


def subject_tables(folder: str) -> set[str]:
    """Those of its results that list single subjects."""
    return _subject_tables(folder) & owned(folder)


def _subject_tables(folder: str) -> set[str]:
    stores = (_attributes(files.join(folder, name)) for name in (SUBJECTS, SCRUBBED))
    return {MEMBERS}.union(*(Extras.from_attrs(attrs).files for attrs in stores))


def _attributes(group: str) -> dict[str, Any]:
    """Of a Zarr group, which may be missing or half written."""
    with suppress(FileNotFoundError, StoreError):
        return files.read_json(files.join(group, "zarr.json"))["attributes"]
    return {}


def check_claim(out: str) -> None:
    """A fit deletes its own scratch files, so it begins only in an empty folder or in one of ours."""
    if study_of(out):
        raise InputError(f"{out} is a study's published run, which never changes. Choose another folder.")
    system, path = files.locate(out)
    visible = [name for name in files.names(out) if not name.startswith(".")]
    taken = system.isfile(path) or is_model(out) or (visible and not is_ours(out))
    if taken or (files.exists(files.join(out, WORK)) and not _work_is_ours(out, set())):
        raise InputError(f"{out} holds something that is not a run. Choose a new or empty folder.")


def _work_is_ours(out: str, expected: set[str]) -> bool:
    system, path = files.locate(work := files.join(out, WORK))
    inside = {name for name in files.names(work) if not DRAFT.fullmatch(name)}
    return is_marked(out) or (system.isdir(path) and inside <= expected)


def claim(out: str) -> None:
    check_claim(out)
    swap.finish(out)
    files.write_bytes(files.join(out, WORK, MARK), MARK_TEXT)


@contextmanager
def claimed(out: str) -> Iterator[None]:
    """The folder, for this process alone. One that ends up empty is removed."""
    try:
        check_claim(out)  # Before the lock, which is a file too.
    except InputError:
        if not is_ours(out) or study_of(out):  # Or else its holder may have been clearing up.
            raise
    is_new = not files.exists(out)
    try:
        with locked(out):
            claim(out)
            yield
    finally:
        if is_new:
            _remove_if_empty(out)


def check_checkpoints(out: str) -> None:
    """Writing a checkpoint deletes all else in its folder."""
    for folder in (files.join(out, name) for name in CHECKPOINTS):
        strangers = [name for name in files.names(folder) if not _CHECKPOINT.fullmatch(name) and name[0] != "."]
        system, path = files.locate(folder)
        if strangers or system.isfile(path):
            raise InputError(f"{folder} holds files that no fit wrote. Move them, or choose another folder.")


def scratch_files(out: str) -> list[str]:
    """What an unfinished fit keeps, and whatever a killed process left half written, but for the mark."""
    found = [files.join(out, name) for name in files.names(out) if DRAFT.fullmatch(name)]
    for folder in (files.join(out, name) for name in CHECKPOINTS):
        found += [files.join(folder, name) for name in files.names(folder) if _CHECKPOINT.fullmatch(name)]
    if _work_is_ours(out, SCRATCH):
        found += [files.join(out, WORK, name) for name in files.names(files.join(out, WORK)) if name != MARK]
    return found


def tidy(out: str, keep_mark: bool = False) -> None:
    """Delete the scratch files. The mark goes last, since it is what shows that they are ours."""
    swap.finish(out)
    for address in scratch_files(out):
        files.remove(address)
    for name in CHECKPOINTS:
        _remove_if_empty(files.join(out, name))
    if not keep_mark and _work_is_ours(out, set()):
        files.remove(files.join(out, WORK))


def release(out: str) -> None:
    """After a refusal. What another attempt could resume from stays."""
    if not any(files.exists(files.join(out, name)) for name in (checkpoints.FOLDER, f"{STAGE}/{SUMMARY}")):
        tidy(out, keep_mark=bool(owned(out)) and not is_finished(out))
        if not is_ours(out):
            files.remove(files.join(out, uses.HIDDEN))


def _remove_if_empty(folder: str) -> None:
    if files.is_local(folder):
        with suppress(OSError):
            os.rmdir(files.absolute(folder))


@contextmanager
def staging(out: str) -> Iterator[str]:
    """An empty folder for the new run. A failure, such as a full disk, gives the space back."""
    files.remove(stage := files.join(out, STAGE))
    try:
        yield stage
    except Exception:
        files.remove(stage)
        raise


def install(out: str) -> None:
    """Put the staged run in place of the folder's own."""
    old, new = owned(out), {name for name in files.names(files.join(out, STAGE)) if not name.startswith(".")}
    if strangers := sorted(new & set(files.names(out)) - old):
        raise InputError(
            f"The new run has its own {strangers[0]}, and the one in {out} is not part of the run there. "
            "Move that file and repeat this: the new run is kept until then."
        )
    swap.begin(out, old, new)
    swap.finish(out)
