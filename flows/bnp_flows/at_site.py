"""What runs beside a site's rows. Only sizes and sums are returned; what is about one subject stays."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site, sites_of
from bnp_dask.engine.summary import add_all
from bnp_dask.erasure.tables import MOVED, PLAN
from bnp_dask.fit.job import Job
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.privacy import MIN_GROUP_SIZE, count_holders
from bnp_dask.relations.correction import Regressions, Sample, sum_samples
from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import LABEL, MEMBERSHIP, NO_GROUP, SubjectTables, key_columns
from bnp_dask.runs.run import SUBJECTS
from bnp_flows.study import Export
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores.block import OF_TRAITS, Block
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.csv_out import write_csv

SUBJECTS_PER_LEVEL = 4


def ingest_export(job: Job, export: Export, cohort: str, site: str, location: str) -> Site:
    rows = job.ingest(export.paths, cohort, export.layout, export.kind, site_name=site)
    (found,) = sites_of(rows, location)
    if location == POOLED:
        return found
    _check_private(rows)
    holders = _count_holders(rows)
    columns, traits = (
        {name: _without_rare_levels(entry, holders.get(prefix + name, Counter())) for name, entry in entries.items()}
        for prefix, entries in (("", rows.columns), (OF_TRAITS, rows.traits))
    )
    return replace(found, columns=columns, traits=traits)


def _count_holders(rows: Ragged) -> dict[str, Counter[str]]:
    return add_all(
        [
            {
                name: count_holders(labels, np.arange(len(block)) if name.startswith(OF_TRAITS) else block.owners)
                for name, labels in block.labelled.items()
            }
            for block in rows.blocks()
        ]
    )


def _without_rare_levels(entry: dict[str, Any], holders: Counter[str]) -> dict[str, Any]:
    """A label that only a few subjects have is their data."""
    if "levels" not in entry:
        return entry
    return entry | {"levels": [level for level in entry["levels"] if holders[level] >= MIN_GROUP_SIZE]}


def _check_private(rows: Ragged) -> None:
    if rows.n_subjects < MIN_SAMPLE_SIZE:
        raise InputError(
            f"A site that keeps its rows needs at least {MIN_SAMPLE_SIZE} subjects, since sums over fewer "
            "say too much about each. Leave the site out for now, or pool its files."
        )
    for name, column in [*(rows.columns.items() if rows.attrs["kind"] == "visits" else ()), *rows.traits.items()]:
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


def relation_sums(patterns: str, trajectories: str, location: str, regressions: Regressions) -> dict:
    """By pattern, a round of relating the two models, over the children who are in both."""
    if not (has_subjects(patterns) and has_subjects(trajectories)):
        return {}
    store, classes = _subjects(patterns), _everyone(_subjects(trajectories))
    places, membership = store.find(classes.sites, classes.subjects), _everyone(store).per_subject[MEMBERSHIP]
    chances, has = classes.per_subject[MEMBERSHIP][places >= 0], membership[places[places >= 0]]
    samples: dict[Hashable, Sample] = {
        pattern: Sample(chances, chances, np.ones(len(has)), has[:, :0], has[:, [k]])
        for k, pattern in enumerate(SubjectTables.from_attrs(store.attrs).ids)
    }
    return sum_samples(samples, regressions, 1 if location == POOLED else MIN_SAMPLE_SIZE)
