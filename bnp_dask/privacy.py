"""What is withheld because too few subjects stand behind it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_storage.errors import InputError
from bnp_storage.io.digests import digest

MIN_GROUP_SIZE = 5
"""Figures for a smaller group come close to describing single subjects, so nothing that is shared holds them."""

CountHolders = Callable[..., Counter[str]]
"""A step that counts the subjects of a shard who hold each label."""


def is_few(subjects: Any) -> Any:
    """Whether an expected number of subjects rounds to fewer than the least group size."""
    return subjects < MIN_GROUP_SIZE - 0.5


def require_group(subjects: int) -> None:
    if subjects < MIN_GROUP_SIZE:
        raise InputError(
            f"A fit needs at least {MIN_GROUP_SIZE} subjects with data, or its results would describe single ones."
        )


def count_holders(labels: pd.Categorical, owners: np.ndarray) -> Counter[str]:
    """How many subjects hold each label. `owners` gives each row's subject."""
    width, held = len(labels.categories), labels.codes >= 0
    pairs = pd.unique(owners[held] * width + labels.codes[held])
    return +Counter(
        dict(zip(labels.categories, np.bincount(pairs % max(width, 1), minlength=width).tolist(), strict=True))
    )


def common_labels(
    engine: Engine, shards: Sequence[Shard], step: CountHolders, *args: Any
) -> tuple[Counter[str], Counter[str]]:
    """The holders of each label that enough subjects share; and those of the rare ones, which stay unnamed.

    A label such as "Says own name: Jamie" is a subject's data, so shards count digests, and name only those asked for.
    """
    counts = engine.total(_count_digests, shards, step, args)
    wanted = {key for key, holders in counts.items() if holders >= MIN_GROUP_SIZE}
    names = engine.total(_name_digests, shards, step, args, wanted)
    return Counter({name: counts[_digest(name)] for name in sorted(names)}), counts - Counter(
        {key: counts[key] for key in wanted}
    )


def _digest(label: str) -> str:
    return digest(label.encode())


def _count_digests(resident: Resident, step: CountHolders, args: tuple) -> Counter[str]:
    return Counter({_digest(label): holders for label, holders in step(resident, *args).items()})


def _name_digests(resident: Resident, step: CountHolders, args: tuple, wanted: set[str]) -> Counter[str]:
    return Counter(label for label in step(resident, *args) if _digest(label) in wanted)
