"""Erasing a subject from runs. Aggregates remain until the next fit."""

import codecs
import csv

import pyarrow as pa

from bnp_dask import fitting, runs
from bnp_dask.engine.loop import WORK
from bnp_dask.members import write_members
from bnp_storage import erase, files
from bnp_storage.checked import CHECKSUMS
from bnp_storage.cohort import is_cohort
from bnp_storage.errors import InputError
from bnp_storage.formula_guard import guard
from bnp_storage.labels import clean_label
from bnp_storage.ragged import Ragged
from bnp_storage.uses import uses

SCRUBBED = "subjects.scrubbed.zarr"
PLAN, MOVED = LISTS = "plan.csv", "moved.csv"
"""What a study writes about single subjects, beside `members.csv`."""


def run_holds(run: str, subject: str, site: str | None) -> bool:
    original = files.join(run, runs.SUBJECTS)
    return files.exists(files.join(original, CHECKSUMS)) and bool(erase.sites_of(Ragged(original), subject, site))


def erase_from_run(run: str, subject: str, site: str | None) -> bool:
    """Remove the subject from `subjects.zarr` and every table of subjects, and delete any checkpoint.

    After an interruption, calling it again finishes the work. Returns whether they were there.
    """
    original, scrubbed = files.join(run, runs.SUBJECTS), files.join(run, SCRUBBED)
    subject, site = clean_label(subject), site and clean_label(site)
    fitting.tidy(run)
    if interrupted := files.exists(files.join(scrubbed, CHECKSUMS)):
        _replace(original, scrubbed, run)
    if not files.exists(files.join(original, CHECKSUMS)):
        files.remove(original)
        return interrupted
    if not run_holds(run, subject, site):
        return interrupted
    if len(erase.sites_of(Ragged(original), subject, site)) == 1:  # The next step refuses an id at several sites.
        for name in LISTS:
            _without_rows(files.join(run, name), subject, site)
    erase.without_subject(Ragged(original), scrubbed, subject, site)
    _replace(original, scrubbed, run)
    return True


def _without_rows(table: str, subject: str, site: str | None) -> None:
    if not files.exists(table):
        return
    keys = {"subject": subject} | ({"site": site} if site else {})
    written = {name: guard(pa.array([value]))[0].as_py() for name, value in keys.items()}
    system, path = files.locate(table)
    with system.open(path, "rt", encoding="utf-8", newline="") as source, files.writing(table) as target:
        reader = csv.reader(source)
        header = next(reader)
        wanted = [(header.index(name), value) for name, value in written.items() if name in header]
        writer = csv.writer(codecs.getwriter("utf-8")(target), lineterminator="\n")
        writer.writerow(header)
        writer.writerows(row for row in reader if any(row[place] != value for place, value in wanted))


def _replace(original: str, scrubbed: str, run: str) -> None:
    write_members(Ragged(scrubbed), run)
    files.remove(original)
    files.copy_tree(scrubbed, original, last=CHECKSUMS)
    files.remove(files.join(scrubbed, CHECKSUMS))
    files.remove(scrubbed)


def erase_subject(address: str, subject: str, site: str | None) -> dict[str, int]:
    """From a cohort and the runs that were fitted from it, or from one run."""
    if is_cohort(address):
        versions = erase.erase(address, subject, site)
        ours = [run for run in uses(address) if runs.is_run(run) or files.exists(files.join(run, WORK))]
        return {"versions": versions, "runs": sum(erase_from_run(run, subject, site) for run in ours)}
    if not runs.is_run(address):
        raise InputError(f"{address} is not a cohort, a run or a study file.")
    if not erase_from_run(address, subject, site):
        raise InputError(f"{address} has no subject '{subject}'. Check the id.", f"{address} has no such subject.")
    return {"versions": 0, "runs": 1}
