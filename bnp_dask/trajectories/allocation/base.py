"""What the inference asks of an allocation. Its factor follows from the expected class sizes (candidate, class)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Allocation(ABC):
    alpha: float

    @abstractmethod
    def log_shares(self, counts: np.ndarray) -> np.ndarray:
        """E log π under the optimal factor."""

    @abstractmethod
    def log_marginal(self, counts: np.ndarray) -> np.ndarray:
        """log ∫ p(π) Π π[k]^counts[k] dπ, by candidate."""

    def divergence(self, counts: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
        """KL(q(π) || p(π)), by candidate."""
        return (counts * log_shares).sum(axis=1) - self.log_marginal(counts)


def shares_of(counts: np.ndarray) -> np.ndarray:
    """The shares among the classes at hand."""
    return (counts + 0.5) / (counts + 0.5).sum(axis=-1, keepdims=True)
