"""Erasing a subject from runs. Aggregates remain until the next fit."""

from bnp_dask import fitting, runs
from bnp_dask.engine.loop import WORK
from bnp_dask.members import write_members
from bnp_storage import erase, files
from bnp_storage.checked import CHECKSUMS
from bnp_storage.cohort import is_cohort
from bnp_storage.errors import InputError
from bnp_storage.ragged import Ragged
from bnp_storage.uses import uses

SCRUBBED = "subjects.scrubbed.zarr"


def erase_from_run(run: str, subject: str, site: str | None) -> bool:
    """Remove the subject from `subjects.zarr` and `members.csv`, and delete any checkpoint.

    After an interruption, calling it again finishes the work. Returns whether they were there.
    """
    original, scrubbed = files.join(run, runs.SUBJECTS), files.join(run, SCRUBBED)
    fitting.tidy(run)
    if interrupted := files.exists(files.join(scrubbed, CHECKSUMS)):
        _replace(original, scrubbed, run)
    if not files.exists(files.join(original, CHECKSUMS)):
        files.remove(original)
        return interrupted
    if not erase.sites_of(Ragged(original), subject, site):
        return interrupted
    erase.without_subject(Ragged(original), scrubbed, subject, site)
    _replace(original, scrubbed, run)
    return True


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
        raise InputError(
            f"{address} has no subject '{subject}'. Check the id.", f"{address} has no such subject."
        )
    return {"versions": 0, "runs": 1}
