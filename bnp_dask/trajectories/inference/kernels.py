"""From each subject's log joint densities to their responsibilities, compiled."""

import numpy as np

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.strips import STRIP, fill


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

    Both are 0 where no subject is `present`, and both are added to the totals.
    """
    n_candidates, n_classes = log_shares.shape
    for strip in range(len(scores)):
        for candidate in range(n_candidates):
            mine, top = scores[strip, candidate * n_classes : (candidate + 1) * n_classes], evidence[strip]
            fill(top, candidate, -1e300)
            fill(spare, 0, 0.0)
            for k in range(n_classes):
                log_share = log_shares[candidate, k]
                for j in range(STRIP):
                    mine[k, j] += log_share
                    top[candidate, j] = max(top[candidate, j], mine[k, j])
            for k in range(n_classes):
                for j in range(STRIP):
                    mine[k, j] = exp(mine[k, j] - top[candidate, j])
                    spare[0, j] += mine[k, j]
            total = 0.0
            for j in range(STRIP):
                top[candidate, j] = (top[candidate, j] + log(spare[0, j])) * present[strip, j]
                spare[0, j] = present[strip, j] / spare[0, j]
                total += top[candidate, j]
            total_evidence[candidate] += total
            for k in range(n_classes):
                total = 0.0
                for j in range(STRIP):
                    mine[k, j] *= spare[0, j]
                    total += mine[k, j]
                counts[candidate, k] += total
