"""A task's name: with its program, and as it is called today."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.labels import folded, pairs_of
from bnp_storage.layout import Layout
from bnp_storage.tables.text import Labels

WITHIN = ": "
"""Stands between a program and its target."""


def task_names(tasks: Labels, programs: Labels | None, layout: Layout) -> Labels:
    if programs is not None:
        pairs, codes = np.unique(
            programs.codes.astype(np.int64) * len(tasks.distinct) + tasks.codes, return_inverse=True
        )
        program, task = (
            of.distinct.cast(pa.string()).take(at)
            for of, at in zip((programs, tasks), np.divmod(pairs, len(tasks.distinct)), strict=True)
        )
        is_whole = pc.and_(pc.not_equal(program, ""), pc.not_equal(task, ""))
        tasks = Labels(pc.if_else(is_whole, pc.binary_join_element_wise(program, task, WITHIN), task), codes)
    if not layout.alias:
        return tasks
    today = {folded(old): new for old, new in pairs_of(layout.alias, "alias", "OLD=NEW")}
    return Labels(pa.array([today.get(folded(name), name) for name in tasks.distinct.to_pylist()]), tasks.codes)
