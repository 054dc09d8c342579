"""Which rows stand when a subject's rows come from the cohort and from several files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.shapes.sorting import ROW_BITS, STORED
from bnp_storage.stores.block import Block
from bnp_storage.tables.table import Table

CORRECTED = "rows replaced by corrections"


def run_starts(block: Block, columns: Sequence[str]) -> np.ndarray:
    """Which rows differ from the one before, in subject or in one of these columns."""
    starts = np.zeros(len(block.rows), dtype=bool)
    starts[block.offsets[:-1][block.sizes > 0]] = True
    for name in columns:
        column = block.rows[name]
        values = (column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column).to_numpy()
        absent = pd.isna(values)
        starts[1:] |= (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1])
    return starts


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
        for place in sorted({int(self.places[row]) for row in rows}):
            if place == STORED:
                shown.append("The cohort")
                public.append("The cohort")
            else:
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
        differs = run_starts(self.block, list(self.block.rows))[repeats]
        corrects = (self.places[repeats - 1] == STORED) & (self.places[repeats] != STORED)
        if len(clashes := repeats[differs & ~corrects]):
            raise self.clash([clashes[0] - 1, clashes[0]], keys, problem)
        self.dropped[CORRECTED] += int(differs.sum())
        self.dropped["repeated rows"] += int((~corrects).sum())
        return self.block.keep_rows(np.append(starts[1:], True))

    def fullest_per_visit(self, time: str | None, correctable: bool) -> Block:
        """Merge visits that nothing declared identifies. Rows must be sorted by `time`, then by value.

        If `correctable`, a single new row corrects the stored one at its time. Otherwise, of a
        subject's rows at one time, the source that has them all stands. Anything else is refused.
        """
        starts, origins = run_starts(self.block, [time] if time else []), self.origins
        if starts.all() or origins.min() == origins.max():
            return self.block
        visits = np.cumsum(starts) - 1
        contents = np.cumsum(run_starts(self.block, list(self.block.rows)))
        kept = np.ones(len(visits), dtype=bool)
        if time and correctable:
            sources = visits * (len(self.tables) + 1) + origins + 1
            several = np.bincount(visits, pd.Index(sources).duplicated())[visits] > 0
            timed = self.block.rows[time].notna().to_numpy()
            kept = ~(timed & ~several & (origins == STORED) & (np.bincount(visits)[visits] > 1))
            self.dropped[CORRECTED] += int((~kept & (np.bincount(contents)[contents] == 1)).sum())
        contested = kept & (np.bincount(visits, kept)[visits] > 1)
        rows = pd.DataFrame({"visit": visits, "origin": origins, "content": contents})[contested]
        outdone = rows.index[rows["origin"] != self._fullest_origin(rows, time)]
        self.dropped["repeated rows"] += int((origins[outdone] != STORED).sum())
        kept[outdone] = False
        return self.block.keep_rows(kept)

    def _fullest_origin(self, rows: pd.DataFrame, time: str | None) -> pd.Series:
        """For each row, the source that holds every row of its visit, as often as any other source does."""
        copies = rows.groupby(["visit", "content", "origin"]).size()
        needed = copies.groupby(["visit", "content"]).max().groupby("visit").sum()
        sizes = copies.groupby(["visit", "origin"]).sum().reset_index(name="size")
        best = sizes.sort_values(["size", "origin"]).groupby("visit").last()
        if len(unclear := best.index[best["size"] < needed]):
            raise self.clash(
                rows[rows["visit"] == unclear[0]].drop_duplicates("origin").index[:2].tolist(),
                [time] if time else [],
                "has different rows in the two, which could be corrections or further visits. Name the "
                "column that tells visits apart with --visit, or give the whole cohort with --replace.",
            )
        return rows["visit"].map(best["origin"])
