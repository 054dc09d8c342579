"""A symmetric Dirichlet prior over the classes at hand, which keeps them all in use."""

import numpy as np
from scipy.special import digamma, gammaln

from bnp_dask.trajectories.allocation.base import Allocation


class Dirichlet(Allocation):
    """q(π) = Dirichlet(alpha + N)."""

    def log_shares(self, counts: np.ndarray) -> np.ndarray:
        return digamma(self.alpha + counts) - digamma((self.alpha + counts).sum(axis=1, keepdims=True))

    def log_marginal(self, counts: np.ndarray) -> np.ndarray:
        def log_beta(weights: np.ndarray) -> np.ndarray:
            return gammaln(weights).sum(axis=-1) - gammaln(weights.sum(axis=-1))

        return log_beta(self.alpha + counts) - log_beta(np.full(counts.shape[1], self.alpha))
