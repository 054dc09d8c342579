"""What `assign`, `predict` and `plan` share: finding subjects' data, and working through it in blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bnp_dask.models import MODELS
from bnp_dask.runs.per_subject import LABEL, MEMBERSHIP, Extras, SubjectTables
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.io.threads import cores, in_order
from bnp_storage.labels import match_column
from bnp_storage.layout import Layout
from bnp_storage.stores.block import NO_SITE, Block, join_rows
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.rows import Rows

SUBJECTS_AT_ONCE = (128, 16384)


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    with threadpool_limits(1, user_api="blas"):
        yield from in_order(function, items, cores())


def blocks_of(store: Ragged) -> Iterator[Block]:
    return store.blocks(rows=int(np.clip(store.n_rows // (4 * cores()), 4096, 2**19)))


def members_table(
    run: Run, block: Block, membership: np.ndarray, label: np.ndarray, **columns: np.ndarray
) -> pd.DataFrame:
    """New subjects, laid out as `members.csv`. `columns` are the fit's `Extras.columns`."""
    tables = SubjectTables(MODELS[run.model], run.ids.tolist(), Extras(list(columns)))
    return tables.members(replace(block, per_subject={MEMBERSHIP: membership, LABEL: label, **columns}))


def key_names(layout: Layout) -> list[str]:
    """The columns that name a row's subject. Rows without them get the population's prediction."""
    return [layout.subject] if layout.site == "none" else [layout.subject, layout.site or "site"]


def find_subjects(store: Ragged, sites: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Positions in the store, or -1. An id that comes with no site must be at only one."""
    if not store.has_sites:
        return store.find(np.full(len(subjects), NO_SITE, object), subjects)
    positions, bare = store.find(sites, subjects), np.flatnonzero(sites == NO_SITE)
    for site in store.sites if len(bare) else ():
        found = store.find(np.full(len(bare), site.name, object), subjects[bare])
        if (twice := (found >= 0) & (positions[bare] >= 0)).any():
            remedy = "is used at more than one site. Add the site column."
            raise InputError(f"The id '{subjects[bare][twice][0]}' {remedy}", f"An id {remedy}")
        positions[bare] = np.maximum(positions[bare], found)
    return positions


def with_histories(
    rows: Rows, layout: Layout, stores: Sequence[Ragged], blank: pd.DataFrame
) -> Iterator[tuple[np.ndarray, np.ndarray, Block]]:
    """Batches of row numbers sorted by subject, each subject's number of them, and those subjects' data.

    A subject's data comes from the first store that has them. `blank` gives the columns to read.
    """
    names = [*key_names(layout), None][:2]
    keys = [rows.parsed[name] if name in rows.parsed else np.full(len(rows), NO_SITE) for name in names]
    owners, distinct = pd.MultiIndex.from_arrays(keys[::-1]).factorize(sort=True)
    sites, subjects = (distinct.get_level_values(level).to_numpy(object) for level in (0, 1))
    places = [find_subjects(store, sites, subjects) for store in stores]
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    offsets, step = (np.append(0, np.cumsum(sizes)), int(np.clip(len(sizes) // (4 * cores()), *SUBJECTS_AT_ONCE)))
    for start in range(0, len(sizes), step):
        batch = slice(start, stop := min(start + step, len(sizes)))
        history = _gather(stores, [positions[batch] for positions in places], sites[batch], subjects[batch], blank)
        yield order[offsets[start] : offsets[stop]], sizes[batch], history


def _gather(
    stores: Sequence[Ragged], places: list[np.ndarray], sites: np.ndarray, subjects: np.ndarray, blank: pd.DataFrame
) -> Block:
    frames, owners, wanted = [blank], [np.zeros(0, int)], np.ones(len(subjects), bool)
    sites = sites.copy()
    for store, positions in zip(stores, places, strict=True):
        mine = np.flatnonzero(wanted & (positions >= 0))
        distinct, inverse = np.unique(positions[mine], return_inverse=True)
        block = read_as(store.read(distinct).take(inverse), blank)
        frames.append(block.rows)
        owners.append(mine[block.owners])
        wanted[mine], sites[mine] = False, np.where(block.sites == NO_SITE, sites[mine], block.sites)
    owner = np.concatenate(owners)
    rows = join_rows(frames).iloc[np.argsort(owner, kind="stable")].reset_index(drop=True)
    return Block(subjects, sites, np.bincount(owner, minlength=len(subjects)), rows)


def read_as(block: Block, blank: pd.DataFrame) -> Block:
    """The block with exactly `blank`'s columns, under its spelling. One that it lacks is missing."""
    columns = {}
    for name, like in blank.items():
        stored = match_column(str(name), block.rows.columns)
        column = block.rows[stored] if stored else like.reindex(block.rows.index)
        if column.isna().all():
            column = like.reindex(block.rows.index)
        elif _kind(column) != _kind(like):
            raise InputError(f"Column '{name}' holds {_kind(column)}, and in the fit it held {_kind(like)}.")
        columns[name] = column
    return Block(
        block.subjects, block.sites, block.sizes, pd.DataFrame(columns, index=block.rows.index), block.per_subject
    )


def _kind(column: pd.Series) -> str:
    return (
        "text" if isinstance(column.dtype, pd.CategoricalDtype) else "dates" if column.dtype.kind == "M" else "numbers"
    )


def beside(rows: Rows, batches: Iterable[tuple[np.ndarray, dict[str, np.ndarray]]]) -> pd.DataFrame:
    """The rows as they were typed, and then each batch's new columns."""
    added: dict[str, np.ndarray] = {}
    for numbers, columns in batches:
        for name, values in columns.items():
            if name not in added:
                added[name] = np.full(len(rows), False if values.dtype == bool else np.nan)
            added[name][numbers] = values
    return rows.raw.drop(columns=list(added), errors="ignore").assign(**added)
