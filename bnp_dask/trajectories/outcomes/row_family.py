"""A family that is summed visit by visit, from one compiled function."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.outcomes.quadrature import visits
from bnp_dask.trajectories.outcomes.rowwise import Rowwise

Visit = tuple[float, float, float, float, float]


class Constants(NamedTuple):
    """What a visit's log likelihood needs that does not depend on its linear predictor."""

    a: np.ndarray | float
    b: np.ndarray | float
    added: np.ndarray | float
    likeliest: np.ndarray | float
    """A predictor that suits the value, from which the search for a subject's effects starts."""


class RowFamily(Family):
    summation = Rowwise

    visit: ClassVar[Callable[[float, float, float, float], Visit]]
    """A compiled function of a value's key, its linear predictor less its origin, and the constants a and b.

    It returns the log likelihood, less what is `added`; its slope and its curvature (minus the second derivative,
    and never negative) in the predictor; and its slopes in a and in b.
    """

    def keys(self, y: np.ndarray) -> np.ndarray:
        """All of a value that its constants depend on."""
        return y

    def origins(self, y: np.ndarray) -> np.ndarray | float:
        return 0.0

    @abstractmethod
    def constants(self, keys: np.ndarray, noise: np.ndarray) -> Constants: ...

    @abstractmethod
    def chances_around(
        self, y: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each row, of a value below y, and of one at most y."""

    def evaluate(self, y: np.ndarray, linear: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """On the first axis, the log likelihood and its slope and curvature."""
        keys = self.keys(y)
        a, b, added, _ = self.constants(keys, noise)
        found = visits.evaluate(type(self).visit, keys, linear - self.origins(y), a, b)
        found[0] += added
        return found
