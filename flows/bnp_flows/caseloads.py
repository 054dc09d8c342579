"""Each therapist's page and their children's, written where the children's rows are."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bnp_dask import api
from bnp_dask.engine.shards import POOLED
from bnp_flows import at_site, store
from bnp_flows.locations import call_at, locations_of
from bnp_flows.published import Published, Shelf
from bnp_flows.study import Caseloads, Study
from bnp_storage.errors import InputError
from bnp_storage.io import files, threads
from bnp_storage.layout import Layout
from bnp_storage.shapes.subjects import read_subjects, table_layout

WRITERS = 16
"""Each page waits for the disk or the object store, so many wait at once."""


def _assignments(site: str, subjects: np.ndarray, layout: Layout, keys: Caseloads) -> pd.DataFrame:
    """Each child's `therapists` and `name`. They are read from today's file, so that no name is stored."""
    columns = {"therapists": keys.therapist, "name": keys.name}
    found = pd.DataFrame("", range(len(subjects)), list(columns))
    if layout.subjects is not None:
        wanted = tuple(filter(None, columns.values()))
        table = read_subjects(layout.subjects, replace(table_layout(layout), text=wanted), wanted, site)
        for key in keys.model_fields_set:
            if getattr(keys, key) not in table.names:
                raise InputError(f"The table of subjects of {site} has no column for `caseloads.{key}`.")
        places = table.find(np.full(len(subjects), site, object), subjects)
        for key, column in columns.items():
            if column in table.names:
                found[key] = pd.Series(table.everyone.traits[column]).astype(object).reindex(places).fillna("").array
    return found.assign(therapists=[[*filter(None, re.split(r"\s*;\s*", text))] for text in found["therapists"]])


def _write(folder: str, page: tuple[str, str]) -> str:
    name, html = page
    files.write_bytes(address := files.join(folder, name), html.encode())
    return address


def write_at(shelf: Shelf, layouts: dict[str, Layout], keys: Caseloads) -> Counter[str]:
    from bnp_dask.report.caseload import site_pages

    source, written, counts = shelf.open(), set[str](), Counter[str]()
    runs = [run for run in source.runs if run.subjects]
    tables = [at_site.listed(shelf.store, shelf.sites, run.model, api.traits_of(run)) for run in runs]
    blocks = [*(run.require_subjects().everyone() for run in runs), *(t.everyone for t in tables if t)]
    gone, folder = at_site.moved_away(shelf.store, shelf.sites), store.claim_caseloads(shelf.store)
    for site in shelf.sites:
        here = {subject for block in blocks for subject in block.subjects[block.sites == site]}
        subjects = np.array(sorted(subject for subject in here if (site, subject) not in gone), object)
        children = _assignments(site, subjects, layouts[site], keys).assign(subject=subjects)
        pages = site_pages(site, children, runs, tables, source.reading())
        written.update(threads.in_order(partial(_write, files.join(folder, site)), pages, WRITERS))
        counts.update(children=len(children), therapists=children["therapists"].explode().nunique())
    store.drop_caseloads(shelf.store, written)
    return counts


def write_caseloads(study: Study, only: list[str] | None = None) -> list[str]:
    """At every location, or at `only` those. Returns a line for each."""
    published, lines = Published(study), []
    for location in locations_of(study, study.sites) if only is None else only:
        if (shelf := published.shelf(location)).sites:
            layouts = {site: study.exports_of(site)[0].layout for site in shelf.sites}
            counts = call_at(study, location, write_at, shelf, layouts, study.file.caseloads or Caseloads())
            where = files.join(shelf.store, store.CASELOADS) + f", at {location}" * (location != POOLED)
            lines.append(f"Pages of {counts['children']:,} children, for {counts['therapists']:,} therapists: {where}")
    return lines
