"""Children's own pages: their plan and patterns, and their curve and forecast. They are never kept in a run."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bnp_dask.report.common.document import Opening, Page
from bnp_dask.report.common.names import dateline
from bnp_dask.report.common.pages import Portrait, Reading, pages_of
from bnp_dask.report.page import page_address, tree_of
from bnp_dask.runs import outputs
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.queries import subject_table
from bnp_dask.runs.run import Run, is_run
from bnp_storage.erasure import at_several_sites, sites_of
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.labels import clean_label
from bnp_storage.shapes.subjects import SubjectTable
from bnp_storage.stores import uses
from bnp_storage.stores.block import NO_SITE, Block

PRIVATE = "This page is about one person. Keep it with their record: erasing them from a cohort does not remove it."


def _blocks(run: Run, table: SubjectTable | None, sites: np.ndarray, subjects: np.ndarray) -> Iterator[tuple]:
    """Those who are in the run, then those who are only in the table; each with their places among `subjects`."""
    store = run.require_subjects()
    positions = store.find(sites if store.has_sites else np.full(len(sites), NO_SITE, object), subjects)
    if len(fitted := np.flatnonzero(positions >= 0)):
        fitted = fitted[np.argsort(positions[fitted])]
        yield fitted, table.onto(store.read(positions[fitted])) if table else store.read(positions[fitted])
    if table and len(waiting := np.flatnonzero((positions < 0) & ((rows := table.find(sites, subjects)) >= 0))):
        unknown = {MEMBERSHIP: np.full((len(waiting), len(run.ids)), np.nan)}
        yield waiting, replace(table.everyone.take(rows[waiting]), sites=sites[waiting], per_subject=unknown)


def subject_pages(
    runs: Sequence[Run],
    tables: Sequence[SubjectTable | None],
    sites: np.ndarray,
    subjects: np.ndarray,
    reading: Reading,
) -> Iterator[tuple[Page, list[Portrait]]]:
    """Each run has its table of subjects, whose traits come before those of the fit."""
    columns, trees = [], []
    for run, table in sorted(zip(runs, tables, strict=True), key=lambda pair: pair[0].model):
        trees.append(tree := tree_of(run, reading))
        columns.append([Portrait(Opening(f"This child is not in the run of {run.model}."), [], {})] * len(subjects))
        for places, block in _blocks(run, table, sites, subjects):
            described = pages_of(tree).describe_subjects(run, tree, block, reading)
            for place, portrait in zip(places, described, strict=True):
                columns[-1][place] = portrait
    dated = dateline(*trees)
    for site, subject, *portraits in zip(sites, subjects, *columns, strict=True):
        openings, sections = [one.opening for one in portraits], [part for one in portraits for part in one.sections]
        subtitle = f"An individual page{f' · {site}' if site else ''}"
        yield Page(subject, subtitle, openings, {"": sections}, PRIVATE, dated), portraits


def locate(runs: Sequence[Run], tables: Sequence[SubjectTable | None], subject: str, site: str | None) -> str:
    """The subject's site. The same id at another site is another person, so the first run that has it decides."""
    for run, table in zip(runs, tables, strict=True):
        if run.subjects is None:
            raise InputError(f"{run.address} holds no subjects, only the model. Use the whole run folder.")
        sites = sites_of(run.subjects, subject, site)
        if len(sites) > 1:
            raise at_several_sites(subject, sites)
        if sites:
            return sites[0] or site or NO_SITE
        keys = (np.array([name], object) for name in (site or NO_SITE, subject))
        if table and (place := table.find(*keys)[0]) >= 0:
            return table.everyone.sites[place] or site or NO_SITE
    where, remedy = f" at the site '{site}'" if site else "", "Ids are as in its members.csv."
    shown = f"{runs[0].address} has no subject '{subject}'{where}. {remedy}"
    raise InputError(shown, f"The run has no such subject. {remedy}")


def require_subject(run: Run, subject: str, site: str | None) -> Block:
    keys = (locate([run], [None], subject := clean_label(subject), site), subject)
    return next(_blocks(run, None, *(np.array([name], object) for name in keys)))[1]


def write_subject_page(
    runs: Sequence[Run], subject: str, out: files.Address, site: str | None, reading: Reading, subjects: Sequence[Any]
) -> None:
    """`subjects` has each run's table of subjects, or None."""
    address, subject = page_address(out), clean_label(subject)
    place = uses.real(address)
    if any(place.startswith(f"{uses.real(run.address)}/") for run in runs) or is_run(posixpath.dirname(place)):
        raise InputError(
            f"--out {out} is inside a run folder, where erasure would miss this child's page. Put it elsewhere."
        )
    if len({run.model for run in runs}) < len(runs):
        raise InputError(f"Both runs are of {runs[0].model}. --with takes a run of the other model.")
    outputs.check_output(address, reading.source, *subjects)
    tables = [subject_table(run, replace(run.layout, subjects=of)) for run, of in zip(runs, subjects, strict=True)]
    sites, ids = np.array([[locate(runs, tables, subject, site)], [subject]], object)
    page, _ = next(subject_pages(runs, tables, sites, ids, reading))
    outputs.note_output(address, list(runs), subject=subject)
    files.write_bytes(address, page.html().encode())
