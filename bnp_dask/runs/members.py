"""Per-subject output. It is written where the subjects' rows are, and never passes through the centre."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import WORK, Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import POOLED, Cohort, Shard
from bnp_dask.runs.run import KINDS, MEMBERS, SUBJECTS, members_table
from bnp_storage.io import files, records
from bnp_storage.io.csv_out import write_csv
from bnp_storage.io.threads import in_order
from bnp_storage.labels import merge_orders
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged, RaggedWriter

Labeller = Callable[[np.ndarray], np.ndarray]


def _part(workspace: str, shard: Shard) -> str:
    return files.join(workspace, "members", f"{shard.key}.npz")


def keep_membership(resident: Resident, membership: np.ndarray) -> None:
    records.save(_part(resident.workspace, resident.shard), membership)


def kept_membership(resident: Resident) -> np.ndarray:
    return records.load(_part(resident.workspace, resident.shard))


def write_subjects(
    engine: Engine, shards: list[Shard], model: str, ids: np.ndarray, label: Labeller, stage: str | None = None
) -> None:
    """Gather what the shards kept into `subjects.zarr` and `members.csv`, in each home's run folder.

    Those of the pooled sites go to `stage`, if there is one.
    """
    for name, home in engine.homes.items():
        if sites := [site for site in engine.cohort.sites.values() if site.home == name]:
            cohort = Cohort(sites)
            mine = [shard for shard in shards if shard.site in cohort.sites]
            target = stage if stage and name == POOLED else home.run
            engine.call(name, gather_subjects, cohort, mine, home.run, target, model, ids, label)


def gather_subjects(
    cohort: Cohort, shards: list[Shard], run: str, target: str, model: str, ids: np.ndarray, label: Labeller
) -> None:
    writer = RaggedWriter(files.join(target, SUBJECTS))
    stores = {address: Ragged(address) for address in dict.fromkeys(site.store for site in cohort.sites.values())}
    categories = {name: _categories([store.columns[name] for store in stores.values()]) for name in cohort.columns}

    def read(shard: Shard) -> Block:
        site = cohort.sites[shard.site]
        block = stores[site.store].read(shard.subjects(site), cohort.columns)
        for name, column in block.rows.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                block.rows[name] = column.cat.set_categories(*categories[str(name)])
        membership = records.load(_part(files.join(run, WORK), shard))
        return replace(block, per_subject={"membership": membership, "label": label(membership)})

    for block in in_order(read, shards, 1):  # The next is read while this one is written.
        writer.append(block)
    write_members(writer.close(kind=KINDS[model], model=model, components=ids.tolist()), target)


def _categories(columns: list[dict[str, Any]]) -> tuple[list[str], bool]:
    """Every store's levels, and whether their order means something. The centre does not know the rare ones."""
    levels = merge_orders(column.get("levels", ()) for column in columns)
    ordered = any(column.get("ordered") for column in columns)
    return levels if ordered else sorted(levels), ordered


def write_members(store: Ragged, run: str) -> None:
    ids, model = np.array(store.attrs["components"]), store.attrs["model"]
    write_csv(files.join(run, MEMBERS), (members_table(block, ids, model) for block in store.blocks(columns=())))
