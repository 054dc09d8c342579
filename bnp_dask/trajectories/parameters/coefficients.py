"""An outcome's regression coefficients w, with a normal prior and a normal factor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnp_dask.trajectories.parameters.base import EVERY_CLASS, Direction, Factor, Moments, Parameter, Units, of_classes

COEFFICIENTS = "coefficients"


@dataclass(frozen=True)
class Coefficients(Moments):
    mean: np.ndarray
    """(candidate, class, term)"""
    covariance: np.ndarray

    @property
    def size(self) -> int:
        return self.mean.shape[-1]

    @classmethod
    def at(cls, mean: np.ndarray) -> Self:
        return cls(mean, np.broadcast_to(0.0, (*mean.shape, mean.shape[-1])))

    def moved(self, change: np.ndarray) -> Self:
        return self.at(self.mean + change)

    def change_to(self, other: Self) -> np.ndarray:
        return other.mean - self.mean

    def pooled(self, weights: np.ndarray) -> Self:
        return self.at(weights @ self.mean)

    def to_user(self, units: Units) -> np.ndarray:
        return units.centre + units.scale * (self.mean @ units.fixed.to_user.T)

    @classmethod
    def from_user(cls, value: np.ndarray, units: Units) -> Self:
        return cls.at((value - units.centre) / units.scale @ np.linalg.inv(units.fixed.to_user).T)


@dataclass(frozen=True)
class NormalFactor(Factor):
    whitened: np.ndarray
    """The mean of e, whose prior is standard normal."""
    covariance: np.ndarray
    """Of w."""
    covariance_divergence: np.ndarray
    """(tr C - dimension - log det C) / 2 by candidate, C being the joint covariance of e over all the classes."""

    def coordinates(self) -> list[np.ndarray]:
        return [self.whitened]

    def at_coordinates(self, *coordinates: np.ndarray) -> Self:
        return self.replace(whitened=coordinates[0])


@dataclass(frozen=True)
class NormalPrior(Parameter):
    """w[k] = means[k] + roots[k] @ e[k], with e standard normal.

    The entries of e past `n_own` are the same in every class. A fixed coefficient is a root without variance.
    """

    means: np.ndarray
    roots: np.ndarray
    n_own: int

    def moments(self, factor: NormalFactor, n_classes: int) -> Coefficients:
        means, roots = of_classes(self.means, n_classes), of_classes(self.roots, n_classes)
        return Coefficients(means + np.matvec(roots, factor.whitened), factor.covariance)

    def divergence(self, factor: NormalFactor, moments: Coefficients) -> np.ndarray:
        own, shared = factor.whitened[..., : self.n_own], factor.whitened[:, 0, self.n_own :]
        return ((own**2).sum(axis=(1, 2)) + (shared**2).sum(axis=1)) / 2 + factor.covariance_divergence

    def start(self, n_classes: int) -> Coefficients:
        return Coefficients.at(self.means[None, :n_classes])

    def directions(self, n_classes: int) -> Iterator[Direction]:
        roots = of_classes(self.roots, n_classes)
        for k, term in np.ndindex(n_classes, self.n_own):
            yield Direction(k, roots[k, :, term], 1.0)
        for term in range(self.n_own, roots.shape[-1]):
            yield Direction(EVERY_CLASS, roots[..., term], 1.0)

    def of_a_new_class(self) -> Self:
        return replace(self, means=self.means[-1:], roots=self.roots[-1:])

    def update(self, gram: np.ndarray, linear: np.ndarray) -> NormalFactor:
        """The optimal factor where class k's expected log likelihood is linear[k] . w - w' gram[k] w / 2.

        In e that is q(e) = Normal(C b, C), with C^-1 = I + R' gram R and b = R' (linear - gram m), jointly over the
        classes. `gram` is (candidate, class, term, term) and `linear` (candidate, class, term).
        """
        (_, n_classes, n_terms), own = linear.shape, self.n_own
        means, roots = of_classes(self.means, n_classes), of_classes(self.roots, n_classes)
        curvature, slope = roots.mT @ gram @ roots, np.matvec(roots.mT, linear - np.matvec(gram, means))
        own_precision, covariance = curvature[..., :own, :own] + np.eye(own), np.zeros_like(curvature)
        covariance[..., :own, :own] = np.linalg.inv(own_precision)
        whitened, log_det = np.matvec(covariance, slope), np.linalg.slogdet(own_precision)[1].sum(axis=1)
        if own < n_terms:
            lever, shared_precision = _eliminate_own(curvature, covariance[..., :own, :own])
            shared = np.linalg.inv(shared_precision)[:, None]
            whitened += np.matvec(lever @ shared, np.matvec(lever.mT, slope).sum(axis=1, keepdims=True))
            covariance += lever @ shared @ lever.mT
            log_det += np.linalg.slogdet(shared_precision)[1]
        variances = np.diagonal(covariance, axis1=-2, axis2=-1)
        trace = variances[..., :own].sum(axis=(1, 2)) + variances[:, 0, own:].sum(axis=1)
        dimension = n_classes * own + n_terms - own
        return NormalFactor(whitened, roots @ covariance @ roots.mT, (trace - dimension + log_det) / 2)

    def newton(self, gram: np.ndarray, slopes: np.ndarray, at: np.ndarray, longest: float) -> NormalFactor:
        """From a log likelihood's curvature and slopes at a point. A ridge shortens a step that is too long.

        Where the likelihood is flat, as for a class that never leaves a floor, the prior alone would pull it over the
        edge.
        """
        full = self.update(gram, linear := slopes + np.matvec(gram, at))
        step = self.moments(full, at.shape[1]).mean - at
        squares, variance = np.vecdot(step, step), np.vecdot(np.matvec(full.covariance, step), step)
        ridge = np.maximum(np.sqrt(squares) / longest - 1, 0) * squares / (variance + 1e-9)
        if not ridge.any():
            return full
        return self.update(gram + ridge[..., None, None] * np.eye(at.shape[-1]), linear + ridge[..., None] * at)


def _eliminate_own(curvature: np.ndarray, own_covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How each class's e follows the shared entries, and those entries' precision: the Schur complement."""
    own = own_covariance.shape[-1]
    unit = np.eye(curvature.shape[-1] - own)
    following = -own_covariance @ curvature[..., :own, own:]
    lever = np.concatenate([following, np.broadcast_to(unit, (*following.shape[:2], *unit.shape))], axis=-2)
    return lever, unit + (curvature[..., own:, :] @ lever).sum(axis=1)
