"""One child's page: their patterns and plan, and their curve and forecast. It is never kept in a run."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bnp_dask.report.common.document import Opening, Page
from bnp_dask.report.common.pages import pages_of
from bnp_dask.report.page import page_address, syllabus_for
from bnp_dask.runs import outputs
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.queries import subject_table
from bnp_dask.runs.run import Run, is_run
from bnp_storage.erasure import sites_of
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.labels import clean_label, listed
from bnp_storage.stores import uses
from bnp_storage.stores.block import NO_SITE, Block

PRIVATE = "This page is about one person. Keep it with their record: erasing them from a cohort does not remove it."


def find_subject(run: Run, subject: str, site: str | None, subjects: Any = None) -> Block | None:
    """With their traits in the table of `subjects`, which may be all that is known of them."""
    child, table = _in_run(run, subject, site), subject_table(run, replace(run.layout, subjects=subjects))
    if table is None:
        return child
    if child is None:
        place = table.find(np.array([site or NO_SITE], object), np.array([clean_label(subject)], object))
        unknown = {MEMBERSHIP: np.full((1, len(run.ids)), np.nan)}
        return replace(table.everyone.take(place), per_subject=unknown) if place[0] >= 0 else None
    return table.onto(child)


def _in_run(run: Run, subject: str, site: str | None) -> Block | None:
    if run.subjects is None:
        raise InputError(f"{run.address} holds no subjects, only the model. Use the whole run folder.")
    subject = clean_label(subject)
    sites = sites_of(run.subjects, subject, site)
    if len(sites) > 1:
        raise InputError(f"The id '{subject}' is used at the sites {listed(sites)}. Choose one with --site.")
    if not sites:
        return None
    return run.subjects.read(run.subjects.find(np.array(sites, object), np.array([subject], object)))


def require_subject(run: Run, subject: str, site: str | None, subjects: Any = None) -> Block:
    if (child := find_subject(run, subject, site, subjects)) is None:
        where = f" at the site '{site}'" if site else ""
        raise InputError(f"{run.address} has no subject '{subject}'{where}. Ids are as in its members.csv.")
    return child


def render_subject(
    runs: Sequence[Run],
    subject: str,
    site: str | None = None,
    syllabus: Any = None,
    time: str | None = None,
    subjects: Any = None,
) -> str:
    if len({run.model for run in runs}) < len(runs):
        raise InputError(f"Both runs are of {runs[0].model}. --with takes a run of the other model.")
    # The same id at another site is another person, so the second run is held to the first one's site.
    site = require_subject(runs[0], subject, site, subjects).sites[0] or site
    openings, sections, order = [], [], syllabus_for(runs, syllabus)
    for run in sorted(runs, key=lambda run: run.model):
        if (child := find_subject(run, subject, site, subjects)) is None:
            openings.append(Opening(f"This child is not in the run of {run.model}."))
            continue
        opening, parts = pages_of(run.tree).describe_subject(run, child, order, time)
        openings.append(opening)
        sections += parts
    return Page(subject, f"An individual page{f' · {site}' if site else ''}", openings, {"": sections}, PRIVATE).html()


def write_subject_page(
    runs: Sequence[Run],
    subject: str,
    out: files.Address,
    site: str | None = None,
    syllabus: Any = None,
    time: str | None = None,
    subjects: Any = None,
) -> None:
    address = page_address(out)
    place = uses.real(address)
    if any(place.startswith(f"{uses.real(run.address)}/") for run in runs) or is_run(posixpath.dirname(place)):
        raise InputError(
            f"--out {out} is inside a run folder, where erasure would miss this child's page. Put it elsewhere."
        )
    outputs.check_output(address, syllabus, subjects)
    page = render_subject(runs, subject, site, syllabus, time, subjects)
    outputs.note_output(address, list(runs), subject=clean_label(subject))
    files.write_bytes(address, page.encode())
