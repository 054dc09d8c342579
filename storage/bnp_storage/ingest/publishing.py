"""Tables in, a new version of a cohort out."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any, Literal

import numpy as np

from bnp_storage.errors import InputError
from bnp_storage.ingest.gathering import gather
from bnp_storage.ingest.listing import Listing, stored_table
from bnp_storage.io import files
from bnp_storage.io.digests import digest_json
from bnp_storage.layout import Layout
from bnp_storage.shapes.counts import Counts
from bnp_storage.shapes.events import Events
from bnp_storage.shapes.merging import Overlap
from bnp_storage.shapes.shape import Request, Shape
from bnp_storage.shapes.sorting import Sorter
from bnp_storage.shapes.visits import Visits
from bnp_storage.stores import commits
from bnp_storage.stores.block import Block
from bnp_storage.stores.cohort import ROWS, TRIALS, VERSIONS, check_writable, discard, new_version, open_store
from bnp_storage.stores.ragged import Ragged, RaggedWriter
from bnp_storage.stores.rewriting import without_unused_levels
from bnp_storage.stores.withdrawn import Withdrawn
from bnp_storage.tables.sources import Source, file_digests, file_name, open_tables

SHAPES: dict[str, type[Counts | Events | Visits]] = {"counts": Counts, "events": Events, "visits": Visits}


def ingest(
    kind: str,
    source: Source,
    cohort: files.Address,
    layout: Layout = Layout(),  # noqa: B008 (frozen)
    *,
    columns: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    traits: Sequence[str] | None = None,
    listed: Sequence[str] = (),
    site_name: str | None = None,
    replace: bool = False,
    floor: int = 0,
) -> Ragged:
    """Add the source's rows to a cohort, and return its latest version. A failure changes nothing.

    Of visits, only `columns` are read, and the `optional` ones that are there; None reads all.
    `traits` have one value for each subject; None takes all that the table of subjects has. That table may also hold
    any of the `columns`, and its `listed` ones are stored with it but not joined to the rows.
    `site_name` puts every row at one site. With `replace`, the new version holds the source alone.
    A finished count below `floor` is refused.
    """
    if kind not in SHAPES:
        raise InputError(f"A cohort holds counts, events or visits, not '{kind}'.")
    check_writable(cohort)
    existed, latest = files.exists(cohort), commits.latest(cohort)
    request = Request(source, layout, columns, optional, site_name, floor, traits, listed)
    origin = _origin(kind, request, cohort) if replace else None
    if origin and latest and latest.get("origin") == origin:
        return open_store(cohort, latest)
    stored = None if latest is None or replace else _rows_to_extend(cohort, latest, kind)
    if latest and stored and not layout.visit:
        layout = dataclasses.replace(layout, visit=latest["visit"])
    withdrawn, earlier = Withdrawn(cohort), None if replace else stored_table(cohort, latest)
    listing = Listing.of(kind, dataclasses.replace(request, layout=layout), earlier, withdrawn)
    shape = SHAPES[kind](listing.request, stored)
    version = new_version(latest["number"] + 1 if latest else 1)
    try:
        with Sorter(shape.columns, shape.sort_keys) as sorter:
            gather(shape, sorter)
            blocks = _merged(shape, sorter, withdrawn)
            stores = _write(shape, blocks, listing, files.join(cohort, VERSIONS, version))
        if not latest:
            _check_nobody_erased(cohort, withdrawn)
    except BaseException:
        with suppress(OSError):  # The first fault is the one to report, and a later erasure or prune sweeps up.
            discard(cohort, version)
            if not existed and files.is_local(cohort):
                os.rmdir(files.join(cohort, VERSIONS))
                os.rmdir(files.absolute(cohort))
        raise
    fingerprints = {name: store.fingerprint for name, store in stores.items()}
    if latest and latest["stores"] == fingerprints:
        discard(cohort, version)
        return open_store(cohort, latest)
    content = {"cohort": kind, "version": version, "stores": fingerprints, "visit": layout.visit}
    if origin and origin == _origin(kind, request, cohort):  # Or else a file changed while it was read.
        content["origin"] = origin
    try:
        commits.append(cohort, content | {"notes": _notes(shape)}, latest)
        if not latest:
            _check_nobody_erased(cohort, withdrawn, published=True)
    except commits.ConflictError:  # After any other failure the commit may exist, so its folder stays.
        discard(cohort, version)
        raise
    return stores[ROWS]


def _check_nobody_erased(cohort: files.Address, withdrawn: Withdrawn, published: bool = False) -> None:
    """An erasure stops later ingests with a commit of its own, but before the first it has none to repeat."""
    if Withdrawn(cohort).names != withdrawn.names:
        if published and commits.numbers(cohort) == [1]:
            files.remove(commits.address_of(cohort, 1))
        raise commits.ConflictError(f"A subject was erased from {cohort} during this ingest. Run it again.")


def _origin(kind: str, request: Request, cohort: files.Address) -> str | None:
    """All that decides a version that replaces the last, so that unchanged files need not be parsed again."""
    contents, erased = file_digests(request.source), Withdrawn(cohort).names
    if contents and request.layout.subjects is not None:
        contents = (listed := file_digests(request.layout.subjects)) and contents + listed
    settings = repr(dataclasses.replace(request, source=None))
    return digest_json([metadata.version("bnp-dask"), kind, settings, contents, erased]) if contents else None


def _rows_to_extend(cohort: files.Address, latest: commits.Commit, kind: str) -> Ragged:
    if latest["cohort"] != kind:
        raise InputError(f"{cohort} holds {latest['cohort']}, not {kind}. Choose another folder.")
    return open_store(cohort, latest, TRIALS if kind == "events" else ROWS)


def _merged(shape: Shape, sorter: Sorter, withdrawn: Withdrawn) -> Iterator[Block]:
    for block, places in sorter.blocks():
        gone = withdrawn.among(block.subjects, block.sites)
        if gone.any():
            shape.dropped["erased subjects"] += int(gone.sum())
            block, places = block.take(np.flatnonzero(~gone)), places[~gone[block.owners]]
        if shape.blank_rows:
            shape.dropped[shape.blank_rows] -= shape.roster.rows_kept(block)
        if len(block):
            yield shape.merge(Overlap(block, places, shape.tables, shape.dropped))


def _write(shape: Shape, blocks: Iterator[Block], listing: Listing, folder: str) -> dict[str, Ragged]:
    attrs: dict[str, dict[str, Any]] = {ROWS: {"kind": "visits" if isinstance(shape, Visits) else "counts"}}
    if isinstance(shape, Events):
        rule = shape.mastery
        attrs[ROWS] |= {"mastery": str(rule)} | ({} if rule.percent else {"floor": rule.length})
        attrs[TRIALS] = {
            "kind": "trials",
            "mastery": str(rule),
            "by_rows": shape.by_rows,
            "splits_days": shape.splits_days,
        }
    writers, join = dict[str, RaggedWriter](), listing.join()
    for block in blocks:
        writers = writers or {name: RaggedWriter(files.join(folder, name)) for name in attrs}
        if isinstance(shape, Events):
            writers[TRIALS].append(block)
            block = shape.mastery.learn_units(block, shape.splits_days)
        writers[ROWS].append(join.onto(block) if join else block)
    if not writers:
        raise shape.tables[0].name.error("every subject here has been erased, so there is nothing to store.")
    attrs[ROWS] |= {"unmatched": join.unmatched()} if join else {}
    stores = {name: writer.close(**attrs[name]) for name, writer in writers.items()}
    if shape.stored or shape.dropped["erased subjects"] or (join and len(join.waiting)):
        stores = {name: without_unused_levels(store) for name, store in stores.items()}
    return stores | listing.write(folder)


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


def guess_kind(source: Source, layout: Layout) -> Literal["counts", "events", "visits"]:
    """What a table holds, going by its header."""
    table = open_tables(source, layout, [layout.subject])[0]
    if table.find(layout.task) is None:
        return "counts" if layout.wide else "visits"
    return "events" if table.find(layout.count) is None and table.find(layout.correct) is not None else "counts"
