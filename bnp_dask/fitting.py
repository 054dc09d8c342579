"""A fit from start to finish, for either model: read, choose workers, run, write the run folder."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from bnp_dask import runs
from bnp_dask.engine.loop import WORK, Engine, Home
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.job import Job, Outcome
from bnp_dask.members import write_subjects
from bnp_dask.runs import Run
from bnp_dask.settings import Compute
from bnp_storage import checked, checkpoints, files
from bnp_storage.cohort import is_cohort, open_cohort
from bnp_storage.csv_out import write_csv
from bnp_storage.digests import digest_json
from bnp_storage.errors import InputError, UserError
from bnp_storage.layout import Layout
from bnp_storage.ragged import Ragged
from bnp_storage.uses import note_use

LIBRARIES = ("bnp-dask", "numpy", "scipy", "numba", "pandas", "xarray", "zarr", "distributed")


def fit(
    job: Job,
    data: Any,
    out: files.Address,
    layout: Layout,
    compute: Compute,
    progress: Progress,
    overwrite: bool = False,
) -> Run:
    """Fit `data`, a table or a cohort, or resume the interrupted fit in `out`."""
    out = files.absolute(out)
    claim(out)
    try:
        cohort = Cohort(sites_of(read(job, data, files.join(out, WORK, "cohort"), layout)))
        if files.exists(files.join(out, runs.SUMMARY)) and not overwrite:
            if Run(out).summary["identity"] != identify(job, cohort):
                raise InputError(
                    f"{out} holds a finished run made from other data or settings. "
                    "Choose another --out, or pass --overwrite."
                )
            progress.say(f"{out} already holds this fit.")
            tidy(out)
            return Run(out)
        with pooled_runner(compute, job.memory(cohort), out, progress) as runner:
            run = fit_cohort(job, cohort, {POOLED: Home(runner, out)}, layout, compute.checkpoint_seconds, progress)
    except UserError:
        if not files.exists(files.join(out, checkpoints.FOLDER)):
            _abandon(out)
        raise
    if is_cohort(data):
        note_use(data, out)
    return run


def open_data(model: str, data: Any, ingest: Callable[[], Ragged]) -> Ragged:
    """A cohort as it is, or a table through `ingest`."""
    store = open_cohort(data) if is_cohort(data) else ingest()
    if store.attrs["kind"] != runs.KINDS[model]:
        raise InputError(f"{data} is a cohort of {store.attrs['kind']}, and {model} need {runs.KINDS[model]}.")
    return store


def read(job: Job, data: Any, scratch: str, layout: Layout) -> Ragged:
    store = open_data(job.model, data, lambda: job.ingest(data, scratch, layout))
    if not store.n_subjects:
        raise InputError(f"{data} holds no subjects.")
    return store


def identify(job: Job, cohort: Cohort) -> str:
    """The same for two fits exactly if they must give the same answer."""
    what = [
        job.model,
        cohort.fingerprint,
        asdict(job.settings) | {"prior": job.prior_fingerprint},
        job.earlier_identity,
    ]
    return digest_json(what)


def fit_cohort(
    job: Job, cohort: Cohort, homes: dict[str, Home], layout: Layout, checkpoint_seconds: float, progress: Progress
) -> Run:
    out, identity, start = homes[POOLED].run, identify(job, cohort), time.monotonic()
    with Engine(cohort, homes, job.model, progress, type(job).__module__) as engine:
        engine.reserve(job.memory(cohort))
        outcome = job.fit(engine, f"{identity}-{version('bnp-dask')}", checkpoint_seconds, layout)
        files.remove(files.join(out, runs.SUMMARY))
        engine.vacate()
        write_subjects(engine, outcome.shards, job.model, outcome.ids, outcome.label)
        engine.report("finished")
    summary = {
        "format": files.FORMAT,
        "model": job.model,
        "n_components": len(outcome.ids),
        "components": outcome.ids.tolist(),
        "last_component_id": int(outcome.ids.max(initial=job.last_id)),
        "n_subjects": cohort.n_subjects,
        "n_observations": cohort.n_rows,
        "sites": {name: site.n_subjects for name, site in cohort.sites.items() if name},
        **outcome.summary,
        "rounds": engine.round,
        "resumed_from_round": engine.resumed_from_round,
        "seconds": {"fit": round(time.monotonic() - start, 2), "rounds": round(engine.round_seconds, 2)},
        "settings": asdict(job.settings),
        "layout": asdict(layout),
        "versions": {name: version(name) for name in LIBRARIES},
        "fingerprint": cohort.fingerprint,
        "identity": identity,
    }
    _write(out, outcome, json.loads(json.dumps(summary)))
    for name, home in homes.items():
        home.runner.call(tidy, home.run) if name != POOLED else tidy(out)
    for caution in summary["cautions"]:
        progress.say(f"Note: {caution}")
    return Run(out)


def _write(out: str, outcome: Outcome, summary: dict[str, Any]) -> None:
    from bnp_dask.report.page import render_run

    outcome.tree.attrs["summary"] = summary
    checked.write_tree(files.join(out, runs.MODEL), outcome.tree)
    for name in runs.TABLES:
        files.remove(files.join(out, f"{name}.csv"))
    for name, table in outcome.tables.items():
        write_csv(files.join(out, f"{name}.csv"), table)
    files.write_bytes(files.join(out, runs.REPORT), render_run(outcome.tree).encode())
    files.write_json(files.join(out, runs.SUMMARY), summary)


def copy_run(run: Run, out: str, overwrite: bool) -> None:
    if out == run.address:
        return
    if runs.is_run(out) and not overwrite and Run(out).summary["identity"] != run.summary["identity"]:
        raise InputError(f"{out} holds another run. Choose another folder, or pass overwrite=True.")
    claim(out)
    for name in (runs.SUMMARY, runs.MODEL, runs.SUBJECTS, *(f"{table}.csv" for table in runs.TABLES)):
        files.remove(files.join(out, name))
    if runs.is_model(run.address):
        files.copy_tree(run.address, files.join(out, runs.MODEL), last=checked.CHECKSUMS)
    else:
        files.copy_tree(run.address, out, last=runs.SUMMARY)
    tidy(out)


def claim(out: str) -> None:
    """A fit deletes its own scratch files, so it never shares a folder with anything else."""
    system, path = files.locate(out)
    present = [name for name in files.names(out) if name == WORK or not name.startswith(".")]
    if system.isfile(path) or (present and WORK not in present and not runs.is_run(out)) or runs.is_model(out):
        raise InputError(f"{out} holds something that is not a run. Choose a new or empty folder.")
    files.write_bytes(files.join(out, WORK, "README"), b"Scratch files of an unfinished fit.\n")


def tidy(out: str) -> None:
    """Delete the scratch files, and whatever a killed process left half written."""
    drafts = [name for name in files.names(out) if name.startswith(".") and name.endswith(".draft")]
    for name in (checkpoints.FOLDER, f"{checkpoints.FOLDER}.first", *drafts, WORK):
        files.remove(files.join(out, name))


def _abandon(out: str) -> None:
    if files.names(out) == [WORK] or runs.is_run(out):
        tidy(out)
    if files.is_local(out):
        with suppress(OSError):
            os.rmdir(out)


@contextmanager
def scratch() -> Iterator[str]:
    """A private folder for a cohort that is only needed during one command."""
    with tempfile.TemporaryDirectory(prefix="bnp-dask-") as folder:
        yield files.join(folder, "cohort")
