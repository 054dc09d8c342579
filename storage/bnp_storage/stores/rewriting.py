"""Copies of a ragged store, for the two things that cannot be done in place."""

from collections.abc import Iterator, Sequence

import numpy as np

from bnp_storage.io import files
from bnp_storage.stores.block import OF_TRAITS, Block
from bnp_storage.stores.ragged import Ragged, RaggedWriter


def unused_levels(source: Ragged, without: int = -1) -> dict[str, list[str]]:
    """The levels that nobody holds once the subject at this position is gone, as `Block.labelled` names them."""
    unused = {name: set(levels) for name, levels in source.levels.items()}
    columns = [name for name in unused if name in source.columns]
    traits = [name.removeprefix(OF_TRAITS) for name in unused if name not in columns]
    for block in _blocks(source, without, columns, traits) if unused else ():
        for name, values in block.labelled.items():
            unused[name] -= set(values.unique())
        if not any(unused.values()):
            break
    return {name: sorted(levels) for name, levels in unused.items() if levels}


def rewrite(source: Ragged, target: files.Address, without: int, levels: dict[str, list[str]]) -> Ragged:
    """A copy without the subject at this position (-1 for nobody) and without these levels.

    It will take the place of the source, and so has its access.
    """
    writer = RaggedWriter(target)
    for block in _blocks(source, without):
        held = block.labelled
        writer.append(block.relabelled({name: held[name].remove_categories(gone) for name, gone in levels.items()}))
    copy = writer.close(**source.attrs)
    files.give_access(target, files.access_of(source.address))
    return copy


def without_unused_levels(store: Ragged) -> Ragged:
    """A correction or an erased subject can leave a label that nobody holds."""
    unused = unused_levels(store)
    if not unused:
        return store
    draft = rewrite(store, f"{store.address}.draft", -1, unused)
    final = rewrite(draft, store.address, -1, {})
    files.remove(draft.address)
    return final


def _blocks(
    source: Ragged, without: int, columns: list[str] | None = None, traits: Sequence[str] = ()
) -> Iterator[Block]:
    start, nobody = 0, slice(0, 0)
    for block in source.blocks(columns=columns, traits=traits) if source.n_subjects else [source.read(nobody)]:
        here = 0 <= without - start < len(block)
        yield block.take(np.delete(np.arange(len(block)), without - start)) if here else block
        start += len(block)
