"""What `assign`, `predict` and `plan` share: finding subjects' data, and working through it in blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from bnp_storage.shapes.subjects import Join, SubjectTable, read_subjects, table_layout
from bnp_storage.stores.block import NO_SITE, Block, first_values, kind_of, missing, overlay, values_at
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.encoding import showing_guesses
from bnp_storage.tables.rows import Rows

SUBJECTS_AT_ONCE = (128, 16384)
_HOLDS = {"category": "text", "date": "dates", "number": "numbers"}


class Variables(NamedTuple):
    """What a run can take from a table of subjects."""

    kinds: dict[str, str]
    predictors: list[str]
    """Those without which a subject counts as an average one."""


class Known(NamedTuple):
    """Where subjects' data are looked for: in the first store that has them, with the table's traits on top."""

    stores: Sequence[Ragged]
    table: SubjectTable | None = None


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    with threadpool_limits(1, user_api="blas"):
        yield from in_order(function, items, cores())


def subject_table(run: Run, layout: Layout) -> SubjectTable | None:
    """What the run can use of `layout.subjects`."""
    if layout.subjects is None:
        return None
    kinds = MODELS[run.model].load("queries").variables_of(run).kinds
    categories = tuple(name for name, kind in kinds.items() if kind == "category")
    with showing_guesses():
        return read_subjects(layout.subjects, replace(table_layout(layout), text=categories), list(kinds))


def blocks_of(store: Ragged | None, table: SubjectTable | None = None) -> Iterator[Block]:
    """With the table's traits. Those whom it alone lists come last, with no rows."""
    blocks = iter(()) if store is None else store.blocks(int(np.clip(store.n_rows // (4 * cores()), 4096, 2**19)))
    if table is None:
        yield from blocks
        return
    join, last = Join(table), None
    for block in map(join.onto, blocks):
        yield from [last] if last else ()
        last = block
    if last is None or store is None:
        yield table.everyone
        return
    waiting = join.waiting
    blank = {name: values_at(values, np.full(len(waiting), -1)) for name, values in last.traits.items()}
    waiting = table.onto(replace(waiting, rows=last.rows[:0], traits=blank))
    sites = waiting.sites if store.has_sites else np.full(len(waiting), NO_SITE, object)
    yield Block.join([last, replace(waiting, sites=sites)])  # Together, so that both have the same columns.


def members_table(
    run: Run, block: Block, membership: np.ndarray, label: np.ndarray, **columns: np.ndarray
) -> pd.DataFrame:
    """New subjects, laid out as `members.csv`. `columns` are the fit's `Extras.columns`."""
    tables = SubjectTables(MODELS[run.model], run.ids.tolist(), Extras(list(columns)))
    return tables.members(replace(block, per_subject={MEMBERSHIP: membership, LABEL: label, **columns}))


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
    rows: Rows, layout: Layout, known: Known, blank: pd.DataFrame, traits: Mapping[str, str], own: Iterable[str] = ()
) -> Iterator[tuple[np.ndarray, np.ndarray, Block]]:
    """Batches of row numbers sorted by subject, each subject's number of them, and those subjects' data.

    `blank` and `traits` are as for `read_as`. The rows' values of the traits in `own` come before any others, and a
    subject counts once for each set of them.
    """
    subject, site = [*layout.key_columns, None][:2]
    given = rows.parsed[[name for name in own if name in rows.parsed]]
    keys = pd.DataFrame({n: rows.parsed.get(name, NO_SITE) for n, name in enumerate((site, subject))}, given.index)
    both = keys.join(given)
    owners = both.groupby(list(both), dropna=False, observed=True).ngroup().to_numpy()
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    offsets, step = (np.append(0, np.cumsum(sizes)), int(np.clip(len(sizes) // (4 * cores()), *SUBJECTS_AT_ONCE)))
    sites, subjects = (keys[n].to_numpy(object)[order[offsets[:-1]]] for n in (0, 1))
    values = {str(name): first_values(column, owners, len(sizes)) for name, column in given.items()}
    places = [find_subjects(store, sites, subjects) for store in known.stores]
    for start in range(0, len(sizes), step):
        batch = slice(start, stop := min(start + step, len(sizes)))
        found = [positions[batch] for positions in places]
        history = _gather(known.stores, found, Block(subjects[batch], sites[batch], sizes[batch] * 0, blank), traits)
        history = known.table.onto(history) if known.table else history
        changed = {name: overlay(of[batch], history.traits[name], name) for name, of in values.items()}
        history = read_as(replace(history, traits=history.traits | changed), blank, traits)
        yield order[offsets[start] : offsets[stop]], sizes[batch], history


def _gather(stores: Sequence[Ragged], places: list[np.ndarray], wanted: Block, traits: Mapping[str, str]) -> Block:
    parts, owners, left = [], [], np.ones(len(wanted), bool)
    for store, positions in zip(stores, places, strict=True):
        mine = np.flatnonzero(left & (positions >= 0))
        distinct, inverse = np.unique(positions[mine], return_inverse=True)
        block = store.read(distinct).take(inverse)
        parts.append(replace(block, sites=np.where(block.sites == NO_SITE, wanted.sites[mine], block.sites)))
        owners.append(mine)
        left[mine] = False
    parts, owners = [*parts, wanted.take(np.flatnonzero(left))], [*owners, np.flatnonzero(left)]
    return Block.join([read_as(part, wanted.rows, traits) for part in parts]).take(np.argsort(np.concatenate(owners)))


def read_as(block: Block, blank: pd.DataFrame, traits: Mapping[str, str] | None = None) -> Block:
    """The block with `blank`'s columns and with traits of these kinds, under their spelling. What it lacks is missing.

    Each column also keeps its trait, which a subject can have before any row.
    """
    found, traits = block.select(list(blank), traits or ()), traits or {}
    columns, own = {}, {}
    for name, like in blank.items():
        column, listed = found.rows.get(name), block.traits.get(match_column(str(name), block.traits) or "")
        columns[name] = column if _fits(column, kind_of(like), name) else like.reindex(block.rows.index)
        is_alike = listed is not None and kind_of(listed) == kind_of(like)
        own[str(name)] = listed if is_alike else missing(kind_of(like), len(block))
    for name, kind in traits.items():
        own[name] = found.traits[name] if _fits(found.traits.get(name), kind, name) else missing(kind, len(block))
    return replace(block, rows=pd.DataFrame(columns, index=block.rows.index), traits=own)


def _fits(values: Any, kind: str, name: object) -> bool:
    """Whether there are any. Those of another kind are refused."""
    if values is None or pd.isna(values).all():
        return False
    if kind_of(values) != kind:
        raise InputError(f"Column '{name}' holds {_HOLDS[kind_of(values)]}, and in the fit it held {_HOLDS[kind]}.")
    return True


def beside(rows: Rows, batches: Iterable[tuple[np.ndarray, dict[str, np.ndarray]]]) -> pd.DataFrame:
    """The rows as they were typed, and then each batch's new columns."""
    added: dict[str, np.ndarray] = {}
    for numbers, columns in batches:
        for name, values in columns.items():
            if name not in added:
                added[name] = np.full(len(rows), False if values.dtype == bool else np.nan)
            added[name][numbers] = values
    return rows.raw.drop(columns=list(added), errors="ignore").assign(**added)
