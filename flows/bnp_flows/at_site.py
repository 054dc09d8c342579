"""What runs beside a site's rows. Only sizes and sums are returned; what is about one subject stays."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site, sites_of
from bnp_dask.erasure.tables import MOVED, PLAN
from bnp_dask.fit.job import Job
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.privacy import MIN_GROUP_SIZE, count_holders
from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import LABEL, MEMBERSHIP, NO_GROUP, SubjectTables, key_columns
from bnp_dask.runs.run import SUBJECTS
from bnp_dask.trajectories.queries.relate import class_sums
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.csv_out import write_csv

SUBJECTS_PER_LEVEL = 4


def ingest_export(job: Job, kind: str, paths: list[str], cohort: str, layout: Layout, site: str, location: str) -> Site:
    if kind == "events":
        rows = ingest("events", paths, cohort, layout, site_name=site, replace=True)
    else:
        rows = job.ingest(paths, cohort, layout, site)
    (found,) = sites_of(rows, location)
    if location == POOLED:
        return found
    _check_private(rows)
    return replace(found, columns={name: _without_rare_levels(rows, name) for name in rows.columns})


def _without_rare_levels(rows: Ragged, column: str) -> dict[str, Any]:
    """A label that only a few subjects have is their data."""
    if "levels" not in (entry := rows.columns[column]):
        return entry
    holders = sum(
        (count_holders(b.rows[column].array, b.owners) for b in rows.blocks(columns=[column])), Counter[str]()
    )
    return entry | {"levels": [level for level in entry["levels"] if holders[level] >= MIN_GROUP_SIZE]}


def _check_private(rows: Ragged) -> None:
    if rows.n_subjects < MIN_SAMPLE_SIZE:
        raise InputError(
            f"A site that keeps its rows needs at least {MIN_SAMPLE_SIZE} subjects, since sums over fewer "
            "say too much about each. Leave the site out for now, or pool its files."
        )
    for name, column in rows.columns.items() if rows.attrs["kind"] == "visits" else ():
        if SUBJECTS_PER_LEVEL * len(column.get("levels", ())) > rows.n_subjects:
            raise InputError(
                f"Column '{name}' has so many categories that they may be ids or notes, and categories "
                "leave the site. Group them, or take the column out of the formula."
            )


def has_subjects(run: str) -> bool:
    return files.exists(files.join(run, SUBJECTS, CHECKSUMS))


def _subjects(run: str) -> Ragged:
    return Ragged(files.join(run, SUBJECTS))


def _everyone(store: Ragged) -> Block:
    return store.read(slice(0, store.n_subjects), columns=())


def write_plan(planner: Planner, run: str) -> None:
    write_csv(files.join(run, PLAN), planner.plans(queries.blocks_of(_subjects(run))))


def _groups(block: Block) -> np.ndarray:
    """Each subject's class or subgroup, as text."""
    labels = block.per_subject[LABEL]
    return np.where(labels == NO_GROUP, "none", labels.astype(str))


def count_moves(run: str, earlier: str | None) -> Counter[str]:
    """How many are new, or in another group than in the `earlier` run. The latter are listed in the run."""
    if not has_subjects(run):
        return Counter()
    new = _subjects(run)
    if earlier is None or not has_subjects(earlier):
        return Counter(added=new.n_subjects)
    old, block = _subjects(earlier), _everyone(new)
    places = old.find(block.sites, block.subjects)
    both = np.flatnonzero(places >= 0)
    before, after = _groups(_everyone(old))[places[both]], _groups(block)[both]
    moved = pd.DataFrame(key_columns(block, both) | {"before": before, "after": after})[before != after]
    write_csv(files.join(run, MOVED), moved)
    return Counter(added=new.n_subjects - len(both), moved=len(moved), compared=len(both))


def relation_sums(patterns: str, trajectories: str, location: str) -> dict[str, dict[int, tuple]]:
    """By site and pattern, what relating the two models needs, over the children who are in both."""
    if not (has_subjects(patterns) and has_subjects(trajectories)):
        return {}
    store, classes = _subjects(patterns), _everyone(_subjects(trajectories))
    places, membership = store.find(classes.sites, classes.subjects), _everyone(store).per_subject[MEMBERSHIP]
    sums = {}
    for site in store.sites:
        both = np.flatnonzero((places >= 0) & (classes.sites == site.name))
        if len(both) >= (1 if location == POOLED else MIN_SAMPLE_SIZE):
            sums[site.name] = {
                pattern: class_sums(classes.per_subject[MEMBERSHIP][both], membership[places[both]][:, [k]])
                for k, pattern in enumerate(SubjectTables.from_attrs(store.attrs).ids)
            }
    return sums
