"""Erasing a subject from runs. Aggregates remain until the next fit."""

import codecs
import csv
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from bnp_dask.erasure.reach import reach
from bnp_dask.runs import folders, outputs, swap
from bnp_dask.runs import run as runs
from bnp_dask.runs.folders import SCRUBBED
from bnp_dask.runs.members import write_members
from bnp_storage import erasure as erase
from bnp_storage.errors import InputError, StoreError, UserError
from bnp_storage.io import files
from bnp_storage.io.formula_guard import guard
from bnp_storage.io.locks import locked
from bnp_storage.labels import clean_label, listed
from bnp_storage.stores import checked, commits, uses
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.cohort import is_cohort, open_store
from bnp_storage.stores.ragged import Ragged
from bnp_storage.stores.rewriting import rewrite, unused_levels

PLAN, MOVED = "plan.csv", "moved.csv"
LISTS = {PLAN: {"subject", "task", "status", "so_far", "expected"}, MOVED: {"subject", "before", "after"}}
"""What a study writes about single subjects, beside `members.csv`, and columns that tell each from a namesake."""
NAMED_IN_MODEL = "model_names_an_erased_level"
"""An attribute of `subjects.zarr`, so that the warning lasts until the refit."""


def _is_sealed(store: str) -> bool:
    return files.exists(files.join(store, CHECKSUMS))


def run_holds(run: str, subject: str, site: str | None) -> bool:
    original = files.join(run, runs.SUBJECTS)
    return _is_sealed(original) and bool(erase.sites_of(Ragged(original), subject, site))


def erase_from_run(run: str, subject: str, site: str | None) -> bool:
    """Remove the subject from `subjects.zarr` and every table of subjects, and delete any checkpoint.

    After an interruption, calling it again finishes the work. Returns whether they were there.
    """
    if not folders.is_ours(run) and not any(_is_sealed(files.join(run, name)) for name in (runs.SUBJECTS, SCRUBBED)):
        return False
    subject, site = clean_label(subject), site and clean_label(site)
    with locked(run):
        swap.finish(run)
        was_there = _may_hold(run, subject, site)
        _scrub(run, subject, site)
        if _may_hold(run, subject, site) or folders.scratch_files(run):
            raise StoreError(f"The subject is still in {run}. Check that you may delete there, and erase again.")
    return was_there


def _scrub(run: str, subject: str, site: str | None) -> None:
    original, scrubbed = files.join(run, runs.SUBJECTS), files.join(run, SCRUBBED)
    if _is_sealed(scrubbed):
        _replace(original, scrubbed, run)
    position = _position(Ragged(original), subject, site) if _is_sealed(original) else -1
    folders.tidy(run, keep_mark=not runs.is_finished(run))
    files.remove(scrubbed)
    for name in study_lists(run):
        _without_rows(files.join(run, name), subject, site)
    if position >= 0:
        _without_subject(run, position, scrubbed)
        _replace(original, scrubbed, run)
    elif runs.MEMBERS in folders.owned(run):
        _without_rows(files.join(run, runs.MEMBERS), subject, site)
    if not _is_sealed(original) and files.exists(original):  # Half written, and its table goes with it.
        files.remove(files.join(run, runs.MEMBERS))
        files.remove(original)


def _may_hold(run: str, subject: str, site: str | None) -> bool:
    """Whether the subject is in any file of ours, or could be in one that is half written."""
    present = folders.owned(run)
    if SCRUBBED in present or (runs.SUBJECTS in present and not _is_sealed(files.join(run, runs.SUBJECTS))):
        return True
    if folders.scratch_files(run) and _scratch_may_hold(run, subject, site):
        return True
    tables = study_lists(run) | present & {runs.MEMBERS}
    return run_holds(run, subject, site) or any(_lists(files.join(run, name), subject, site) for name in tables)


def _scratch_may_hold(run: str, subject: str, site: str | None) -> bool:
    """Shards' state has no ids, so only the table that the fit read can rule the subject out."""
    table = files.join(run, swap.WORK, "cohort")
    if files.exists(files.join(run, swap.STAGE)) or not is_cohort(table):
        return True
    return any(erase.sites_of(open_store(table, commit), subject, site) for commit in commits.history(table))


def _position(store: Ragged, subject: str, site: str | None) -> int:
    sites = erase.sites_of(store, subject, site)
    if len(sites) > 1:
        problem = f"is used at the sites {listed(sites)}. Choose one with --site."
        raise InputError(f"The id '{subject}' {problem}", f"The id {problem}")
    return int(store.find(np.array(sites, object), np.array([subject], object))[0]) if sites else -1


def _without_subject(run: str, position: int, target: str) -> None:
    """A task or a level that only this subject had, such as a goal with their name, is their data too."""
    store = Ragged(files.join(run, runs.SUBJECTS))
    unused, theirs = unused_levels(store, position), store.read(np.array([position])).rows
    only_theirs = {level for name, levels in unused.items() for level in set(levels) & set(theirs[name])}
    if only_theirs and only_theirs & _levels_of_model(files.join(run, runs.MODEL)):
        store.attrs[NAMED_IN_MODEL] = True
    rewrite(store, target, position, unused)


def _levels_of_model(model: str) -> set[str]:
    if not _is_sealed(model):
        return set()
    tree = checked.read_tree(model)
    if "draws" in tree:
        return set(tree["draws"].attrs["tasks"])
    recipe = tree["inner"].attrs["recipe"]
    named = [*(learned.get("levels", ()) for learned in recipe["learned"].values()), *recipe["binary"].values()]
    return {level for levels in named for level in levels or ()}


