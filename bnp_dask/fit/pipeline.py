"""A fit from start to finish, for either model: read, choose workers, run, write the run folder."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from bnp_dask.engine.loop import WORK, Engine, Home
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.fit.job import FitResult, Job
from bnp_dask.runs import folders, outputs
from bnp_dask.runs import run as runs
from bnp_dask.runs.folders import claim, tidy
from bnp_dask.runs.members import write_subjects
from bnp_dask.runs.run import Run, table_node
from bnp_dask.runs.swap import STAGE
from bnp_dask.settings import Compute
from bnp_storage.errors import InputError, StoreError, UserError
from bnp_storage.io import files
from bnp_storage.io.csv_out import write_csv
from bnp_storage.io.digests import digest_json
from bnp_storage.layout import Layout
from bnp_storage.stores import checked, uses
from bnp_storage.stores.cohort import is_cohort, open_cohort
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.encoding import showing_guesses

__all__ = ["claim", "fit", "fit_cohort", "identify", "open_data", "read", "scratch", "tidy"]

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
    outputs.check_output(out)
    with folders.claimed(out):
        record = None
        try:
            for name in (WORK, *folders.owned(out)):
                outputs.spare_inputs(files.join(out, name), data)
            rows = read(job, data, files.join(out, WORK, "cohort"), layout)
            cohort = Cohort(sites_of(rows))
            identity = identify(job, cohort)
            held = Run(out).summary["identity"] if runs.is_finished(out) and not overwrite else None
            if held not in (None, identity):
                raise InputError(
                    f"{out} holds a finished run made from other data or settings. "
                    "Choose another --out, or pass --overwrite."
                )
            if is_cohort(data):
                record = _link(data, out, cohort, progress)
                if open_cohort(data).fingerprint != rows.fingerprint:  # An erasure may have missed the link.
                    raise StoreError(f"{data} changed as the fit began. Run it again.")
            if held:
                progress.say(f"{out} already holds this fit.")
            elif _staged_identity(out) == identity:
                folders.install(out)
            else:
                folders.check_checkpoints(out)
                with pooled_runner(compute, job.memory(cohort), out, progress) as runner:
                    fit_cohort(job, cohort, {POOLED: Home(runner, out)}, layout, compute.checkpoint_seconds, progress)
        except UserError:
            folders.release(out)
            if record and not folders.is_ours(out):
                files.remove(record)
            raise
        if not (held or is_cohort(data)):
            files.remove(files.join(out, uses.HIDDEN, uses.COHORT))
        tidy(out)
        return Run(out)


def _link(source: str, out: str, cohort: Cohort, progress: Progress) -> str | None:
    """Before the fit writes about anyone, so that erasure reaches it even if it is killed."""
    files.remove(files.join(out, uses.HIDDEN, uses.COHORT))
    uses.note(out, uses.COHORT, source)
    if not (record := uses.note(source, uses.RUN, out, cohort.fingerprint)):
        progress.say(f"Note: {source} is read-only, so erasing a subject from it will not reach this run.")
    return record


def _staged_identity(out: str) -> str | None:
    summary = files.join(out, STAGE, runs.SUMMARY)
    return files.read_json(summary)["identity"] if files.exists(summary) else None


def open_data(model: str, data: Any, ingest: Callable[[], Ragged]) -> Ragged:
    """A cohort as it is, or a table through `ingest`."""
    with showing_guesses():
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
    with folders.staging(out) as stage, Engine(cohort, homes, job.model, progress, type(job).__module__) as engine:
        engine.reserve(job.memory(cohort))
        outcome = job.fit(engine, f"{identity}-{version('bnp-dask')}", checkpoint_seconds, layout)
        engine.vacate()
        write_subjects(engine, outcome.shards, job.model, outcome.ids, outcome.label, stage)
        engine.report("finished")
        summary = _summarise(job, cohort, outcome, engine, layout, time.monotonic() - start)
        _write(stage, outcome, json.loads(json.dumps(summary)))
    folders.install(out)
    for name, home in homes.items():
        home.runner.call(tidy, home.run) if name != POOLED else tidy(out)
    for caution in summary["cautions"]:
        progress.say(f"Note: {caution}")
    return Run(out)


def _summarise(
    job: Job, cohort: Cohort, outcome: FitResult, engine: Engine, layout: Layout, seconds: float
) -> dict[str, Any]:
    return {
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
        "seconds": {"fit": round(seconds, 2), "rounds": round(engine.round_seconds, 2)},
        "settings": asdict(job.settings),
        "layout": asdict(layout),
        "versions": {name: version(name) for name in LIBRARIES},
        "fingerprint": cohort.fingerprint,
        "identity": identify(job, cohort),
    }


def _write(out: str, outcome: FitResult, summary: dict[str, Any]) -> None:
    from bnp_dask.report.page import render_run

    outcome.tree.attrs["summary"] = summary
    outcome.tree["tables"] = table_node(outcome.tables)
    checked.write_tree(files.join(out, runs.MODEL), outcome.tree)
    for name, table in outcome.tables.items():
        write_csv(files.join(out, f"{name}.csv"), table)
    files.write_bytes(files.join(out, runs.REPORT), render_run(outcome.tree).encode())
    files.write_json(files.join(out, runs.SUMMARY), summary)


@contextmanager
def scratch() -> Iterator[str]:
    """A private folder for a cohort that is only needed during one command."""
    with tempfile.TemporaryDirectory(prefix="bnp-dask-") as folder:
        yield files.join(folder, "cohort")
