"""A residual precision λ, with a gamma prior and a gamma factor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from bnp_dask.trajectories.parameters.base import Direction, Factor, Moments, Parameter, Units, of_classes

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

    def moments(self, factor: GammaFactor, n_classes: int) -> Precision:
        return Precision(factor.shape / factor.rate, digamma(factor.shape) - np.log(factor.rate))

    def divergence(self, factor: GammaFactor, moments: Precision) -> np.ndarray:
        def log_density(shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
            return shape * (np.log(rate) + moments.log) - gammaln(shape) - rate * moments.mean

        prior = (of_classes(values, factor.shape.shape[1]) for values in (self.shapes, self.rates))
        return (log_density(factor.shape, factor.rate) - log_density(*prior)).sum(axis=1)

    def start(self, n_classes: int) -> Precision:
        return Precision.at((self.shapes[None, :n_classes] + 1) / (self.rates[None, :n_classes] + 1))

    def directions(self, n_classes: int) -> Iterator[Direction]:
        for k, shape in enumerate(of_classes(self.shapes, n_classes)):
            yield Direction(k, np.ones(1), shape)

    def of_a_new_class(self) -> Self:
        return replace(self, shapes=self.shapes[-1:], rates=self.rates[-1:])

    def strength(self, factor: GammaFactor, n_classes: int) -> np.ndarray:
        return factor.shape[0]

    def update(self, visits: np.ndarray, squares: np.ndarray) -> GammaFactor:
        """q(λ[k]) = Gamma(shape + visits[k] / 2, rate + squares[k] / 2), from sums by (candidate, class)."""
        shapes, rates = (of_classes(values, visits.shape[1]) for values in (self.shapes, self.rates))
        return GammaFactor(shapes + visits / 2, rates + squares / 2)
