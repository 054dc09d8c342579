"""Which shard may end which pattern, so that all shards can move at once and the chain stay exact."""

import math

import numpy as np

from bnp_dask.numerics.jit import helper
from bnp_dask.patterns.model.parameters import Model

NO_HOLDER = 2**30
"""The rank of the first holder of a pattern that no shard holds."""
FREE, FROZEN, KEPT, TAIL = range(4)
"""What a shard may do with a pattern: anything; nothing; keep its last user; treat it as its own."""


def rules_for(rank: int, holders: np.ndarray) -> np.ndarray:
    """Rules under which shards can move at once and stay exact.

    A pattern may die only by the reverse of a birth. So its first holder keeps a user and the shards before
    that one stay without; a pattern that only the birthplace holds is that shard's alone.
    """
    if rank == 0:
        rules = np.where(holders == NO_HOLDER, TAIL, FREE)
    else:
        rules = np.where(rank < holders, FROZEN, np.where(rank == holders, KEPT, FREE))
    rules[0] = FROZEN
    return rules


@helper
def may_flip(rule: int, others: int) -> bool:
    """Whether a child may gain or lose a pattern that so many others in their shard have."""
    return rule == FREE or (rule != FROZEN and others > 0)


@helper
def log_odds(model: Model, rules: np.ndarray, k: int, others: int, n_subjects: int) -> float:
    """Of having pattern k. For a `TAIL` one π is summed out, which leaves m / (N - m) with m the `others`."""
    return math.log(others / (n_subjects - others)) if rules[k] == TAIL else model.log_odds[k]
