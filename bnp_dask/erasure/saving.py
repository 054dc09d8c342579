"""Copying a run to another folder, where erasure can still reach it."""

from bnp_dask.erasure.tables import study_lists
from bnp_dask.runs import folders, outputs, swap
from bnp_dask.runs.run import MODEL, SUBJECTS, SUMMARY, Run, is_finished
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores import checked, uses


def copy_run(run: Run, out: str, overwrite: bool) -> None:
    if uses.real(out) == uses.real(run.address):
        return
    outputs.check_output(out)
    alone = not is_finished(run.address)
    if alone and files.names(out) == [MODEL] and _same_model(run, out):
        return
    with folders.claimed(out):
        try:
            if is_finished(out) and not overwrite and Run(out).summary["identity"] != run.summary["identity"]:
                raise InputError(f"{out} holds another run. Choose another folder, or pass overwrite=True.")
            if not alone:
                _link(run, out)
            with folders.staging(out) as stage:
                _stage(run, stage, alone, study_lists(run.address) - set(files.names(out)))
            folders.install(out)
        except InputError:
            folders.release(out)
            raise
        folders.tidy(out)


def _same_model(run: Run, out: str) -> bool:
    return Run(out).summary["identity"] == run.summary["identity"]


def _link(run: Run, out: str) -> None:
    """Before anything is copied, so that an erasure finds even half a copy."""
    cohorts, fingerprint = outputs.cohorts_of(run.address), run.summary["fingerprint"]
    uses.note(outputs.keeper(run.address), uses.RUN, out, fingerprint)
    files.remove(files.join(out, uses.HIDDEN, uses.COHORT))
    for cohort in cohorts:
        uses.note(cohort, uses.RUN, out, fingerprint)
        uses.note(out, uses.COHORT, cohort)
    for link in uses.links(run.address, uses.FILE):  # A temporary run would take these with it.
        for place in link.places:
            uses.note(out, uses.FILE, place)


def _stage(run: Run, stage: str, alone: bool, lists: set[str]) -> None:
    names = [] if alone else folders.owned(run.address) | lists
    for name, source in ({name: run.path(name) for name in names} | {MODEL: run.model_address}).items():
        if name != SUMMARY:
            swap.copy(source, files.join(stage, name))
        if name in (MODEL, SUBJECTS):
            checked.verify(files.join(stage, name))
    if not alone:
        swap.copy(run.path(SUMMARY), files.join(stage, SUMMARY))
