"""An outcome is one target, with a family and design matrices of its own. The inference sees only this interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.parameters.base import Basis, Factor, Moments, Parameter, Units

Expected = dict[str, Any]
"""An outcome's `Moments`, by the name of their parameter."""
Priors = dict[str, Any]
"""Its `Parameter`s, by the same names."""
Arrays = tuple[np.ndarray, ...]


class Visits(NamedTuple):
    """In inner units. Subject i has the rows from `offsets[i]` to `offsets[i + 1]`, and a missing target is NaN."""

    offsets: np.ndarray
    x: np.ndarray
    z: np.ndarray
    y: np.ndarray


class Pass(Protocol):
    """One outcome's part of a pass. Its arrays are (strip, row, STRIP), a row being one class of one candidate."""

    def score(self, tile: slice, scores: np.ndarray) -> None:
        """Add each subject's expected log likelihood in these strips."""

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Any) -> None:
        """Add the strips just scored to the sums."""


@dataclass(frozen=True)
class Outcome(ABC):
    standardised: ClassVar[bool]
    """Whether the inner target is the scaled residual from the pooled regression."""
    takes_random_effects: ClassVar[bool]

    name: str
    family: Family
    units: Units
    shared: np.ndarray
    """By term: whether all classes have one coefficient. The inner basis has those last."""
    n_observed: int
    resolution: float = 0.0
    """The least residual spread that its values can show, in inner units. Like `overlap`, known only to a fit."""
    overlap: np.ndarray | None = None
    """The mean of z x' over the rows, which projects a difference in coefficients on the random effects."""

    @cached_property
    def n_terms(self) -> int:
        return len(self.units.fixed.terms)

    @cached_property
    def n_effects(self) -> int:
        return len(self.units.random.terms)

    @cached_property
    def n_own(self) -> int:
        return int((~self.shared).sum())

    @property
    @abstractmethod
    def parameters(self) -> dict[str, type[Moments]]:
        """Their names and kinds, the coefficients first."""

    def default_priors(self) -> dict[str, Parameter]:
        """Of the parameters besides the coefficients."""
        return {}

    def with_effects(self, count: int) -> Self:
        """With only its first random effects. Their basis is triangular, so it stays orthonormal."""
        random = Basis(self.units.random.terms[:count], self.units.random.to_user[:count, :count])
        overlap = None if self.overlap is None else self.overlap[:count]
        return replace(self, units=replace(self.units, random=random), overlap=overlap)

    def pooled(self, expected: Expected, weights: np.ndarray) -> Expected:
        """Groups of classes as single ones, with weights by (candidate, group, class)."""
        return {name: moments.pooled(weights) for name, moments in expected.items()}

    def subject_precisions(self, by_class: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """How closely a class's subjects gather around its coefficients, from their mean information."""
        return by_class

    def own_effects(self, statistics: Any, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's random effects under each class: means (class, subject, effect), and covariances."""
        raise NotImplementedError(f"The {self.family.name} family has no random effects.")

    @abstractmethod
    def memory(self, n_subjects: int, n_rows: int) -> int:
        """The bytes of its statistics."""

    @abstractmethod
    def reduce(self, visits: Visits) -> Any:
        """The statistics: all that a pass needs of these subjects, in strips."""

    @abstractmethod
    def weights(self, expected: Expected) -> Arrays:
        """The expectations as the kernels take them, by (candidate, class, ...)."""

    @abstractmethod
    def new_sums(self, n_rows: int) -> Arrays:
        """Zeros by (row, ...)."""

    @abstractmethod
    def scratch_size(self, statistics: Any, n_rows: int) -> int:
        """The numbers that a pass touches for each subject, which sets how many it takes at once."""

    @abstractmethod
    def begin_pass(self, statistics: Any, weights: Any, n_strips: int) -> Pass:
        """For tiles of up to so many strips, with weights by (row, ...)."""

    @abstractmethod
    def quadratic(self, sums: Any, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        """G and b, by (candidate, class, ...), such that the expected log likelihood is b . w - w' G w / 2."""

    def update_others(self, sums: Any, counts: np.ndarray, expected: Expected, priors: Priors) -> dict[str, Factor]:
        """The optimal factors of the parameters besides the coefficients."""
        return {}

    @abstractmethod
    def information(
        self, statistics: Any, tile: slice, expected: Expected, responsibilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores (class, subject, entry), and the expected information (class, entry, entry) were classes known.

        `expected` is one candidate, at a point. The entries are the parameters', on their unconstrained scales.
        """

    @abstractmethod
    def linear_predictor(
        self, statistics: Any, expected: Expected, covariance: np.ndarray, rows: Visits, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its mean and variance by (class, row) at new rows, given each row's subject's visits.

        `covariance` is the coefficients'. The variance holds the noise too, if that is normal.
        """

    @abstractmethod
    def residuals(
        self, statistics: Any, expected: Expected, rows: Visits, owners: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Standardised, of observed rows under these classes."""
