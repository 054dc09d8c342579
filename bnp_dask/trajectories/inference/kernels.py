"""From each subject's log joint densities to their responsibilities, compiled."""

import numpy as np

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.numerics.strips import STRIP, fill


@helper
def _exponentiate(
    scores: np.ndarray, strip: int, first: int, log_shares: np.ndarray, candidate: int, spare: np.ndarray
) -> None:
    """One candidate's joint densities over their largest. spare[0] gets the log of that, and spare[1] their sum."""
    n_classes = log_shares.shape[1]
    fill(spare, n_classes % 2, -1e300)
    for k in range(n_classes):  # The two rows take turns, since a maximum in place compiles to a slow masked store.
        log_share, before, after = log_shares[candidate, k], (n_classes - k) % 2, (n_classes - k - 1) % 2
        for j in range(STRIP):
            spare[after, j] = max(spare[before, j], scores[strip, first + k, j] + log_share)
    fill(spare, 1, 0.0)
    for k in range(n_classes):
        log_share = log_shares[candidate, k]
        for j in range(STRIP):
            scores[strip, first + k, j] = exp(scores[strip, first + k, j] + log_share - spare[0, j])
            spare[1, j] += scores[strip, first + k, j]


@kernel
def normalise(
    scores: np.ndarray,
    log_shares: np.ndarray,
    present: np.ndarray,
    evidence: np.ndarray,
    spare: np.ndarray,
    total_evidence: np.ndarray,
    counts: np.ndarray,
) -> None:
    """r[k] ∝ exp(E log π[k] + scores[k]), in place. `evidence` (strip, candidate, STRIP) gets the log of its norm.

    Both are 0 where no subject is `present` (strip, candidate or 1, STRIP), and both are added to the totals.
    """
    n_candidates, n_classes = log_shares.shape
    for strip in range(len(scores)):
        for candidate in range(n_candidates):
            _exponentiate(scores, strip, candidate * n_classes, log_shares, candidate, spare)
            total, seen = 0.0, present[strip, candidate % present.shape[1]]
            for j in range(STRIP):
                evidence[strip, candidate, j] = (spare[0, j] + log(spare[1, j])) * seen[j]
                total += evidence[strip, candidate, j]
            total_evidence[candidate] += total
            for j in range(STRIP):
                spare[1, j] = seen[j] / spare[1, j]
            for k in range(n_classes):
                row, total = candidate * n_classes + k, 0.0
                for j in range(STRIP):
                    scores[strip, row, j] *= spare[1, j]
                    total += scores[strip, row, j]
                counts[candidate, k] += total
