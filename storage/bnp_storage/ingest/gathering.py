"""New and stored rows go to the sorter, with the checks that need to see all of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.labels import look_alike_problem, look_alikes, match_column, merge_orders
from bnp_storage.limits import MAX_LEVELS
from bnp_storage.shapes.shape import NOT_ASKED_FOR, Shape, pick
from bnp_storage.shapes.sorting import BLOCK_CELLS, ROW_BITS, STORED, Codebook, Column, Sorter
from bnp_storage.stores.block import Block
from bnp_storage.tables.table import Table
from bnp_storage.tables.text import Labels


def gather(shape: Shape, sorter: Sorter) -> None:
    _check_sites(shape)
    like: dict[str, Column] = {}
    for number, selection in enumerate(shape.selections):
        for sites, subjects, rows, like in shape.read(selection):
            sorter.add(sites, subjects, number << ROW_BITS | rows, like)
            _check_labels(shape, selection.table, rows, "site", sites, sorter.codebooks["site"])
            for name, column in like.items():
                if isinstance(column, Labels):
                    _check_labels(shape, selection.table, rows, name, column, sorter.codebook(name))
    if not like:
        others = f", nor in the {len(shape.tables) - 1:,} other files" if len(shape.tables) > 1 else ""
        remedy = "Check the values of --where." if shape.dropped[NOT_ASKED_FOR] else "Check the export."
        raise shape.tables[0].name.error(f"there are no rows with data{others}. {remedy}")
    for name, column in like.items():
        if isinstance(column, Labels):
            sorter.codebook(name).order = _declared_order(shape, name)
    for block in shape.stored.blocks(BLOCK_CELLS // len(shape.columns)) if shape.stored else ():
        sites, subjects = _keys(block.sites, block.subjects)
        if len(owners := block.owners):
            columns = {name: _stored_column(block, name, values) for name, values in like.items()}
            sorter.add(pick(sites, owners), pick(subjects, owners), np.full(len(owners), STORED), columns)
        if (empty := block.sizes == 0).any():
            sorter.add_subjects(pick(sites, empty), pick(subjects, empty))
    _gather_roster(shape, sorter)


def _gather_roster(shape: Shape, sorter: Sorter) -> None:
    """Comes last, since the ids that have rows show what an id looks like."""
    book = sorter.codebooks["site"]
    admitted = shape.roster.admit(sorter.subjects(), book.codes)
    for _, named in admitted.groupby(admitted["place"] // 2**ROW_BITS):
        numbers, rows = np.divmod(named["place"].to_numpy(), 2**ROW_BITS)
        sites, subjects = _keys(named["site"].to_numpy(), named["subject"].to_numpy())
        sorter.add_subjects(sites, subjects)
        _check_labels(shape, shape.tables[numbers[0]], rows, "site", sites, book)


def _keys(sites: np.ndarray, subjects: np.ndarray) -> tuple[Labels, Labels]:
    return Labels.of(pa.array(sites, pa.string())), Labels(pa.array(subjects, pa.string()), np.arange(len(subjects)))


def _declared_order(shape: Shape, name: str) -> list[str]:
    """The cohort's order stands, so that a later file cannot turn an outcome over. Tasks and sites have none."""
    orders = {tuple(one.table.declared_order(one.values[name])) for one in shape.selections if name in one.values}
    columns = shape.stored.columns if shape.stored else {}
    held = columns.get(match_column(name, columns) or name, {})
    return merge_orders(orders, first=held["levels"] if held.get("ordered") else ())


def _check_sites(shape: Shape) -> None:
    """Rows without a site beside rows with one would make two people of each subject."""
    sited = [one.site is not None or bool(shape.request.site_name) for one in shape.selections]
    if shape.stored and shape.stored.n_subjects and not shape.stored.has_sites and any(sited):
        problem = "this has sites and the cohort has none. Pass --site none, or start afresh with --replace."
        raise shape.tables[sited.index(True)].name.error(problem)
    if not all(sited) and (any(sited) or (shape.stored and shape.stored.has_sites)):
        problem = "this has no sites, and the other rows do. Add a column of sites, or name it with --site."
        raise shape.tables[sited.index(False)].name.error(problem)


def _check_labels(shape: Shape, table: Table, rows: np.ndarray, name: str, new: Labels, book: Codebook) -> None:
    if len(book.codes) > MAX_LEVELS:
        raise table.name.error(
            f"column '{name}' has over {MAX_LEVELS:,} different labels, which is the limit. "
            "Check that it is the right column, or leave it out with --ignore."
        )
    # A variable's levels are checked by whoever fits it: a column of remarks may hold anything.
    if not book.grew or shape.layout.distinct_labels or name not in shape.checked_labels:
        return
    held: list[str] = []
    if shape.stored:
        held = [site.name for site in shape.stored.sites] if name == "site" else shape.stored.columns[name]["levels"]
    if pair := look_alikes([*held, *book.codes]):
        found = np.flatnonzero(new.spread(pc.equal(new.distinct, pair[1])))
        at = table.line(int(rows[found[0]])) if len(found) else ""
        raise table.name.error(*look_alike_problem(pair, getattr(shape.layout, name) or name), at=at)


def _stored_column(block: Block, name: str, like: Column) -> Column:
    """A stored column in the type of the new rows. One that is new, or was blank so far, is missing."""
    held, size = match_column(name, block.rows), len(block.rows)
    column = block.rows[held] if held else pd.Series(np.full(size, np.nan))
    if isinstance(like, Labels):
        labels = column.astype("category").cat
        return Labels(pa.array(["", *labels.categories], pa.string()), labels.codes.to_numpy(np.int32) + 1)
    return np.full(size, None, like.dtype) if column.isna().all() else column.to_numpy()
