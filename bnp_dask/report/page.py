"""A run's report, from its `model.zarr` alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from bnp_dask.patterns.syllabus import Syllabus, read_syllabus
from bnp_dask.report.common.document import Page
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
    """Each model's report is imported only when it is needed, since that of trajectories loads formulaic."""
    summary = tree.attrs["summary"]
    if summary["model"] == "patterns":
        from bnp_dask.report.patterns import sections as pattern_report

        if at or time:
            raise InputError("--at and --time apply to trajectories, and this is a run of patterns.")
        title, subtitle = pattern_report.TITLE, pattern_report.subtitle(summary)
        opening, sections = pattern_report.opening(tree), pattern_report.sections(tree, syllabus)
    else:
        from bnp_dask.report.trajectories import sections as class_report

        title, subtitle = class_report.TITLE, class_report.subtitle(summary)
        opening, sections = class_report.opening(tree), class_report.sections(tree, at, time)
    *findings, methods = sections
    sites = site_sections(tree) if with_sites else []
    return Page(title, subtitle, [opening], {"": [*findings, *sites, methods]})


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
    run = next((run for run in runs if run.model == "patterns"), runs[0])
    run.require("patterns", "A syllabus")
    return read_syllabus(source, run.tree["draws"].attrs["tasks"])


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
