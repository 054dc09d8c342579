"""What `--missing` and `--real` say about one column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bnp_storage.labels import folded
from bnp_storage.tables import dates


@dataclass(frozen=True)
class Declared:
    words: tuple[str, ...]
    numbers: np.ndarray
    moments: np.ndarray
    """The words that are dates with the year first."""

    @classmethod
    def of(cls, entries: Sequence[str], column: str) -> Declared:
        """An entry is VALUE, or COLUMN=VALUE. A value may itself hold "=", so each also stands as it is."""
        pairs = (entry.rpartition("=") for entry in entries)
        words = (*entries, *(value.strip() for name, _, value in pairs if name and folded(name) == folded(column)))
        numbers = []
        for word in words:
            with suppress(ValueError):
                numbers.append(float(word))
        dated = [word for word in words if word[:4].isdigit() and word[4:5] == "-"]
        moments = dates.parse(pa.array(dated), "dmy") if dated else np.full(0, dates.NO_DATE)
        return cls(words, np.array(numbers), moments)
