"""Erasing a subject from a cohort or a run, and from every run that came from it."""

from collections.abc import Collection

from bnp_dask.erasure.from_runs import erase_from_run, may_hold, model_keeps_a_trace, run_holds
from bnp_dask.erasure.reach import reach
from bnp_dask.erasure.result import Erasure, describe
from bnp_dask.erasure.tables import study_lists
from bnp_dask.runs import folders, outputs
from bnp_storage.erasure import erase
from bnp_storage.errors import InputError, StoreError, UserError
from bnp_storage.io import files
from bnp_storage.labels import clean_label
from bnp_storage.stores import uses
from bnp_storage.stores.cohort import is_cohort


def outside_files(run: str, subject: str | None = None) -> list[str]:
    """What was written from this run about single subjects, which erasing from it does not touch.

    For a published run, that is all that was written or saved from any run in its study's store.
    """
    keeper = outputs.keeper(run)
    copies = [place for link in uses.links(keeper, uses.RUN) for place in link.places if outputs.may_exist(place)]
    return sorted({*outputs.written_from(keeper, subject), *copies})


def erase_subject(address: str, subject: str, site: str | None, forget: Collection[str] = ()) -> Erasure:
    """`forget` names the runs that are gone."""
    subject, site = clean_label(subject), site and clean_label(site)
    dropped, from_cohort = {uses.real(run) for run in forget}, is_cohort(address)
    if not (from_cohort or folders.is_ours(address)):
        raise InputError(f"{address} is not a cohort, a run or a study file.")
    found, versions = reach(address, dropped), 0  # Erasing changes the fingerprints by which runs are known.
    if from_cohort:
        versions = erase(address, subject, site)
        found = reach(address, dropped)  # A fit may have begun meanwhile.
    targets = found.runs if from_cohort else [uses.real(address), *found.runs]
    nowhere = not from_cohort and not any(may_hold(run, subject, site) for run in targets)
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
    result = Erasure(versions=versions, runs=erased, outside=sorted(outside))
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
