"""Copies of a ragged store, for the two things that cannot be done in place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bnp_storage.io import files
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged, RaggedWriter


def unused_levels(source: Ragged, without: int = -1) -> dict[str, list[str]]:
    """The levels that no row holds once the subject at this position is gone, by column."""
    names = [name for name, entry in source.columns.items() if entry["kind"] == "category"]
    unused = {name: set(source.columns[name]["levels"]) for name in names}
    for block in _blocks(source, without, names) if names else ():
        for name in names:
            unused[name] -= set(block.rows[name].unique())
        if not any(unused.values()):
            break
    return {name: sorted(levels) for name, levels in unused.items() if levels}


def rewrite(source: Ragged, target: files.Address, without: int, levels: dict[str, list[str]]) -> Ragged:
    """A copy without the subject at this position (-1 for nobody) and without these levels.

    It will take the place of the source, and so has its access.
    """
    writer = RaggedWriter(target)
    for block in _blocks(source, without):
        fewer = {name: block.rows[name].cat.remove_categories(unused) for name, unused in levels.items()}
        rows = block.rows.copy(deep=False)
        for name, column in fewer.items():
            rows[name] = column
        writer.append(replace(block, rows=rows))
    copy = writer.close(**source.attrs)
    files.give_access(target, files.access_of(source.address))
    return copy


def _blocks(source: Ragged, without: int, columns: list[str] | None = None) -> Iterator[Block]:
    start = 0
    for block in source.blocks(columns=columns) if source.n_subjects else [source.read(slice(0, 0), columns)]:
        here = 0 <= without - start < len(block)
        yield block.take(np.delete(np.arange(len(block)), without - start)) if here else block
        start += len(block)
