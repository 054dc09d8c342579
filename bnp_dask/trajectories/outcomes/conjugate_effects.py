"""A normal outcome's subjects one by one: their random effects, scores and information.

Symbols are those of `conjugate_kernels`. Everything is under one candidate, and by (class, subject, ...).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnp_dask.numerics.packed import pack, pack_for_trace, packed_size, triangle, unpack
from bnp_dask.numerics.strips import by_subject, new_strips
from bnp_dask.trajectories.outcomes import conjugate_kernels
from bnp_dask.trajectories.outcomes.base import Expected
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL


def residual_weights(coefficients: np.ndarray) -> np.ndarray:
    """(-w, 1), which takes A to the residuals r."""
    return np.concatenate([-coefficients, np.ones((*coefficients.shape[:-1], 1))], axis=-1)


def ridge_of(expected: Expected) -> np.ndarray:
    """Σ^-1 / λ by (candidate, class, packed)."""
    return pack(expected[EFFECTS].mean) / expected[RESIDUAL].mean[..., None]


@dataclass(frozen=True)
class Subjects:
    moments: np.ndarray
    expected: Expected

    @property
    def n_terms(self) -> int:
        return self.expected[COEFFICIENTS].size

    @property
    def n_effects(self) -> int:
        return self.expected[EFFECTS].mean.shape[-1] if EFFECTS in self.expected else 0

    @property
    def precision(self) -> np.ndarray:
        """λ by (class, 1)."""
        return self.expected[RESIDUAL].mean[0, :, None]

    @cached_property
    def signed(self) -> np.ndarray:
        return residual_weights(self.expected[COEFFICIENTS].mean[0])

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        sizes = [packed_size(self.n_terms + 1), 1, packed_size(self.n_effects)]
        return np.split(by_subject(self.moments), np.cumsum(sizes))

    @property
    def aa(self) -> np.ndarray:
        """A'A by (packed, subject)."""
        return self._rows[0]

    @property
    def visits(self) -> np.ndarray:
        return self._rows[1][0]

    @property
    def za(self) -> np.ndarray:
        """Z'A by (effect, column, subject)."""
        return self._rows[3].reshape(self.n_effects, self.n_terms + 1, len(self.visits))

    @cached_property
    def inverse(self) -> np.ndarray:
        """M"""
        n_classes, size = len(self.signed), self.n_effects
        out = new_strips(len(self.moments), n_classes, packed_size(size))
        if size:
            conjugate_kernels.invert(self.moments, self.n_terms + 1, size, ridge_of(self.expected)[0], out)
        return -unpack(out.transpose(1, 0, 3, 2).reshape(n_classes, len(self.visits), packed_size(size)), size)

    @cached_property
    def effects(self) -> np.ndarray:
        """E u = M Z'r"""
        return np.einsum("knef,fkn->kne", self.inverse, self.signed @ self.za)

    def information(self, responsibilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Outcome.information`, for w, then log(1 / λ), then S.

        With V = I / λ + Z Σ Z', an entry t of the variances has the score (r'V^-1 V_t V^-1 r - tr(V^-1 V_t)) / 2,
        and two have the information tr(V^-1 V_s V^-1 V_t) / 2. They share none with w.
        """
        p, cross = self.n_terms, self._cross_residuals()
        scores = np.zeros((*responsibilities.shape, p + 1 + packed_size(self.n_effects)))
        information = np.zeros((len(scores), scores.shape[-1], scores.shape[-1]))
        scores[..., :p] = self.precision[..., None] * cross[..., :-1]
        information[:, :p, :p] = self.precision[..., None] * self._gram(responsibilities)
        scores[..., p] = (self.precision * np.vecdot(cross, self.signed[:, None]) - self.visits) / 2
        information[:, p, p] = responsibilities @ self.visits / 2
        if self.n_effects:
            self._add_effects(scores[..., p:], information[:, p:, p:], responsibilities)
        return scores, information

    def _cross_residuals(self) -> np.ndarray:
        """A'(r - Z E u), which is A'V^-1 r / λ."""
        cross = np.stack([self.signed @ self.aa[row] for row in triangle(self.n_terms + 1).places], axis=-1)
        return cross - np.einsum("kne,ecn->knc", self.effects, self.za) if self.n_effects else cross

    def _gram(self, responsibilities: np.ndarray) -> np.ndarray:
        """The weighted sum of X'X - X'Z M Z'X, which is X'V^-1 X / λ."""
        gram = unpack(responsibilities @ self.aa.T, self.n_terms + 1)[:, :-1, :-1]
        if not self.n_effects:
            return gram
        zx = self.za.transpose(2, 0, 1)[..., :-1]
        weighted = np.einsum("kn,knef,nfp->knep", responsibilities, self.inverse, zx, optimize=True)
        return gram - zx.reshape(-1, self.n_terms).T @ weighted.reshape(len(gram), -1, self.n_terms)

    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        """On the scale on which the effects are standard normal: their mean s, and the variance D that it takes away.

        s = L^-1 E u, and D = I - L^-1 M L^-T / λ.
        """
        back = np.linalg.inv(self.expected[EFFECTS].root[0])
        both_sides = np.einsum("kac,kbd->kcdab", back, back).reshape(len(back), self.n_effects**2, -1)
        left = (self.inverse.reshape(*self.inverse.shape[:2], -1) @ both_sides).reshape(self.inverse.shape)
        return self.effects @ back.mT, np.eye(self.n_effects) - left / self.precision[..., None, None]

    def _add_effects(self, scores: np.ndarray, information: np.ndarray, responsibilities: np.ndarray) -> None:
        """Into the entries of log(1 / λ) and S. The score of S is (s s' - D) / 2, and λ's loses its trace."""
        (standard, learned), size = self._standardised(), self.n_effects
        entries = triangle(size)
        surprise = standard[..., entries.rows] * standard[..., entries.columns] - pack(learned)
        scores[..., 1:] = surprise * entries.multiplicity / 2
        scores[..., 0] -= surprise @ (entries.rows == entries.columns) / 2

        flat = learned.reshape(*responsibilities.shape, -1)
        products = ((flat * responsibilities[..., None]).mT @ flat).reshape(-1, *[size] * 4)  # Σ D ⊗ D
        first, second = np.einsum("kn,knab->kab", responsibilities, learned), np.einsum("kabbc->kac", products)
        units = unpack(np.eye(packed_size(size)), size)
        information[:, 1:, 1:] = np.einsum("kabcd,ibc,jda->kij", products, units, units) / 2  # tr(D E_i D E_j) / 2
        information[:, 0, 1:] = information[:, 1:, 0] = pack_for_trace(first - second) / 2
        information[:, 0, 0] += np.einsum("kaa->k", second - 2 * first) / 2
