"""Subjects that a table names without giving a row to store, such as a child who has just enrolled."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_storage.stores.block import NO_SITE, Block
from bnp_storage.tables.remarks import are_ids
from bnp_storage.tables.text import MISSING, Labels, among

WAITING_ROWS = 2**20
_SUMMED = {"place": "min", "labelled": "any", "mentions": "sum"}


class Roster:
    """Holds each subject once, so that a long table with many blanks gives the sorter little more to do."""

    def __init__(self) -> None:
        self._parts: list[pa.Table] = []
        self._waiting = 0
        self._admitted = pd.DataFrame(columns=["site", "subject", *_SUMMED])

    def add(self, sites: Labels, subjects: Labels, places: np.ndarray, labelled: np.ndarray) -> None:
        """`labelled` marks the rows that say more than an id, and so are unlikely to be a heading."""
        keys = {"site": sites.to_arrow().cast(pa.string()), "subject": subjects.to_arrow().cast(pa.string())}
        self._parts.append(pa.table(keys | {"place": places, "labelled": labelled, "mentions": np.ones_like(places)}))
        self._waiting += len(places)
        if self._waiting > max(WAITING_ROWS, 2 * len(self._parts[0])):
            self._parts, self._waiting = [self._distinct()], 0

    def _distinct(self) -> pa.Table:
        table = pa.concat_tables(self._parts).group_by(["site", "subject"]).aggregate(list(_SUMMED.items()))
        return table.rename_columns(self._parts[0].column_names)

    def admit(self, known_ids: Iterable[pa.Array], known_sites: Collection[str]) -> pd.DataFrame:
        """The `site`, `subject` and first `place` of those who are subjects, going by the ones that have rows."""
        if self._parts:
            table = self._distinct()
            sites = table["site"].combine_chunks()
            # R writes a blank site as NA.
            unsited = among(sites, set(MISSING) - {NO_SITE, *map(str.lower, known_sites)})
            real = are_ids(table["subject"].combine_chunks(), table["labelled"].to_numpy(), known_ids)
            self._admitted = table.filter(real & ~unsited).sort_by("place").to_pandas()
        return self._admitted

    def rows_kept(self, block: Block) -> int:
        """How many of the tables' rows stand for the block's subjects that have none."""
        empty = block.sizes == 0
        if not empty.any() or self._admitted.empty:
            return 0
        keys = pd.DataFrame({"site": block.sites[empty], "subject": block.subjects[empty]})
        return int(self._admitted[self._admitted["subject"].isin(keys["subject"])].merge(keys)["mentions"].sum())
