"""What the inference asks of any parameter. Arrays are (candidate, class, ...), in inner units."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bnp_storage.io.records import Record

EVERY_CLASS = slice(None)


@dataclass(frozen=True)
class Basis:
    """Columns of a design matrix, made orthonormal over the cohort: the inner matrix is `matrix[terms] @ to_user`."""

    terms: list[str]
    to_user: np.ndarray


@dataclass(frozen=True)
class Units:
    """An outcome's inner units. The user's coefficients are `centre + scale * (fixed.to_user @ inner ones)`."""

    fixed: Basis
    random: Basis
    centre: np.ndarray
    scale: float


class Moments(Record, ABC):
    """The expectations of a parameter under its factor."""

    mean: np.ndarray

    @property
    @abstractmethod
    def size(self) -> int:
        """Its entries in one class, on the unconstrained scale."""

    @classmethod
    @abstractmethod
    def at(cls, mean: np.ndarray) -> Self:
        """With no doubt about the value."""

    @abstractmethod
    def moved(self, change: np.ndarray) -> Self:
        """The value after a change (candidate, class, size) on the unconstrained scale, with no doubt about it."""

    @abstractmethod
    def change_to(self, other: Self) -> np.ndarray:
        """What `moved` would need to give a nearby value."""

    @abstractmethod
    def pooled(self, weights: np.ndarray) -> Self:
        """The average of its classes, with weights by (candidate, group, class)."""

    @abstractmethod
    def to_user(self, units: Units) -> np.ndarray:
        """The value as it is reported."""

    @classmethod
    @abstractmethod
    def from_user(cls, value: np.ndarray, units: Units) -> Self: ...

    def after_split(self, share: float) -> Self:
        """A start for when a class with this share has just been split."""
        return self


class Factor(Record, ABC):
    """A parameter's variational posterior. Its class axis has length 1 if all classes share the parameter."""

    n_coordinates: ClassVar[int] = 1
    crawls: ClassVar[bool] = False
    """Whether its steps can be so short that it needs a longer extrapolation than the rest."""

    @abstractmethod
    def coordinates(self) -> list[np.ndarray]:
        """Unconstrained, so that any point on a line through them is a valid factor."""

    @abstractmethod
    def at_coordinates(self, *coordinates: np.ndarray) -> Self: ...


class Direction(NamedTuple):
    """One free parameter: the classes that it moves, their change for a unit step, and its prior precision."""

    classes: int | slice
    change: np.ndarray
    precision: float


class Parameter(ABC):
    """A prior. Where it has a class axis, the classes with a prior of their own come first, and last all the others."""

    common: bool = False
    """Whether all classes have one value."""

    @abstractmethod
    def moments(self, factor: Any, n_classes: int) -> Moments: ...

    @abstractmethod
    def divergence(self, factor: Any, moments: Any) -> np.ndarray:
        """KL(factor || prior) by candidate, constants included."""

    @abstractmethod
    def start(self, n_classes: int) -> Moments:
        """One candidate from which to begin a search."""

    @abstractmethod
    def directions(self, n_classes: int) -> Iterator[Direction]: ...

    def of_a_new_class(self) -> Self:
        return self

    def strength(self, factor: Any, n_classes: int) -> np.ndarray:
        """By class, what a later fit needs besides the moments to take this one's posterior as its prior."""
        return np.zeros(n_classes)


def of_classes(values: np.ndarray, n_classes: int) -> np.ndarray:
    """A prior's array for each of so many classes."""
    return values.take(np.arange(n_classes), axis=0, mode="clip")


def summed_if(common: bool, sums: np.ndarray) -> np.ndarray:
    """Sums by (candidate, class, ...), with the class axis that the factor has."""
    return sums.sum(axis=1, keepdims=True) if common else sums


def each_class(common: bool, n_classes: int) -> list[int | slice]:
    """The classes that each of a parameter's values serves."""
    return [EVERY_CLASS] if common else list(range(n_classes))


def in_every_class(values: np.ndarray, n_classes: int) -> np.ndarray:
    """A factor's array with a full class axis."""
    return values if values.shape[1] == n_classes else values.repeat(n_classes, axis=1)
