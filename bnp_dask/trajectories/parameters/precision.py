"""A residual precision λ, with a gamma prior and a gamma factor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from bnp_dask.trajectories.parameters.base import (
    Direction,
    Factor,
    Moments,
    Parameter,
    Units,
    each_class,
    in_every_class,
    of_classes,
    summed_if,
)

RESIDUAL = "residual"


@dataclass(frozen=True)
class Precision(Moments):
    """Its unconstrained scale is the log of the variance. It is reported as a standard deviation."""

    mean: np.ndarray
    """(candidate, class)"""
    log: np.ndarray
    """E log λ"""

    @property
    def size(self) -> int:
        return 1

    @classmethod
    def at(cls, mean: np.ndarray) -> Self:
        return cls(mean, np.log(mean))

    def moved(self, change: np.ndarray) -> Self:
        return self.at(self.mean * np.exp(-change[..., 0]))

    def change_to(self, other: Self) -> np.ndarray:
        return np.log(self.mean / other.mean)[..., None]

    def pooled(self, weights: np.ndarray) -> Self:
        return self.at(1 / np.matvec(weights, 1 / self.mean))

    def to_user(self, units: Units) -> np.ndarray:
        return units.scale / np.sqrt(self.mean)

    @classmethod
    def from_user(cls, value: np.ndarray, units: Units) -> Self:
        return cls.at((units.scale / value) ** 2)


@dataclass(frozen=True)
class GammaFactor(Factor):
    shape: np.ndarray
    rate: np.ndarray

    def coordinates(self) -> list[np.ndarray]:
        return [np.log(self.rate / self.shape)]

    def at_coordinates(self, *coordinates: np.ndarray) -> Self:
        return self.replace(rate=self.shape * np.exp(coordinates[0]))


@dataclass(frozen=True)
class GammaPrior(Parameter):
    shapes: np.ndarray
    rates: np.ndarray
    floor: float = 0.0
    """The least variance, 1 / E λ, that a factor may have."""
    common: bool = False

    def moments(self, factor: GammaFactor, n_classes: int) -> Precision:
        own = factor.shape / factor.rate, digamma(factor.shape) - np.log(factor.rate)
        return Precision(*(in_every_class(values, n_classes) for values in own))

    def divergence(self, factor: GammaFactor, moments: Precision) -> np.ndarray:
        count = factor.shape.shape[1]
        mean, log = moments.mean[:, :count], moments.log[:, :count]

        def log_density(shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
            return shape * (np.log(rate) + log) - gammaln(shape) - rate * mean

        prior = (of_classes(values, count) for values in (self.shapes, self.rates))
        each = log_density(factor.shape, factor.rate) - log_density(*prior)
        return np.where(mean * self.floor > 1 + 1e-6, np.inf, each).sum(axis=1)

    def start(self, n_classes: int) -> Precision:
        return Precision.at(of_classes((self.shapes + 1) / (self.rates + 1), n_classes)[None])

    def directions(self, n_classes: int) -> Iterator[Direction]:
        for classes, shape in zip(each_class(self.common, n_classes), of_classes(self.shapes, n_classes), strict=False):
            yield Direction(classes, np.ones(1), shape)

    def of_a_new_class(self) -> Self:
        return replace(self, shapes=self.shapes[-1:], rates=self.rates[-1:])

    def strength(self, factor: GammaFactor, n_classes: int) -> np.ndarray:
        return in_every_class(factor.shape, n_classes)[0]

    def update(self, visits: np.ndarray, squares: np.ndarray) -> GammaFactor:
        """q(λ[k]) = Gamma(shape + visits[k] / 2, rate + squares[k] / 2), from sums by (candidate, class).

        The best factor that respects the floor differs only in its rate.
        """
        visits, squares = summed_if(self.common, visits), summed_if(self.common, squares)
        shapes, rates = (of_classes(values, visits.shape[1]) for values in (self.shapes, self.rates))
        shapes = shapes + visits / 2
        return GammaFactor(shapes, np.maximum(rates + squares / 2, shapes * self.floor))
