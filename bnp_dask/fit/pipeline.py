"""A fit from start to finish, for either model: read, choose workers, run, write the run folder."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import date, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from bnp_dask.engine.loop import WORK, Engine, Home
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.fit.job import FitResult, Job
from bnp_dask.fit.reading import locating, read, saved_at, unmatched
from bnp_dask.models import MODELS
from bnp_dask.runs import folders, outputs
from bnp_dask.runs.members import write_subjects
from bnp_dask.runs.per_subject import SubjectTables
from bnp_dask.runs.run import MODEL, REPORT, SUMMARY, Run, is_finished, table_node
from bnp_dask.runs.summary import RunSummary
from bnp_dask.runs.swap import STAGE
from bnp_dask.settings import Compute
from bnp_dask.wording import counted
from bnp_storage.errors import InputError, StoreError, UserError
from bnp_storage.io import files
from bnp_storage.io.digests import digest_json
from bnp_storage.layout import Layout
from bnp_storage.stores import checked, uses
from bnp_storage.stores.cohort import is_cohort, open_cohort
from bnp_storage.tables.csv_out import write_csv

if TYPE_CHECKING:
    import xarray as xr

Renderer = Callable[["xr.DataTree"], str]
"""Makes a stored model's report."""
READING, WRITING = "reading the data", "writing the results"
LIBRARIES = ("bnp-dask", "numpy", "scipy", "numba", "pandas", "xarray", "zarr", "distributed")


def fit(
    job: Job,
    data: Any,
    out: files.Address,
    layout: Layout,
    compute: Compute,
    progress: Progress,
    render: Renderer,
    overwrite: bool = False,
) -> Run:
    """Fit `data`, a table or a cohort, or resume the interrupted fit in `out`."""
    out = files.absolute(out)
    outputs.check_output(out)
    with locating(data, layout), folders.claimed(out):
        record = None
        try:
            for name in (WORK, *folders.owned(out)):
                outputs.spare_inputs(files.join(out, name), data, layout.subjects)
            began_as = is_cohort(data) and open_cohort(data).fingerprint
            cohort = Cohort(sites_of(read(job, data, files.join(out, WORK, "cohort"), layout)))
            identity, saved = identify(job, cohort), saved_at(data)
            held = Run(out).summary["identity"] if is_finished(out) and not overwrite else None
            if held not in (None, identity):
                raise InputError(
                    f"{out} holds a finished run made from other data or settings. "
                    "Choose another --out, or pass --overwrite."
                )
            if is_cohort(data):
                record = _link(data, out, cohort, progress)
                if open_cohort(data).fingerprint != began_as:  # An erasure may have missed the link.
                    raise StoreError(f"{data} changed as the fit began. Run it again.")
            if held:
                progress.say(f"{out} already holds this fit.")
            elif _staged_identity(out) == identity:
                folders.install(out)
            else:
                folders.check_checkpoints(out)
                with pooled_runner(compute, job.memory(cohort), out, progress) as runner:
                    locations = {POOLED: Home(runner, out)}
                    fit_cohort(job, cohort, locations, layout, compute.checkpoint_seconds, progress, render, saved)
        except UserError:
            folders.release(out)
            if record and not folders.is_ours(out):
                files.remove(record)
            raise
        if not (held or is_cohort(data)):
            files.remove(files.join(out, uses.HIDDEN, uses.COHORT))
        folders.tidy(out)
        return Run(out)


def _link(source: str, out: str, cohort: Cohort, progress: Progress) -> str | None:
    """Before the fit writes about anyone, so that erasure reaches it even if it is killed."""
    files.remove(files.join(out, uses.HIDDEN, uses.COHORT))
    uses.note(out, uses.COHORT, source)
    if not (record := uses.note(source, uses.RUN, out, cohort.fingerprint)):
        progress.say(f"Note: {source} is read-only, so erasing a subject from it will not reach this run.")
    return record


def _staged_identity(out: str) -> str | None:
    summary = files.join(out, STAGE, SUMMARY)
    return files.read_json(summary)["identity"] if files.exists(summary) else None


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
    job: Job,
    cohort: Cohort,
    locations: dict[str, Home],
    layout: Layout,
    checkpoint_seconds: float,
    progress: Progress,
    render: Renderer,
    saved: datetime | None,
    report: str | None = None,
) -> Run:
    """`saved` is when the newest of the data's files was. `report` is where it will be, if not in the run."""
    out, identity, start = locations[POOLED].run, identify(job, cohort), time.monotonic()
    with Engine(cohort, locations, job.model, progress, type(job).__module__) as engine:
        with folders.staging(out) as stage:
            engine.stages = (READING, *job.stages, WRITING)
            engine.report(READING)
            engine.reserve(job.memory(cohort))
            result = job.fit(engine, f"{identity}-{version('bnp-dask')}", checkpoint_seconds, layout)
            engine.release_all()
            engine.report(WRITING)
            tables = SubjectTables(MODELS[job.model], result.ids.tolist(), result.extras)
            summary = _summarise(job, cohort, result, engine, layout, time.monotonic() - start, saved)
            summary = result.tree.attrs["summary"] = json.loads(json.dumps(summary))
            result.tree["tables"] = table_node(result.tables)
            with ThreadPoolExecutor(1) as beside:  # Drawing is all Python, and the subjects' files hardly any.
                page = beside.submit(render, result.tree)
                write_subjects(engine, result.shards, tables, result.label, stage)
                _write(stage, result, summary, page.result)
        folders.install(out)
        found = counted(len(result.ids), MODELS[job.model].noun)
        engine.conclude(
            f"{found} in {counted(cohort.n_subjects, 'subject')}. Report: {report or files.join(out, REPORT)}"
        )
    for name, location in locations.items():
        location.runner.call(folders.tidy, location.run) if name != POOLED else folders.tidy(out)
    for caution in summary["cautions"]:
        progress.say(f"Note: {caution}")
    return Run(out)


def _summarise(
    job: Job, cohort: Cohort, result: FitResult, engine: Engine, layout: Layout, seconds: float, saved: datetime | None
) -> RunSummary:
    return {
        "format": files.FORMAT,
        "model": job.model,
        "n_components": len(result.ids),
        "components": result.ids.tolist(),
        "last_component_id": int(result.ids.max(initial=job.last_id)),
        "n_subjects": cohort.n_subjects,
        "n_observations": cohort.n_rows,
        "sites": {name: site.n_subjects for name, site in cohort.sites.items() if name},
        **result.summary,
        "cautions": [*unmatched(cohort), *result.summary["cautions"]],
        "unmatched": dict(cohort.unmatched),
        "dates": {"data": str(saved.astimezone().date()) if saved else None, "fitted": str(date.today())},
        "rounds": engine.round,
        "resumed_from_round": engine.resumed_from_round,
        "seconds": {"fit": round(seconds, 2), "rounds": round(engine.round_seconds, 2)},
        "settings": asdict(job.settings),
        "layout": asdict(replace(layout, subjects=None)),
        "versions": {name: version(name) for name in LIBRARIES},
        "fingerprint": cohort.fingerprint,
        "identity": identify(job, cohort),
    }


def _write(out: str, result: FitResult, summary: RunSummary, page: Callable[[], str]) -> None:
    checked.write_tree(files.join(out, MODEL), result.tree)
    for name, table in result.tables.items():
        write_csv(files.join(out, f"{name}.csv"), table)
    files.write_bytes(files.join(out, REPORT), page().encode())
    files.write_json(files.join(out, SUMMARY), summary)
