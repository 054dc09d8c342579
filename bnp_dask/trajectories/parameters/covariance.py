"""The random effects' covariance Σ, with an inverse Wishart prior and an inverse Wishart factor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from bnp_dask.numerics.packed import packed_size, unpack
from bnp_dask.trajectories.parameters.base import (
    EVERY_CLASS,
    Direction,
    Factor,
    Moments,
    Parameter,
    Units,
    in_every_class,
)

EFFECTS = "effects"
MAX_LOG_STRETCH = 8


@dataclass(frozen=True)
class EffectPrecision(Moments):
    """Of Σ^-1. Its unconstrained scale is a packed symmetric S, which takes Σ = L L' to L exp(S) L'."""

    mean: np.ndarray
    """(candidate, class, effect, effect)"""
    log_det: np.ndarray
    """E log det Σ^-1"""

    @property
    def size(self) -> int:
        return packed_size(self.mean.shape[-1])

    @property
    def root(self) -> np.ndarray:
        """L"""
        return np.linalg.cholesky(np.linalg.inv(self.mean))

    @classmethod
    def at(cls, mean: np.ndarray) -> Self:
        return cls(mean, np.linalg.slogdet(mean)[1])

    def moved(self, change: np.ndarray) -> Self:
        stretch, axes = np.linalg.eigh(unpack(change, self.mean.shape[-1]))
        half = self.root @ axes * np.exp(np.clip(stretch, -MAX_LOG_STRETCH, MAX_LOG_STRETCH) / 2)[..., None, :]
        return self.at(np.linalg.inv(half @ half.mT))

    def to_user(self, units: Units) -> np.ndarray:
        to_user = units.scale * units.random.to_user
        return to_user @ np.linalg.inv(self.mean) @ to_user.T

    @classmethod
    def from_user(cls, value: np.ndarray, units: Units) -> Self:
        to_user = units.scale * units.random.to_user
        return cls.at(to_user.T @ np.linalg.inv(value) @ to_user)

    def after_split(self, share: float) -> Self:
        """The covariance held the gap that the split now explains."""
        return self.at(self.mean / (1 - share / 2))


@dataclass(frozen=True)
class WishartFactor(Factor):
    n_coordinates = 2
    crawls = True  # Each step moves a variance that is near 0 by next to nothing.

    scale: np.ndarray
    dof: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """The inverse of E Σ^-1."""
        return self.scale / self.dof[..., None, None]

    def coordinates(self) -> list[np.ndarray]:
        root = np.linalg.cholesky(self.covariance)
        return [np.log(np.diagonal(root, axis1=-2, axis2=-1)), root]

    def at_coordinates(self, *coordinates: np.ndarray) -> Self:
        log_diagonal, root = coordinates
        root = np.tril(root, -1) + np.exp(log_diagonal)[..., None] * np.eye(root.shape[-1])
        return self.replace(scale=root @ root.mT * self.dof[..., None, None])


@dataclass(frozen=True)
class WishartPrior(Parameter):
    """One covariance for all classes."""

    scale: np.ndarray
    dof: float
    fixed: bool = False
    """The covariance is `scale / dof`, and is not learned."""

    def _half_dofs(self, dof: np.ndarray | float) -> np.ndarray:
        return (np.asarray(dof)[..., None] - np.arange(len(self.scale))) / 2

    def moments(self, factor: WishartFactor, n_classes: int) -> EffectPrecision:
        log_det = -np.linalg.slogdet(factor.covariance)[1]
        if not self.fixed:
            log_det += (digamma(self._half_dofs(factor.dof)) - np.log(factor.dof / 2)[..., None]).sum(axis=-1)
        return EffectPrecision(*(in_every_class(v, n_classes) for v in (np.linalg.inv(factor.covariance), log_det)))

    def divergence(self, factor: WishartFactor, moments: EffectPrecision) -> np.ndarray:
        precision, log_det = (values[:, : factor.dof.shape[1]] for values in (moments.mean, moments.log_det))

        def log_density(scale: np.ndarray, dof: np.ndarray | float) -> np.ndarray:
            constant = dof / 2 * np.linalg.slogdet(scale / 2)[1] - gammaln(self._half_dofs(dof)).sum(axis=-1)
            return constant + dof / 2 * log_det - (scale * precision).sum(axis=(-1, -2)) / 2

        return (log_density(factor.scale, factor.dof) - log_density(self.scale, self.dof)).sum(axis=1)

    def start(self, n_classes: int) -> EffectPrecision:
        covariance = self.scale / self.dof if self.fixed else np.eye(len(self.scale)) / 2
        return EffectPrecision.at(np.tile(np.linalg.inv(covariance), (1, n_classes, 1, 1)))

    def directions(self, n_classes: int) -> Iterator[Direction]:
        for change in () if self.fixed else np.eye(packed_size(len(self.scale))):
            yield Direction(EVERY_CLASS, change, self.dof / 2)

    def strength(self, factor: WishartFactor, n_classes: int) -> np.ndarray:
        return np.full(n_classes, np.inf if self.fixed else factor.dof[0])

    def update(self, subjects: np.ndarray, second_moments: np.ndarray) -> WishartFactor:
        """q(Σ) = InverseWishart(scale + Σ E u u', dof + subjects), from sums by (candidate, class)."""
        subjects, second_moments = (v.sum(axis=1, keepdims=True) * (not self.fixed) for v in (subjects, second_moments))
        return WishartFactor(self.scale + second_moments, self.dof + subjects)
