"""Tables in, a new version of a cohort out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_storage import cohort as cohorts
from bnp_storage import commits, files
from bnp_storage.block import Block
from bnp_storage.errors import InputError
from bnp_storage.labels import match_column, refuse_look_alikes
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_LEVELS
from bnp_storage.merging import Overlap
from bnp_storage.ragged import Ragged, RaggedWriter
from bnp_storage.rewriting import rewrite, unused_levels
from bnp_storage.shapes.counts import Counts
from bnp_storage.shapes.events import Events
from bnp_storage.shapes.shape import Request, Shape
from bnp_storage.shapes.visits import Visits
from bnp_storage.sorting import BLOCK_CELLS, ROW_BITS, STORED, Column, Sorter
from bnp_storage.tables.sources import Source, file_name
from bnp_storage.tables.text import Labels
from bnp_storage.withdrawn import Withdrawn

SHAPES: dict[str, type[Counts | Events | Visits]] = {"counts": Counts, "events": Events, "visits": Visits}


def ingest(
    kind: Literal["counts", "events", "visits"],
    source: Source,
    cohort: files.Address,
    layout: Layout = Layout(),  # noqa: B008 (frozen)
    *,
    columns: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    site_name: str | None = None,
    replace: bool = False,
    floor: int = 0,
) -> Ragged:
    """Add the source's rows to a cohort, and return its latest version. A failure changes nothing.

    Of visits, only `columns` are read, and the `optional` ones that are there; None reads all.
    `site_name` puts every row at one site. With `replace`, the new version holds the source alone.
    A finished count below `floor` is refused.
    """
    if kind not in SHAPES:
        raise InputError(f"A cohort holds counts, events or visits, not '{kind}'.")
    cohorts.check_writable(cohort)
    latest = commits.latest(cohort)
    stored = None if latest is None or replace else _rows_to_extend(cohort, latest, kind)
    shape = SHAPES[kind](Request(source, layout, columns, optional, site_name, floor), stored)
    version = cohorts.new_version(latest["number"] + 1 if latest else 1)
    folder, published = files.join(cohort, cohorts.VERSIONS, version), False
    fresh = not files.exists(cohort)
    try:
        with Sorter(shape.columns, shape.sort_keys) as sorter:
            _gather(shape, sorter)
            stores = _write(shape, _merged(shape, sorter, Withdrawn(cohort)), folder)
        fingerprints = {name: store.fingerprint for name, store in stores.items()}
        if latest and latest["stores"] == fingerprints:
            return cohorts.open_store(cohort, latest)
        content = {"cohort": kind, "version": version, "stores": fingerprints, "notes": _notes(shape)}
        published = True  # If the commit's outcome is unknown, its folder must stay.
        try:
            commits.append(cohort, content, latest)
        except commits.ConflictError:
            published = False
            raise
        return stores[cohorts.ROWS]
    finally:
        if not published:
            files.remove(folder)
            if fresh and files.is_local(cohort):
                with suppress(OSError):  # Another writer's files keep the folders.
                    os.rmdir(files.join(cohort, cohorts.VERSIONS))
                    os.rmdir(files.absolute(cohort))


def _rows_to_extend(cohort: files.Address, latest: commits.Commit, kind: str) -> Ragged:
    if latest["cohort"] != kind:
        raise InputError(f"{cohort} holds {latest['cohort']}, not {kind}. Choose another folder.")
    return cohorts.open_store(cohort, latest, cohorts.TRIALS if kind == "events" else cohorts.ROWS)


def _gather(shape: Shape, sorter: Sorter) -> None:
    """Hand the sorter every new and stored row."""
    _check_sites(shape)
    like: dict[str, Column] = {}
    for number, selection in enumerate(shape.selections):
        for sites, subjects, rows, like in shape.read(selection):
            sorter.add(sites, subjects, number << ROW_BITS | rows, like)
            _check_levels(shape, sorter, number)
    if not like:
        others = f", nor in the {len(shape.tables) - 1:,} other files" if len(shape.tables) > 1 else ""
        raise shape.tables[0].name.error(f"there are no rows with data{others}. Check the export.")
    for block in shape.stored.blocks(BLOCK_CELLS // len(shape.columns)) if shape.stored else ():
        sites, owners = Labels.of(pa.array(block.sites, pa.string())), block.owners
        sorter.add(
            Labels(sites.distinct, sites.codes[owners]),
            Labels(pa.array(block.subjects, pa.string()), owners),
            np.full(len(owners), STORED),
            {name: _stored_column(block, name, values) for name, values in like.items()},
        )
    if not shape.layout.distinct_labels:
        refuse_look_alikes(sorter.codebooks["site"].levels, shape.layout.site or "site")
        if not isinstance(shape, Visits) and (tasks := sorter.codebook("task")):
            refuse_look_alikes(tasks.levels, shape.layout.task)


def _check_sites(shape: Shape) -> None:
    """Rows without a site beside rows with one would make two people of each subject."""
    sited = [one.site is not None or bool(shape.request.site_name) for one in shape.selections]
    if shape.stored and shape.stored.n_subjects and not shape.stored.has_sites and any(sited):
        problem = "this has sites and the cohort has none. Pass --site none, or start afresh with --replace."
        raise shape.tables[sited.index(True)].name.error(problem)
    if not all(sited) and (any(sited) or (shape.stored and shape.stored.has_sites)):
        problem = "this has no sites, and the other rows do. Add a column of sites, or name it with --site."
        raise shape.tables[sited.index(False)].name.error(problem)


def _check_levels(shape: Shape, sorter: Sorter, number: int) -> None:
    books = {"site": sorter.codebooks["site"]} | {name: sorter.codebook(name) for name in shape.columns}
    for name, book in books.items():
        if book and len(book.codes) > MAX_LEVELS:
            raise shape.tables[number].name.error(
                f"column '{name}' has over {MAX_LEVELS:,} different labels, which is the limit. "
                "Check that it is the right column, or leave it out with --ignore."
            )


def _stored_column(block: Block, name: str, like: Column) -> Column:
    """A stored column in the type of the new rows. One that is new, or was blank so far, is missing."""
    held, size = match_column(name, block.rows), len(block.rows)
    column = block.rows[held] if held else pd.Series(np.full(size, np.nan))
    if isinstance(like, Labels):
        labels = column.astype("category").cat
        return Labels(pa.array(["", *labels.categories], pa.string()), labels.codes.to_numpy(np.int32) + 1)
    return np.full(size, None, like.dtype) if column.isna().all() else column.to_numpy()


def _merged(shape: Shape, sorter: Sorter, withdrawn: Withdrawn) -> Iterator[Block]:
    for block, places in sorter.blocks():
        gone = withdrawn.among(block.subjects, block.sites)
        if gone.any():
            shape.dropped["erased subjects"] += int(gone.sum())
            block, places = block.take(np.flatnonzero(~gone)), places[~gone[block.owners]]
        if len(block):
            yield shape.merge(Overlap(block, places, shape.tables, shape.dropped))


def _write(shape: Shape, blocks: Iterator[Block], folder: str) -> dict[str, Ragged]:
    attrs: dict[str, dict[str, Any]] = {
        cohorts.ROWS: {"kind": "visits" if isinstance(shape, Visits) else "counts"}
    }
    if isinstance(shape, Events):
        rule = shape.mastery
        attrs[cohorts.ROWS] |= {"mastery": str(rule)} | ({} if rule.percent else {"floor": rule.length})
        attrs[cohorts.TRIALS] = {"kind": "trials", "by_rows": shape.by_rows}
    writers: dict[str, RaggedWriter] = {}
    for block in blocks:
        writers = writers or {name: RaggedWriter(files.join(folder, name)) for name in attrs}
        if isinstance(shape, Events):
            writers[cohorts.TRIALS].append(block)
            block = shape.mastery.learn_units(block)
        writers[cohorts.ROWS].append(block)
    if not writers:
        raise shape.tables[0].name.error("every subject here has been erased, so there is nothing to store.")
    stores = {name: writer.close(**attrs[name]) for name, writer in writers.items()}
    if shape.stored or shape.dropped["erased subjects"]:
        return {name: _without_unused_levels(store) for name, store in stores.items()}
    return stores


def _without_unused_levels(store: Ragged) -> Ragged:
    """A correction or an erased subject can leave a label that no row holds."""
    unused = unused_levels(store)
    if not unused:
        return store
    draft = rewrite(store, f"{store.address}.draft", -1, unused)
    final = rewrite(draft, store.address, -1, {})
    files.remove(draft.address)
    return final


def _notes(shape: Shape) -> dict[str, Any]:
    unread = {
        name
        for selection in shape.selections
        for name in np.delete(np.array(selection.table.header, dtype=object), selection.positions)
    }
    return {
        "n_files": len(shape.tables),
        "files": [file_name(table) for table in shape.tables[:100]],
        "dropped": {reason: count for reason, count in sorted(shape.dropped.items()) if count},
        "unread_columns": sorted(unread - {""})[:100],
        **shape.notes,
    }