def model_keeps_a_trace(run: str) -> bool:
    """Whether the run's model still names a task or a level that only an erased subject had."""
    store = files.join(run, runs.SUBJECTS)
    return _is_sealed(store) and NAMED_IN_MODEL in Ragged(store).attrs


@contextmanager
def _rows(table: str) -> Iterator[tuple[list[str], Iterator[list[str]]]]:
    system, path = files.locate(table)
    with system.open(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as source:
        reader = csv.reader(source)
        yield next(reader, []), reader


def study_lists(run: str) -> set[str]:
    found = set()
    for name in LISTS.keys() & set(files.names(run)):
        with _rows(files.join(run, name)) as (header, _):
            if LISTS[name] <= set(header):
                found.add(name)
    return found


def _is_theirs(table: str, header: list[str], subject: str, site: str | None) -> Callable[[list[str]], bool]:
    if "subject" not in header:
        raise StoreError(f"{table} has been edited, and has no `subject` column. Delete it, and erase again.")
    keys = {"subject": subject} | ({"site": site} if site and "site" in header else {})
    wanted = [(header.index(name), guard(pa.array([value]))[0].as_py()) for name, value in keys.items()]
    return lambda row: all(row[place : place + 1] == [value] for place, value in wanted)


def _lists(table: str, subject: str, site: str | None) -> bool:
    with _rows(table) as (header, rows):
        return any(map(_is_theirs(table, header, subject, site), rows))


def _without_rows(table: str, subject: str, site: str | None) -> None:
    if not _lists(table, subject, site):
        return
    # The source closes first: Windows does not replace a file that is open.
    with files.writing(table) as target, _rows(table) as (header, rows):
        is_theirs = _is_theirs(table, header, subject, site)
        writer = csv.writer(codecs.getwriter("utf-8")(target, "surrogateescape"), lineterminator="\n")
        writer.writerow(header)
        writer.writerows(row for row in rows if not is_theirs(row))


def _replace(original: str, scrubbed: str, run: str) -> None:
    write_members(Ragged(scrubbed), run)
    files.remove(original)
    files.copy_tree(scrubbed, original, last=CHECKSUMS)
    files.give_access(original, files.access_of(scrubbed))
    files.remove(files.join(scrubbed, CHECKSUMS))
    files.remove(scrubbed)


def outside_files(run: str, subject: str | None = None) -> list[str]:
    """What was written from this run about single subjects, which erasing from it does not touch.

    For a published run, that is all that was written or saved from any run in its study's store.
    """
    keeper = outputs.keeper(run)
    copies = [place for link in uses.links(keeper, uses.RUN) for place in link.places if outputs.may_exist(place)]
    return sorted({*outputs.written_from(keeper, subject), *copies})


def erase_subject(address: str, subject: str, site: str | None, forget: Collection[str] = ()) -> dict[str, Any]:
    """From a cohort or a run, and from every run that came from it. `forget` names those that are gone."""
    subject, site = clean_label(subject), site and clean_label(site)
    dropped, from_cohort = {uses.real(run) for run in forget}, is_cohort(address)
    if not (from_cohort or folders.is_ours(address)):
        raise InputError(f"{address} is not a cohort, a run or a study file.")
    found, versions = reach(address, dropped), 0  # Erasing changes the fingerprints by which runs are known.
    if from_cohort:
        versions = erase.erase(address, subject, site)
        found = reach(address, dropped)  # A fit may have begun meanwhile.
    targets = found.runs if from_cohort else [uses.real(address), *found.runs]
    nowhere = not from_cohort and not any(_may_hold(run, subject, site) for run in targets)
    erased, problems = (0, []) if nowhere else _erase_from_runs(targets, subject, site)
    problems += [
        f"The run {run} cannot be reached. If it was moved, or is closed to you, erase from it there. "
        f"Then, or if it was deleted, repeat this with --forget {run}"
        for run in found.missing
    ] + [
        f"{run} has this id, but now holds a fit of other data, or belongs to the original of this copy. "
        f"Erase from it by name, or leave it out with --forget {run}"
        for run in found.doubtful
        if run_holds(run, subject, site)
    ]
    problems += [
        f"The model and report of {run} name a task or a category that only an erased subject had. "
        "Fit it again without them, with --overwrite, or delete it."
        for run in targets
        if model_keeps_a_trace(run)
    ]
    if nowhere and not (problems or forget):
        raise InputError(f"{address} has no subject '{subject}'. Check the id.", f"{address} has no such subject.")
    outside = {*outputs.written_from(address, subject), *(at for run in targets for at in outside_files(run, subject))}
    outside -= {*targets, *(files.join(run, name) for run in targets for name in study_lists(run))}
    result = {"versions": versions, "runs": erased, "outside": sorted(outside)}
    if problems:
        raise StoreError(
            "\n".join(["The erasure is not complete.", *problems, describe(result)]), "The erasure is not complete."
        )
    return result


def _erase_from_runs(targets: list[str], subject: str, site: str | None) -> tuple[int, list[str]]:
    """One run that is busy or damaged must not keep the subject in the others."""
    erased, problems = 0, []
    for run in targets:
        try:
            erased += erase_from_run(run, subject, site)
        except InputError:
            raise
        except (UserError, OSError) as error:
            problems.append(f"Could not erase from {run}: {error}")
    return erased, problems


def describe(result: dict[str, Any]) -> str:
    lines = [
        f"Erased from {result['versions']} cohort versions and {result['runs']} runs. "
        "Aggregates remain until the next fit."
    ]
    if outside := result.get("outside"):
        lines += ["These files may name the subject, and were not touched:", *(f"  {name}" for name in outside)]
    return "\n".join(lines)
