"""`--where`: which of a table's rows are read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bnp_storage.labels import folded, pairs_of
from bnp_storage.tables.text import Labels


class Condition(NamedTuple):
    column: str
    values: list[str]
    keeps: bool
    """Whether rows with those values are the ones kept, or the ones left out."""

    def holds(self, cells: pa.Array) -> np.ndarray:
        return Labels.of(cells).among(self.values) == self.keeps


def conditions_of(where: Sequence[str]) -> list[Condition]:
    """Values of one column are alternatives."""
    values = defaultdict[tuple[str, bool], list[tuple[str, str]]](list)
    for column, value in pairs_of(where, "where", "COLUMN=VALUE"):
        name = column.removesuffix("!").strip()
        values[folded(name), name == column].append((name, value))
    return [Condition(pairs[0][0], [value for _, value in pairs], keeps) for (_, keeps), pairs in values.items()]
