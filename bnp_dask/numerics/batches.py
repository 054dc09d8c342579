"""Records whose arrays all run over the same candidates on their first axis, however deeply they are nested."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from bnp_storage.io.records import Record


def map_arrays(function: Callable[..., np.ndarray], *trees: Any) -> Any:
    """Apply a function to the matching arrays of records, dictionaries and tuples that have one structure."""
    first = trees[0]
    if isinstance(first, np.ndarray):
        return function(*trees)
    if isinstance(first, dict):
        return {key: map_arrays(function, *[tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map_arrays(function, *parts) for parts in zip(*trees, strict=True))
    return type(first)(**map_arrays(function, *map(vars, trees)))


class Batch(Record):
    """Its first field is an array."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, chosen: Any) -> Self:
        return map_arrays(lambda values: values[chosen], self)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return map_arrays(lambda *values: np.concatenate(values), *parts)

    def overwritten(self, places: np.ndarray, by: Self) -> Self:
        """With the candidates at these rising places replaced."""
        if len(places) in (0, len(self)):
            return by if len(places) else self

        def overwrite(values: np.ndarray, new: np.ndarray) -> np.ndarray:
            values = values.copy()
            values[places] = new
            return values

        return map_arrays(overwrite, self, by)
