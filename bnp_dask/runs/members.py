"""Per-subject output. It is written where the subjects' rows are, and never passes through the centre."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bnp_dask.engine.loop import WORK, Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import POOLED, Cohort, Shard, sites_of
from bnp_dask.runs.per_subject import LABEL, MEMBERS, MEMBERSHIP, SubjectTables
from bnp_dask.runs.run import SUBJECTS
from bnp_storage.io import files, records
from bnp_storage.io.threads import in_order
from bnp_storage.labels import merge_orders
from bnp_storage.stores.block import OF_TRAITS, Block
from bnp_storage.stores.ragged import Ragged, RaggedWriter
from bnp_storage.tables.csv_out import write_csv

Labeller = Callable[[np.ndarray], np.ndarray]
"""Each subject's label, from their membership."""


def _part(workspace: str, shard: Shard, name: str) -> str:
    return files.join(workspace, "members", f"{shard.key}-{name}.npz")


def keep(resident: Resident, name: str, values: np.ndarray) -> None:
    """Save an array with a row for each of the shard's subjects: `MEMBERSHIP`, or one of the fit's `Extras`."""
    records.save(_part(resident.workspace, resident.shard, name), values)


def kept(resident: Resident, name: str) -> np.ndarray:
    return records.load(_part(resident.workspace, resident.shard, name))


def membership_at(resident: Resident) -> np.ndarray:
    """Of a shard of a run's subjects, or of a fit that has kept it."""
    stored = resident.read(()).per_subject
    return stored[MEMBERSHIP] if stored else kept(resident, MEMBERSHIP)


def write_subjects(engine: Engine, shards: list[Shard], tables: SubjectTables, label: Labeller, stage: str) -> None:
    """Gather what the shards kept into `subjects.zarr` and its tables, in each location's run folder.

    Those of the pooled sites go to `stage`.
    """
    for name, location in engine.homes.items():
        if sites := [site for site in engine.cohort.sites.values() if site.home == name]:
            cohort = Cohort(sites)
            mine = [shard for shard in shards if shard.site in cohort.sites]
            target = stage if name == POOLED else location.run
            engine.call(name, gather_subjects, cohort, mine, location.run, target, tables, label)


def gather_subjects(
    cohort: Cohort, shards: list[Shard], run: str, target: str, tables: SubjectTables, label: Labeller
) -> None:
    writer = RaggedWriter(files.join(target, SUBJECTS))
    stores = {address: Ragged(address) for address in dict.fromkeys(site.store for site in cohort.sites.values())}
    columns, traits = cohort.columns, cohort.traits
    whole = Cohort([site for store in stores.values() for site in sites_of(store)])  # With the rare levels.
    categories = {name: _categories(whole.entries(name)) for name in columns}
    categories |= {OF_TRAITS + name: _categories(whole.entries(name, as_trait=True)) for name in traits}

    def read(shard: Shard) -> Block:
        site = cohort.sites[shard.site]
        block = stores[site.store].read(shard.subjects(site), columns, traits=traits)
        block = block.relabelled({name: of.set_categories(*categories[name]) for name, of in block.labelled.items()})
        work = files.join(run, WORK)
        arrays = {name: records.load(_part(work, shard, name)) for name in (MEMBERSHIP, *tables.extras.names)}
        return replace(block, per_subject=arrays | {LABEL: label(arrays[MEMBERSHIP])})

    for block in in_order(read, shards, 1):  # The next is read while this one is written.
        writer.append(block)
    write_tables(writer.close(**tables.attrs()), target)


def _categories(columns: list[dict[str, Any]]) -> tuple[list[str], bool]:
    """Every store's levels, and whether their order means something. The centre does not know the rare ones."""
    levels = merge_orders(column.get("levels", ()) for column in columns)
    ordered = any(column.get("ordered") for column in columns)
    return levels if ordered else sorted(levels), ordered


def write_tables(store: Ragged, run: str) -> None:
    """`members.csv`, and every other table that is made from `subjects.zarr`."""
    tables = SubjectTables.from_attrs(store.attrs)
    write_csv(files.join(run, MEMBERS), map(tables.members, store.blocks(columns=())))
    for file, name in tables.extras.files.items():
        write_csv(files.join(run, file), map(partial(tables.extra_table, name), store.blocks(columns=())))
