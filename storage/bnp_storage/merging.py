"""Which rows stand when a subject's rows come from the cohort and from several files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnp_storage.block import Block
from bnp_storage.errors import InputError
from bnp_storage.sorting import ROW_BITS, STORED
from bnp_storage.tables.table import Table


def run_starts(block: Block, columns: Sequence[str]) -> np.ndarray:
    """Which rows differ from the one before, in subject or in one of these columns."""
    starts = np.zeros(len(block.rows), dtype=bool)
    starts[block.offsets[:-1]] = True
    for name in columns:
        column = block.rows[name]
        values = (column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column).to_numpy()
        absent = pd.isna(values)
        starts[1:] |= (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1])
    return starts


def keep_rows(block: Block, kept: np.ndarray) -> Block:
    """The block with only these rows, which must include one of each subject."""
    if kept.all():
        return block
    sizes = np.add.reduceat(kept, block.offsets[:-1], dtype=np.int64)
    return Block(block.subjects, block.sites, sizes, block.rows[kept].reset_index(drop=True))


@dataclass(frozen=True)
class Overlap:
    """Sorted rows, with where each came from."""

    block: Block
    places: np.ndarray
    tables: Sequence[Table]
    dropped: Counter[str]

    @property
    def origins(self) -> np.ndarray:
        """Each row's table, or STORED."""
        return self.places >> ROW_BITS

    def clash(self, rows: Sequence[int], keys: Sequence[str], problem: str) -> InputError:
        """`problem` completes "This subject ..."."""
        subject = self.block.subjects[np.searchsorted(self.block.offsets, rows[0], side="right") - 1]
        about = "".join(f", {key} '{self.block.rows[key].iloc[rows[0]]}'" for key in keys)
        shown, public = [], []
        for place in sorted(int(self.places[row]) for row in rows):
            if place != STORED:
                table = self.tables[place >> ROW_BITS]
                line = table.line(place % 2**ROW_BITS)
                shown.append(f"{table.name.shown}, {line}")
                public.append(f"{table.name.public}, {line}")
        return InputError(
            f"{' and '.join(shown)}: subject '{subject}'{about} {problem}",
            f"{' and '.join(public)}: a subject {problem}",
        )

    def latest_per_key(self, keys: Sequence[str], problem: str) -> Block:
        """One row per key. A file corrects the cohort, but the files must agree with each other.

        Rows must be sorted by `keys` and then by place.
        """
        starts = run_starts(self.block, keys)
        repeats = np.flatnonzero(~starts)
        if not len(repeats):
            return self.block
        repeats = repeats[self.places[repeats - 1] != STORED]
        differing = repeats[run_starts(self.block, list(self.block.rows))[repeats]]
        if len(differing):
            raise self.clash([differing[0] - 1, differing[0]], keys, problem)
        self.dropped["repeated rows"] += len(repeats)
        return keep_rows(self.block, np.append(starts[1:], True))

    def fullest_per_visit(self, time: str | None) -> Block:
        """Merge visits that nothing declared identifies. Rows must be sorted by `time`, then by value.

        Of a subject's rows at one time, the source that has them all stands. A single new row corrects a
        single stored one. Anything else might be a correction or a further visit, and is refused.
        """
        keys = [time] if time else []
        starts, origins = run_starts(self.block, keys), self.origins
        visits = np.cumsum(starts) - 1
        shared = np.isin(visits, visits[1:][~starts[1:] & (origins[1:] != origins[:-1])])
        if not shared.any():
            return self.block
        rows = pd.DataFrame(
            {
                "visit": visits,
                "origin": origins,
                "content": np.cumsum(run_starts(self.block, list(self.block.rows))),
                "timed": self.block.rows[time].notna() if time else False,
            }
        )[shared]
        rows["size"] = rows.groupby(["visit", "origin"])["content"].transform("size")
        single = rows.groupby("visit")["size"].transform("max") == 1
        rows = rows[~(single & rows["timed"] & (rows["origin"] == STORED))]

        copies = rows.groupby(["visit", "content", "origin"]).size()
        needed = copies.groupby(["visit", "content"]).max().groupby("visit").sum()
        best = rows.sort_values(["size", "origin"]).groupby("visit").last()
        unclear = best.index[best["size"] < needed]
        if len(unclear):
            raise self.clash(
                rows[rows["visit"] == unclear[0]].drop_duplicates("origin").index[:2].tolist(),
                keys,
                "also has other rows, in the cohort or in another file, and these could be corrections or "
                "further visits. Name the column that tells visits apart with --visit, or give the whole "
                "cohort with --replace.",
            )
        standing = rows["origin"] == rows["visit"].map(best["origin"])
        self.dropped["repeated rows"] += int((~standing & (rows["origin"] != STORED)).sum())
        kept = ~shared
        kept[rows.index[standing]] = True
        return keep_rows(self.block, kept)
