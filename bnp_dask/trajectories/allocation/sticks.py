"""The Dirichlet process, by stick-breaking: π[k] = v[k] Π (1 - v[j]) over the larger classes j."""

import numpy as np
from scipy.special import betaln, digamma

from bnp_dask.trajectories.allocation.base import Allocation


class StickBreaking(Allocation):
    def _betas(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """q(v[k]) = Beta(1 + N[k], alpha + the N of all smaller classes), largest class first."""
        sizes = np.sort(counts, axis=1)
        return 1 + sizes[:, ::-1], (self.alpha + np.cumsum(sizes, axis=1) - sizes)[:, ::-1]

    def log_shares(self, counts: np.ndarray) -> np.ndarray:
        taken, left = self._betas(counts)
        log_taken, log_left = digamma(taken) - digamma(taken + left), digamma(left) - digamma(taken + left)
        log_shares, order = np.empty_like(counts), np.argsort(-counts, axis=1, kind="stable")
        log_shares[np.arange(len(counts))[:, None], order] = log_taken + np.cumsum(log_left, axis=1) - log_left
        return log_shares

    def log_marginal(self, counts: np.ndarray) -> np.ndarray:
        return (betaln(*self._betas(counts)) + np.log(self.alpha)).sum(axis=1)
