"""What runs beside a site's rows. Only sizes and sums are returned; what is about one subject stays."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site, sites_of
from bnp_dask.erasure.from_runs import MOVED, PLAN
from bnp_dask.fit.job import Job
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.privacy import MIN_GROUP_SIZE, count_holders
from bnp_dask.runs import queries
from bnp_dask.runs import run as runs
from bnp_dask.trajectories.queries.relate import class_sums
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.io import files
from bnp_storage.io.csv_out import write_csv
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.ragged import Ragged

SUBJECTS_PER_LEVEL = 4
MIN_SHIFT = {"patterns": 0.4, "trajectories": 0.0}
"""A pattern's probability is sampled, so one near a half crosses it by chance alone."""


def ingest_export(job: Job, kind: str, paths: list[str], cohort: str, layout: Layout, site: str, home: str) -> Site:
    if kind == "events":
        rows = ingest("events", paths, cohort, layout, site_name=site, replace=True)
    else:
        rows = job.ingest(paths, cohort, layout, site)
    (found,) = sites_of(rows, home)
    if home == POOLED:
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
    return files.exists(files.join(run, runs.SUBJECTS, CHECKSUMS))


def _subjects(run: str) -> Ragged:
    return Ragged(files.join(run, runs.SUBJECTS))


def _everyone(store: Ragged) -> Block:
    return store.read(slice(0, store.n_subjects), columns=())


def write_plan(planner: Planner, run: str) -> None:
    write_csv(files.join(run, PLAN), planner.plans(queries.blocks_of(_subjects(run))))


def _groups(store: Ragged, block: Block) -> np.ndarray:
    """Each subject's likeliest class, or the patterns that they more likely have than not, as text."""
    if store.attrs["model"] == "trajectories":
        return np.where(block.per_subject["label"] > 0, block.per_subject["label"].astype(str), "none")
    sets, which = np.unique(block.per_subject["membership"] > 0.5, axis=0, return_inverse=True)
    ids = np.array(store.attrs["components"], str)
    return np.array([" and ".join(ids[held]) or "none" for held in sets])[which]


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
    then, now = _everyone(old).take(places[both]), block.take(both)
    before, after = _groups(old, then), _groups(new, now)
    chances = [
        pd.DataFrame(b.per_subject["membership"], columns=s.attrs["components"]) for s, b in ((old, then), (new, now))
    ]
    shift = chances[0].sub(chances[1], fill_value=0).abs().max(axis=1).to_numpy()
    changed = (before != after) & (shift > MIN_SHIFT[new.attrs["model"]])
    moved = pd.DataFrame(runs.key_columns(block, both) | {"before": before, "after": after})[changed]
    write_csv(files.join(run, MOVED), moved)
    return Counter(added=new.n_subjects - len(both), moved=len(moved), compared=len(both))


def relation_sums(patterns: str, trajectories: str, home: str) -> dict[str, dict[int, tuple]]:
    """By site and pattern, what relating the two models needs, over the children who are in both."""
    if not (has_subjects(patterns) and has_subjects(trajectories)):
        return {}
    store, classes = _subjects(patterns), _everyone(_subjects(trajectories))
    places, chances = store.find(classes.sites, classes.subjects), _everyone(store).per_subject["membership"]
    sums = {}
    for site in store.sites:
        both = np.flatnonzero((places >= 0) & (classes.sites == site.name))
        if len(both) >= (1 if home == POOLED else MIN_SAMPLE_SIZE):
            sums[site.name] = {
                pattern: class_sums(classes.per_subject["membership"][both], chances[places[both]][:, [k]])
                for k, pattern in enumerate(store.attrs["components"])
            }
    return sums
