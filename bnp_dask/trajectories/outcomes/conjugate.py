"""Normal noise: y = X w + Z u + noise. Each subject reduces to sums over their visits, and u is integrated out.

q(u) depends on the class and on w, so the effects never widen or narrow what they should not.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.packed import pack_for_trace, packed_size, unpack
from bnp_dask.numerics.strips import count_strips, new_strips
from bnp_dask.trajectories.outcomes import conjugate_kernels as kernels
from bnp_dask.trajectories.outcomes.base import Arrays, Expected, Outcome, Priors, Visits
from bnp_dask.trajectories.outcomes.conjugate_effects import Subjects, residual_weights, ridge_of
from bnp_dask.trajectories.parameters.base import Factor
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, Coefficients, NormalPrior
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL


class Sums(NamedTuple):
    """Over subjects, weighted by their responsibilities. With A = [X y], and matrices packed."""

    moments: np.ndarray
    """A'A, and last the visits."""
    explained: np.ndarray
    """The part of A'A that the random effects explain."""
    effects: np.ndarray
    """E u u'"""


class Conjugate(Outcome):
    is_conjugate = True

    def inner(self, values: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return (self.family.working(values) - offset) / self.units.scale

    def log_jacobians(self, values: np.ndarray) -> np.ndarray:
        return np.full_like(values, -np.log(self.units.scale)) + self.family.log_slope(values)

    def own_effects(self, statistics: np.ndarray, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        subjects = Subjects(statistics, expected)
        return subjects.effects, subjects.inverse / subjects.precision[..., None, None]

    @cached_property
    def _width(self) -> int:
        return packed_size(self.n_terms + 1)

    @cached_property
    def _n_moments(self) -> int:
        return self._width + 1 + packed_size(self.n_effects) + self.n_effects * (self.n_terms + 1)

    def memory(self, n_subjects: int, n_rows: int) -> int:
        return 8 * n_subjects * self._n_moments

    def reduce(self, visits: Visits) -> np.ndarray:
        moments = new_strips(count_strips(len(visits.offsets) - 1), self._n_moments)
        kernels.sum_visits(*map(np.ascontiguousarray, visits[:4]), moments)
        return moments

    def weights(self, expected: Expected) -> Arrays:
        precision, residual = expected[RESIDUAL], pack_for_trace(_residual_moment(expected[COEFFICIENTS]))
        per_visit = (precision.log[..., None] - np.log(2 * np.pi)) / 2
        linear = np.concatenate([-precision.mean[..., None] / 2 * residual, per_visit], axis=-1)
        if not self.n_effects:
            return (linear,)
        constant = (expected[EFFECTS].log_det - self.n_effects * np.log(precision.mean)) / 2
        return linear, residual, precision.mean, ridge_of(expected), constant

    def new_sums(self, n_rows: int) -> Sums:
        return Sums(*(np.zeros((n_rows, size)) for size in (self._width + 1, self._width, packed_size(self.n_effects))))

    def scratch_size(self, statistics: np.ndarray, n_rows: int) -> int:
        return self._n_moments + packed_size(self.n_effects) * (self._width + 2 * n_rows)

    def begin_pass(self, statistics: np.ndarray, weights: Arrays, n_strips: int) -> PlainPass:
        if not self.n_effects:
            return PlainPass(statistics, weights[0])
        return PassWithEffects(statistics, weights, self.n_terms + 1, self.n_effects, n_strips)

    def _gram(self, sums: Arrays) -> np.ndarray:
        """A'A - A'Z M Z'A"""
        moments, explained, _ = sums
        return unpack(moments[..., :-1] - explained, self.n_terms + 1)

    def update_coefficients(self, sums: Arrays, expected: Expected, prior: NormalPrior) -> Factor:
        gram = expected[RESIDUAL].mean[..., None, None] * self._gram(sums)
        return prior.update(gram[..., :-1, :-1], gram[..., -1, :-1])

    def update_others(self, sums: Arrays, counts: np.ndarray, expected: Expected, priors: Priors) -> dict[str, Factor]:
        """λ needs E |r - Z u|², which is E r'(I - Z M Z')r less the effects' penalty (E u'Σ^-1 u - effects) / λ."""
        squares, factors = (self._gram(sums) * _residual_moment(expected[COEFFICIENTS])).sum(axis=(-1, -2)), {}
        if self.n_effects:
            second_moments = unpack(Sums(*sums).effects, self.n_effects)
            penalty = (expected[EFFECTS].mean * second_moments).sum(axis=(-1, -2)) - self.n_effects * counts
            squares = squares - penalty / expected[RESIDUAL].mean
            factors[EFFECTS] = priors[EFFECTS].update(counts, second_moments)
        return {RESIDUAL: priors[RESIDUAL].update(Sums(*sums).moments[..., -1], np.maximum(squares, 0))} | factors

    def information(
        self, statistics: np.ndarray, tile: slice, expected: Expected, responsibilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return Subjects(statistics[tile], expected).information(responsibilities)

    def linear_predictor(
        self, statistics: np.ndarray, expected: Expected, covariance: np.ndarray, rows: Visits, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean is x'w + z'M Z'(y - X w), so doubt about w acts through x - X'Z M z."""
        subjects = Subjects(statistics, expected)
        mean = expected[COEFFICIENTS].mean[0] @ rows.x.T + np.vecdot(subjects.effects[:, owners], rows.z)
        reach = np.matvec(subjects.inverse[:, owners], rows.z)
        lever = rows.x - np.einsum("kne,epn->knp", reach, subjects.za[:, :-1, owners])
        return mean, np.vecdot(reach, rows.z) / subjects.precision + np.vecdot(lever @ covariance, lever)

    def residuals(
        self, statistics: np.ndarray, expected: Expected, rows: Visits, owners: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """After the subject's own effects, which leave a variance of (1 - z'M z) / λ."""
        subjects = Subjects(statistics, expected)
        fitted = np.vecdot(rows.x, expected[COEFFICIENTS].mean[0, classes])
        fitted += np.vecdot(subjects.effects[classes, owners], rows.z)
        left = np.maximum(1 - np.vecdot(np.matvec(subjects.inverse[classes, owners], rows.z), rows.z), 1e-6)
        return (rows.y - fitted) / np.sqrt(left / subjects.precision[classes, 0])


def _residual_moment(coefficients: Coefficients) -> np.ndarray:
    """E (-w, 1)(-w, 1)', whose trace with A'A is E r'r."""
    signed = residual_weights(coefficients.mean)
    second = signed[..., :, None] * signed[..., None, :]
    second[..., :-1, :-1] += coefficients.covariance
    return second


class PlainPass:
    def __init__(self, moments: np.ndarray, linear: np.ndarray) -> None:
        self.moments, self._linear = moments, linear

    def score(self, tile: slice, scores: np.ndarray) -> None:
        kernels.score_moments(self.moments[tile], self._linear, scores)

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Sums) -> None:
        kernels.sum_moments(self.moments[tile], responsibilities, sums.moments)


class PassWithEffects(PlainPass):
    def __init__(self, moments: np.ndarray, weights: Arrays, columns: int, size: int, n_strips: int) -> None:
        super().__init__(moments, weights[0])
        self._columns, self._weights, self._precision = columns, weights[1:], weights[2]
        by_row = (n_strips, len(self._precision), packed_size(size))
        shapes = ((n_strips, packed_size(size) * packed_size(columns)), by_row, by_row, (size + 1,))
        self._scratch = [new_strips(*shape, fill=None) for shape in shapes]

    def score(self, tile: slice, scores: np.ndarray) -> None:
        super().score(tile, scores)
        kernels.score_effects(self.moments[tile], self._columns, *self._weights, *self._scratch, scores)

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Sums) -> None:
        super().add(tile, responsibilities, sums)
        kernels.sum_effects(self._precision, *self._scratch, responsibilities, sums.explained, sums.effects)
