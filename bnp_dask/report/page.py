"""A run's report, from its `model.zarr` alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from bnp_dask.models import PATTERNS
from bnp_dask.patterns.results.schema import TASKS
from bnp_dask.patterns.syllabus import Syllabus, read_syllabus
from bnp_dask.report.common.document import Page
from bnp_dask.report.common.pages import pages_of
from bnp_dask.report.common.sites import site_sections
from bnp_dask.runs import folders, outputs
from bnp_dask.runs.run import REPORT, Run
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores import uses


def run_page(
    tree: xr.DataTree,
    syllabus: Syllabus | None = None,
    at: Mapping[str, Any] | None = None,
    time: str | None = None,
    with_sites: bool = True,
) -> Page:
    page = pages_of(tree).run_page(tree, syllabus, at, time)
    *findings, methods = page.parts[""]
    sites = site_sections(tree) if with_sites else []
    return replace(page, parts={"": [*findings, *sites, methods]})


def render_run(
    tree: xr.DataTree, syllabus: Syllabus | None = None, at: Mapping[str, Any] | None = None, time: str | None = None
) -> str:
    return run_page(tree, syllabus, at, time).html()


def rewrite_report(run: Run, syllabus: Syllabus | None = None) -> None:
    files.write_bytes(run.path(REPORT), render_run(run.tree, syllabus).encode())


def syllabus_for(runs: Sequence[Run], source: Any) -> Syllabus | None:
    """A table of tasks, read in the spelling of whichever run is one of patterns."""
    if source is None:
        return None
    run = next((run for run in runs if run.model == PATTERNS.name), runs[0])
    run.require(PATTERNS.name, "A syllabus")
    return read_syllabus(source, TASKS.read(run.tree))


def write_report(
    run: Run, out: files.Address | None, syllabus: Any, at: Mapping[str, Any] | None, time: str | None
) -> str:
    """To `out`, or else over the run's own report. Returns the file's address."""
    if out is None and run.address == run.model_address:
        raise InputError(f"{run.address} is only the model, and has no place for a report. Give --out.")
    address = run.path(REPORT) if out is None else page_address(out)
    if uses.real(address) != uses.real(run.path(REPORT)):
        outputs.check_output(address, syllabus)
    elif folders.study_of(run.address):
        raise InputError(f"{run.address} is a study's published run, which never changes. Give --out, outside it.")
    else:
        outputs.spare_inputs(address, syllabus)
    files.write_bytes(address, render_run(run.tree, syllabus_for([run], syllabus), at, time).encode())
    return address


def page_address(out: files.Address) -> str:
    """The ending keeps a slip of the keyboard from replacing data, or a run's own files."""
    if not str(out).lower().endswith((".html", ".htm")):
        raise InputError(f"A page is HTML, so --out {out} must end in .html.")
    return files.absolute(out)
