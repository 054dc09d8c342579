"""Erasing a subject from one run. Aggregates remain until the next fit."""

import numpy as np

from bnp_dask.erasure.tables import lists_subject, remove_rows, study_lists
from bnp_dask.runs import folders, swap
from bnp_dask.runs.folders import SCRUBBED
from bnp_dask.runs.members import write_tables
from bnp_dask.runs.run import MODEL, SUBJECTS, Run, is_finished
from bnp_dask.runs.summary import Overview, model_of
from bnp_storage.erasure import position_of, sites_of
from bnp_storage.errors import StoreError
from bnp_storage.io import files
from bnp_storage.io.locks import locked
from bnp_storage.labels import clean_label
from bnp_storage.stores import commits
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.cohort import is_cohort, open_store
from bnp_storage.stores.ragged import Ragged
from bnp_storage.stores.rewriting import rewrite, unused_levels

NAMED_IN_MODEL = "model_names_an_erased_level"
"""An attribute of `subjects.zarr`, so that the warning lasts until the refit."""


def _is_sealed(store: str) -> bool:
    return files.exists(files.join(store, CHECKSUMS))


def run_holds(run: str, subject: str, site: str | None) -> bool:
    original = files.join(run, SUBJECTS)
    return _is_sealed(original) and bool(sites_of(Ragged(original), subject, site))


def erase_from_run(run: str, subject: str, site: str | None) -> bool:
    """Remove the subject from `subjects.zarr` and every table of subjects, and delete any checkpoint.

    After an interruption, calling it again finishes the work. Returns whether they were there.
    """
    if not folders.is_ours(run) and not any(_is_sealed(files.join(run, name)) for name in (SUBJECTS, SCRUBBED)):
        return False
    subject, site = clean_label(subject), site and clean_label(site)
    with locked(run):
        swap.finish(run)
        was_there = may_hold(run, subject, site)
        _scrub(run, subject, site)
        if may_hold(run, subject, site) or folders.scratch_files(run):
            raise StoreError(f"The subject is still in {run}. Check that you may delete there, and erase again.")
    return was_there


def _scrub(run: str, subject: str, site: str | None) -> None:
    original, scrubbed = files.join(run, SUBJECTS), files.join(run, SCRUBBED)
    if _is_sealed(scrubbed):
        _replace(original, scrubbed, run)
    position = position_of(Ragged(original), subject, site) if _is_sealed(original) else -1
    folders.tidy(run, keep_mark=not is_finished(run))
    files.remove(scrubbed)
    for name in study_lists(run):
        remove_rows(files.join(run, name), subject, site)
    if position >= 0:
        _without_subject(run, position, scrubbed)
        _replace(original, scrubbed, run)
    else:
        for name in folders.subject_tables(run):
            remove_rows(files.join(run, name), subject, site)
    if not _is_sealed(original) and files.exists(original):  # Half written, and its tables go with it.
        for name in folders.subject_tables(run):
            files.remove(files.join(run, name))
        files.remove(original)


def may_hold(run: str, subject: str, site: str | None) -> bool:
    """Whether the subject is in any file of ours, or could be in one that is half written."""
    present = folders.owned(run)
    if SCRUBBED in present or (SUBJECTS in present and not _is_sealed(files.join(run, SUBJECTS))):
        return True
    if folders.scratch_files(run) and _scratch_may_hold(run, subject, site):
        return True
    tables = study_lists(run) | folders.subject_tables(run)
    return run_holds(run, subject, site) or any(lists_subject(files.join(run, name), subject, site) for name in tables)


def _scratch_may_hold(run: str, subject: str, site: str | None) -> bool:
    """Shards' state has no ids, so only the table that the fit read can rule the subject out."""
    table = files.join(run, swap.WORK, "cohort")
    if files.exists(files.join(run, swap.STAGE)) or not is_cohort(table):
        return True
    return any(sites_of(open_store(table, commit), subject, site) for commit in commits.history(table))


def _without_subject(run: str, position: int, target: str) -> None:
    """A task or a level that only this subject had, such as a goal with their name, is their data too."""
    store = Ragged(files.join(run, SUBJECTS))
    unused, theirs = unused_levels(store, position), store.read(np.array([position])).labelled
    only_theirs = {level for name, levels in unused.items() for level in set(levels) & set(theirs[name])}
    if only_theirs and only_theirs & _levels_of_model(files.join(run, MODEL)):
        store.attrs[NAMED_IN_MODEL] = True
    rewrite(store, target, position, unused)


def _levels_of_model(model: str) -> set[str]:
    if not _is_sealed(model):
        return set()
    tree = Run(model).tree
    overview: Overview = model_of(tree).load("overview")
    return overview.named_levels(tree)


def model_keeps_a_trace(run: str) -> bool:
    """Whether the run's model still names a task or a level that only an erased subject had."""
    store = files.join(run, SUBJECTS)
    return _is_sealed(store) and NAMED_IN_MODEL in Ragged(store).attrs


def _replace(original: str, scrubbed: str, run: str) -> None:
    write_tables(Ragged(scrubbed), run)
    files.remove(original)
    files.copy_tree(scrubbed, original, last=CHECKSUMS)
    files.give_access(original, files.access_of(scrubbed))
    files.remove(files.join(scrubbed, CHECKSUMS))
    files.remove(scrubbed)
