"""What runs beside a site's rows. Only sizes and sums are returned; what is about one subject stays."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Site, sites_of
from bnp_dask.engine.summary import add_all
from bnp_dask.erasure.tables import MOVED, PLAN
from bnp_dask.fit.job import Job
from bnp_dask.models import PATTERNS
from bnp_dask.patterns.queries.plan import Planner
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.privacy import MIN_GROUP_SIZE, count_holders
from bnp_dask.relations.correction import Regressions, Sample, sum_samples
from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import LABEL, MEMBERSHIP, NO_GROUP, SubjectTables, key_columns
from bnp_dask.runs.queries import read_as
from bnp_dask.runs.run import SUBJECTS
from bnp_flows import store, transfers
from bnp_flows.study import Export
from bnp_storage.errors import InputError
from bnp_storage.ingest.listing import stored_table
from bnp_storage.io import files
from bnp_storage.labels import folded, pairs_of
from bnp_storage.shapes.subjects import SubjectTable
from bnp_storage.stores import commits
from bnp_storage.stores.block import OF_TRAITS, Block
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.conditions import conditions_of
from bnp_storage.tables.csv_out import write_csv
from bnp_storage.tables.sources import open_tables

SUBJECTS_PER_LEVEL = 4


def where_it_applies(exports: list[Export], where: tuple[str, ...]) -> list[Export]:
    """A site's own `where` is for those of its exports that have the column."""
    if not where or len(exports) < 2:
        return exports
    headers = [open_tables(one.paths, replace(one.layout, where=()), [one.layout.subject])[0] for one in exports]
    layouts = [one.layout for one in exports]
    for entry in where:
        (condition,) = conditions_of([entry])
        names = [
            condition.column,
            *(
                new
                for one in layouts
                for old, new in pairs_of(one.rename, "rename", "OLD=NEW")
                if old == condition.column
            ),
        ]
        has = [any(table.find(name) is not None for name in names) for table in headers]
        layouts = [
            layout if found or not any(has) else replace(layout, where=tuple(w for w in layout.where if w != entry))
            for layout, found in zip(layouts, has, strict=True)
        ]
    return [replace(one, layout=layout) for one, layout in zip(exports, layouts, strict=True)]


def ingest_export(job: Job, export: Export, cohort: str, site: str, location: str) -> Site:
    links = transfers.COLUMNS if location == POOLED and export.layout.subjects else ()
    rows = job.ingest(export.paths, cohort, export.layout, export.kind, site_name=site, listed=links)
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


def write_plan(planner: Planner, run: str, address: str, sites: list[str]) -> None:
    """With those who are listed and have no rows yet."""
    table = listed(address, sites, PATTERNS.name, planner.traits)
    write_csv(files.join(run, PLAN), planner.plans(queries.blocks_of(_subjects(run), table)))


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
    old, block = _subjects(earlier), new.everyone()
    places = old.find(block.sites, block.subjects)
    both = np.flatnonzero(places >= 0)
    before, after = _groups(old.everyone())[places[both]], _groups(block)[both]
    moved = pd.DataFrame(key_columns(block, both) | {"before": before, "after": after})[before != after]
    write_csv(files.join(run, MOVED), moved)
    return Counter(added=new.n_subjects - len(both), moved=len(moved), compared=len(both))


def relation_sums(patterns: str, trajectories: str, location: str, regressions: Regressions) -> dict:
    """By pattern, a round of relating the two models, over the children who are in both."""
    if not (has_subjects(patterns) and has_subjects(trajectories)):
        return {}
    fitted, classes = _subjects(patterns), _subjects(trajectories).everyone()
    places, membership = fitted.find(classes.sites, classes.subjects), fitted.everyone().per_subject[MEMBERSHIP]
    chances, has = classes.per_subject[MEMBERSHIP][places >= 0], membership[places[places >= 0]]
    samples: dict[Hashable, Sample] = {
        pattern: Sample(chances, chances, np.ones(len(has)), has[:, :0], has[:, [k]])
        for k, pattern in enumerate(SubjectTables.from_attrs(fitted.attrs).ids)
    }
    return sum_samples(samples, regressions, 1 if location == POOLED else MIN_SAMPLE_SIZE)


def lost(earlier: str | None, site: str, stores: list[str]) -> int:
    """How many of the site's subjects in the `earlier` run are in none of today's stores."""
    if earlier is None or not has_subjects(earlier):
        return 0
    before = _subjects(earlier).everyone()
    subjects = before.subjects[before.sites == site]
    found = [Ragged(address).find(np.full(len(subjects), site, object), subjects) >= 0 for address in stores]
    return int((~np.any(found, axis=0)).sum())


def task_changes(earlier: str | None, site: Site, syllabus: Syllabus | None) -> tuple[list[str], list[str]]:
    """The tasks that most of their children no longer have, and new ones that the syllabus lacks.

    One that few children have is a child's own goal, and is not named.
    """
    today, before, kept = Ragged(site.store), Counter[str](), Counter[str]()
    now, renamed = _count_holders(today)["task"], syllabus.renamed if syllabus else {}
    for block in _subjects(earlier).blocks(columns=["task"]) if earlier and has_subjects(earlier) else ():
        block = block.take(np.flatnonzero(block.sites == site.name))
        stayed = block.take(np.flatnonzero(today.find(block.sites, block.subjects) >= 0))
        for total, of in ((before, block), (kept, stayed)):
            for task, holders in count_holders(of.labelled["task"], of.owners).items():
                total[renamed.get(folded(task), task)] += holders
    vanished = [task for task, holders in kept.items() if holders >= MIN_GROUP_SIZE and 2 * now[task] < holders]
    new = [task for task, holders in now.items() if before[task] < MIN_GROUP_SIZE <= holders]
    return sorted(vanished), sorted(task for task in new if syllabus and task not in syllabus.areas)


def moved_away(address: str, sites: list[str]) -> set[transfers.Who]:
    return {before for before in transfers.stated_links(address, sites).values() if before[0] in sites}


def listed(address: str, sites: list[str], model: str, traits: Mapping[str, str]) -> SubjectTable | None:
    """Those in the sites' stored tables of subjects, but for any who have moved on, with these traits."""
    cohorts = [store.cohort_folder(address, site, model) for site in sites]
    tables = [table for cohort in cohorts if (table := stored_table(cohort, commits.latest(cohort)))]
    if not tables:
        return None
    block, gone = Block.join([read_as(t.everyone, pd.DataFrame(), traits) for t in tables]), moved_away(address, sites)
    return SubjectTable(block).without(np.array([who in gone for who in zip(block.sites, block.subjects, strict=True)]))
