"""How finely a target is recorded. Tied values would otherwise make a class of no variance, and endless evidence."""

import numpy as np

PILE_UP = 0.3
"""Of the pooled residual spread, times the chance that two values tie: for a pile at one value of a fine scale."""


def count_ties(values: np.ndarray) -> np.ndarray:
    """Sums that add over shards: values, tied ones, pairs, tied pairs, and those pairs' log gaps to the next value."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 2:
        return np.zeros(5)
    # Values that differ only by rounding, as the results of arithmetic do, are one.
    firsts = np.flatnonzero(np.diff(distinct, prepend=-np.inf) > 1e-9 * (distinct[-1] - distinct[0]))
    distinct, counts = distinct[firsts], np.add.reduceat(counts, firsts).astype(float)
    gaps, total, pairs = np.diff(distinct, prepend=-np.inf, append=np.inf), counts.sum(), counts * (counts - 1)
    nearest = np.minimum(gaps[1:], gaps[:-1])
    return np.array([total, counts[counts > 1].sum(), total * (total - 1), pairs.sum(), pairs @ np.log(nearest)])


def least_spread(ties: np.ndarray, scale: float) -> float:
    """As a part of `scale`. Rounding to steps of h leaves an error with a spread of h / √12."""
    values, tied, pairs, tied_pairs, log_gaps = ties
    if not tied:
        return 0.0
    step = tied / values * np.exp(log_gaps / tied_pairs)
    return float(max(step / np.sqrt(12) / scale, PILE_UP * tied_pairs / pairs))
