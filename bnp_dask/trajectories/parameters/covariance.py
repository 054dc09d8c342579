"""The random effects' covariance Σ, with an inverse Wishart prior and an inverse Wishart factor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from bnp_dask.numerics.packed import pack, packed_size, unpack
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

    def change_to(self, other: Self) -> np.ndarray:
        stretch, axes = np.linalg.eigh(self.root.mT @ other.mean @ self.root)
        return pack(-(axes * np.log(stretch)[..., None, :]) @ axes.mT)

    def pooled(self, weights: np.ndarray) -> Self:
        return self.at(np.linalg.inv(np.einsum("cgk,ckef->cgef", weights, np.linalg.inv(self.mean))))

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
    scales: np.ndarray
    dofs: np.ndarray
    fixed: bool = False
    """The covariance is `scale / dof`, and is not learned."""
    common: bool = True

    @property
    def size(self) -> int:
        return self.scales.shape[-1]

    def _half_dofs(self, dof: np.ndarray) -> np.ndarray:
        return (dof[..., None] - np.arange(self.size)) / 2

    def moments(self, factor: WishartFactor, n_classes: int) -> EffectPrecision:
        log_det = -np.linalg.slogdet(factor.covariance)[1]
        if not self.fixed:
            log_det += (digamma(self._half_dofs(factor.dof)) - np.log(factor.dof / 2)[..., None]).sum(axis=-1)
        return EffectPrecision(*(in_every_class(v, n_classes) for v in (np.linalg.inv(factor.covariance), log_det)))

    def divergence(self, factor: WishartFactor, moments: EffectPrecision) -> np.ndarray:
        count = factor.dof.shape[1]
        precision, log_det = moments.mean[:, :count], moments.log_det[:, :count]

        def log_density(scale: np.ndarray, dof: np.ndarray) -> np.ndarray:
            constant = dof / 2 * np.linalg.slogdet(scale / 2)[1] - gammaln(self._half_dofs(dof)).sum(axis=-1)
            return constant + dof / 2 * log_det - (scale * precision).sum(axis=(-1, -2)) / 2

        prior = (of_classes(values, count) for values in (self.scales, self.dofs))
        return (log_density(factor.scale, factor.dof) - log_density(*prior)).sum(axis=1)

    def start(self, n_classes: int) -> EffectPrecision:
        covariance = self.scales[0] / self.dofs[0] if self.fixed else np.eye(self.size) / 2
        return EffectPrecision.at(np.tile(np.linalg.inv(covariance), (1, n_classes, 1, 1)))

    def directions(self, n_classes: int) -> Iterator[Direction]:
        served = [] if self.fixed else each_class(self.common, n_classes)
        for classes, dof in zip(served, of_classes(self.dofs, n_classes), strict=False):
            yield from (Direction(classes, change, dof / 2) for change in np.eye(packed_size(self.size)))

    def of_a_new_class(self) -> Self:
        return self if self.common else replace(self, scales=self.scales[-1:], dofs=self.dofs[-1:])

    def strength(self, factor: WishartFactor, n_classes: int) -> np.ndarray:
        return np.full(n_classes, np.inf) if self.fixed else in_every_class(factor.dof, n_classes)[0]

    def update(self, subjects: np.ndarray, second_moments: np.ndarray) -> WishartFactor:
        """q(Σ) = InverseWishart(scale + Σ E u u', dof + subjects), from sums by (candidate, class)."""
        subjects, second_moments = (summed_if(self.common, v) * (not self.fixed) for v in (subjects, second_moments))
        scales, dofs = (of_classes(values, subjects.shape[1]) for values in (self.scales, self.dofs))
        return WishartFactor(scales + second_moments, dofs + subjects)
