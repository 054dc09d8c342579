"""A run's report, from its `model.zarr` alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from bnp_dask.models import MODELS, PATTERNS
from bnp_dask.patterns.results.schema import TASKS
from bnp_dask.patterns.syllabus import Syllabus, read_syllabus
from bnp_dask.report.common.canvas import Chart, Panel
from bnp_dask.report.common.document import Page, Section
from bnp_dask.report.common.marks import name_axes
from bnp_dask.report.common.names import dateline, presented
from bnp_dask.report.common.pages import Reading, pages_of
from bnp_dask.report.common.sites import site_sections, site_verdict
from bnp_dask.runs import folders, outputs
from bnp_dask.runs.run import REPORT, Run
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores import uses

SITES = "Sites"


def run_page(
    tree: xr.DataTree, syllabus: Syllabus | None = None, at: Mapping[str, Any] | None = None, time: str | None = None
) -> Page:
    tree = presented(tree, syllabus)
    page = pages_of(tree).run_page(tree, syllabus, at, time)
    (opening,), (*findings, methods) = page.openings, page.parts[""]
    parts = {"": [*findings, *site_sections(tree, SITES), methods]}
    return replace(page, openings=[replace(opening, sites=site_verdict(tree))], parts=parts, dated=dateline(tree))


def render_run(
    tree: xr.DataTree, syllabus: Syllabus | None = None, at: Mapping[str, Any] | None = None, time: str | None = None
) -> str:
    return run_page(tree, syllabus, at, time).html()


def rehearse(model: str) -> None:
    """Load the code, fonts and template that a first report would wait for."""
    MODELS[model].load("pages")
    xr.DataArray([0.0])
    chart = Chart("", [Panel("", lambda axes: name_axes(axes, "x", "x"))])
    Page("", "", [], {"": [Section("", [chart])]}).html()


def tree_of(run: Run, reading: Reading) -> xr.DataTree:
    return presented(run.tree, reading.syllabus, reading.names.get(run.model), reading.publication)


def reading_for(
    runs: Sequence[Run], syllabus: Any = None, names: Mapping[Any, str] | None = None, **flags: Any
) -> Reading:
    """The syllabus is read in the spelling of whichever run is one of patterns. `names` are the first run's."""
    order = None
    if syllabus is not None:
        run = next((run for run in runs if run.model == PATTERNS.name), runs[0])
        run.require(PATTERNS.name, "A syllabus")
        order = read_syllabus(syllabus, TASKS.read(run.tree))
    return Reading(syllabus=order, source=syllabus, names={runs[0].model: names or {}}, **flags)


def write_report(run: Run, out: files.Address | None, reading: Reading) -> str:
    """To `out`, or else over the run's own report. Returns the file's address."""
    if out is None and run.address == run.model_address:
        raise InputError(f"{run.address} is only the model, and has no place for a report. Give --out.")
    address = run.path(REPORT) if out is None else page_address(out)
    if uses.real(address) != uses.real(run.path(REPORT)):
        outputs.check_output(address, reading.source)
    elif folders.study_of(run.address):
        raise InputError(f"{run.address} is a study's published run, which never changes. Give --out, outside it.")
    else:
        outputs.spare_inputs(address, reading.source)
    files.write_bytes(address, render_run(tree_of(run, reading), reading.syllabus, reading.at, reading.time).encode())
    return address


def page_address(out: files.Address) -> str:
    """The ending keeps a slip of the keyboard from replacing data, or a run's own files."""
    if not str(out).lower().endswith((".html", ".htm")):
        raise InputError(f"A page is HTML, so --out {out} must end in .html.")
    return files.absolute(out)
