"""Any likelihood that is summed visit by visit, with the random effects integrated out by quadrature.

The coefficients and the noise take Newton's steps, and doubt about them costs a subject half the trace of their
covariance with that subject's information. So the objective is Laplace's approximation, and not a bound.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from bnp_dask.numerics.packed import pack, pack_for_trace, packed_size, unpack
from bnp_dask.numerics.streams import stream
from bnp_dask.trajectories.outcomes.base import Arrays, Expected, Outcome, Priors, Visits
from bnp_dask.trajectories.outcomes.quadrature import sums as kernels
from bnp_dask.trajectories.outcomes.quadrature.integrator import Integrator, Slabs
from bnp_dask.trajectories.outcomes.quadrature.slabs import Found
from bnp_dask.trajectories.parameters.base import Factor
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, NormalPrior
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.parameters.shape import SHAPE

if TYPE_CHECKING:
    from bnp_dask.trajectories.outcomes.row_family import RowFamily

LONGEST_STEP = 0.7
NUDGE = 1e-3
BLUR = 0.5


class Weights(NamedTuple):
    coefficients: np.ndarray
    precision: np.ndarray
    """Σ^-1, packed."""
    noise: np.ndarray
    constant: np.ndarray
    doubt: np.ndarray
    """The coefficients' covariance, packed for a trace."""
    noise_doubt: np.ndarray


class Sums(NamedTuple):
    """As in `Found`, weighted by the responsibilities."""

    slopes: np.ndarray
    noise_slopes: np.ndarray
    gram: np.ndarray
    squares: np.ndarray
    noise_products: np.ndarray
    """Of each subject's slopes in the noise."""
    visits: np.ndarray


class Rowwise(Outcome):
    is_conjugate = False
    family: RowFamily

    def subject_precisions(self, by_class: np.ndarray, shares: np.ndarray, expected: Expected) -> np.ndarray:
        """Each class's own effects, and one blur for all: a class near an end of its range has next to no information.

        Normal noise keeps each class's own variance. Discrete noise hides gaps that the likelihood can see, so only
        part of it counts.
        """
        effects = np.zeros_like(by_class)
        if self.n_effects and self.overlap is not None:
            overlap = self.overlap[:, : self.n_own]
            effects = overlap.T @ np.linalg.inv(expected[EFFECTS].mean[0]) @ overlap
        sizes = 1 / expected[RESIDUAL].mean[0, :, None, None] if RESIDUAL in expected else None
        variances, axes = np.linalg.eigh((np.linalg.inv(by_class) - effects) / (1 if sizes is None else sizes))
        sharpness = np.tensordot(shares, axes / np.maximum(variances, 1e-9)[:, None] @ axes.mT, 1)
        return np.linalg.inv(effects + (BLUR if sizes is None else sizes) * np.linalg.inv(sharpness))

    def memory(self, n_subjects: int, n_rows: int) -> int:
        return 8 * (2 * n_subjects + n_rows * (self.n_terms + self.n_effects + 2))

    def reduce(self, visits: Visits) -> Slabs:
        return Slabs.of(visits, self.family, self.units.scale)

    def weights(self, expected: Expected) -> Weights:
        coefficients, noise = expected[COEFFICIENTS], self.noise(expected)
        precision, constant = np.zeros((*noise.shape[:2], 0)), np.zeros(noise.shape[:2])
        if self.n_effects:
            precision, constant = pack(expected[EFFECTS].mean), expected[EFFECTS].log_det / 2
        doubt = expected[SHAPE].covariance if SHAPE in expected else np.zeros((*noise.shape, noise.shape[-1]))
        if RESIDUAL in expected:  # The variance of log λ
            doubt = 2 * (np.log(expected[RESIDUAL].mean) - expected[RESIDUAL].log)[..., None, None]
        return Weights(coefficients.mean, precision, noise, constant, pack_for_trace(coefficients.covariance), doubt)

    def new_sums(self, n_rows: int) -> Sums:
        noise = len(self.family.typical_noise)
        sizes = (self.n_terms, noise, packed_size(self.n_terms), packed_size(self.n_effects), noise**2, 1)
        return Sums(*(np.zeros((n_rows, size)) for size in sizes))

    def scratch_size(self, statistics: Slabs, n_rows: int) -> int:
        return n_rows * (packed_size(self.n_terms + self.n_effects + 1) + len(self.family.typical_noise))

    def _integrator(self, slabs: Slabs, weights: Weights, n_strips: int) -> Integrator:
        return Integrator(
            slabs, self.family, weights.coefficients, weights.precision, weights.noise, self.rough, n_strips
        )

    def begin_pass(self, statistics: Slabs, weights: Arrays, n_strips: int) -> RowPass:
        weights = Weights(*weights)
        return RowPass(statistics, weights, self._integrator(statistics, weights, n_strips))

    def update_coefficients(self, sums: Arrays, expected: Expected, prior: NormalPrior) -> Factor:
        sums = Sums(*sums)
        return prior.newton(unpack(sums.gram, self.n_terms), sums.slopes, expected[COEFFICIENTS].mean, LONGEST_STEP)

    def update_others(self, sums: Arrays, counts: np.ndarray, expected: Expected, priors: Priors) -> dict[str, Factor]:
        """The variances take EM's step. The scatter of subjects' slopes stands for the shape's information."""
        sums, factors = Sums(*sums), {}
        slopes, visits = sums.noise_slopes, sums.visits[..., 0]
        if RESIDUAL in expected:
            squares = np.maximum(visits + 2 * slopes[..., 0], 0) / expected[RESIDUAL].mean
            factors[RESIDUAL] = priors[RESIDUAL].update(visits, squares)
        if SHAPE in expected:
            scatter = sums.noise_products.reshape(*slopes.shape, -1)
            if priors[SHAPE].common:  # Only the classes' total slope is near 0 at the peak.
                slopes = slopes.sum(axis=1, keepdims=True) * (counts / counts.sum(axis=1, keepdims=True))[..., None]
            scatter = scatter - slopes[..., None] * slopes[..., None, :] / (counts[..., None, None] + 1)
            scatter += np.abs(slopes)[..., None] * np.eye(slopes.shape[-1])  # A logarithm curves as much as it slopes.
            factors[SHAPE] = priors[SHAPE].newton(scatter, slopes, expected[SHAPE].mean, LONGEST_STEP)
        if EFFECTS in expected:
            factors[EFFECTS] = priors[EFFECTS].update(counts, unpack(sums.squares, self.n_effects))
        return factors

    def _subjects(self, slabs: Slabs, expected: Expected, tile: slice | None = None) -> Found:
        """Under one candidate, by (class, subject, entry)."""
        tile, weights = tile or slice(0, len(slabs.lanes)), Weights(*(values[0] for values in self.weights(expected)))
        return self._integrator(slabs, weights, tile.stop - tile.start).by_subject(tile)

    def _scores(self, found: Found, expected: Expected) -> np.ndarray:
        """Σ = L exp(S) L' has the score (L^-1 E u u' L^-T - I) / 2 in S."""
        parts = [found.slopes, found.noise_slopes]
        if self.n_effects:
            back, units = np.linalg.inv(expected[EFFECTS].root[0]), np.eye(packed_size(self.n_effects))
            standard = pack_for_trace(back[:, None] @ unpack(units, self.n_effects) @ back.mT[:, None])
            parts.append((found.squares @ standard - pack(np.eye(self.n_effects))) / 2)
        return np.concatenate(parts, axis=-1)

    def information(
        self, statistics: Slabs, tile: slice, expected: Expected, responsibilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The observed one, by differences of the scores. A rough one needs no further pass."""
        found, weights = self._subjects(statistics, expected, tile), responsibilities[:, None]
        scores, terms = self._scores(found, expected), self.n_terms
        if self.rough or scores.shape[-1] == terms:
            information = scores.mT * weights @ scores
            information[:, :terms] = information[:, :, :terms] = 0
            information[:, :terms, :terms] = unpack((weights @ found.gram)[:, 0], terms)
            return scores, information
        columns = []
        for name, moments in expected.items():
            for change in NUDGE * np.eye(moments.size):
                moved = expected | {name: moments.moved(np.tile(change, (1, len(scores), 1)))}
                columns.append(weights @ (scores - self._scores(self._subjects(statistics, moved, tile), moved)))
        information = np.concatenate(columns, axis=1) / NUDGE
        return scores, (information + information.mT) / 2

    def _covariances(self, found: Found) -> np.ndarray:
        return unpack(found.squares, self.n_effects) - found.effects[..., None] * found.effects[..., None, :]

    def own_effects(self, statistics: Slabs, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        found = self._subjects(statistics, expected)
        return found.effects, self._covariances(found)

    def linear_predictor(
        self, statistics: Slabs, expected: Expected, covariance: np.ndarray, rows: Visits, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A subject's effects are taken as normal, with their mean and covariance."""
        found = self._subjects(statistics, expected)
        mean = expected[COEFFICIENTS].mean[0] @ rows.x.T + np.vecdot(found.effects[:, owners], rows.z)
        lever = rows.x - np.vecmat(rows.z, found.pulls[:, owners].reshape(*mean.shape, self.n_effects, self.n_terms))
        own = np.vecdot(np.matvec(self._covariances(found)[:, owners], rows.z), rows.z)
        return mean, np.maximum(own, 0) + np.vecdot(lever @ covariance, lever)

    def residuals(
        self, statistics: Slabs, expected: Expected, rows: Visits, owners: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Randomised quantile residuals (Dunn and Smyth, 1996), given the subject's other visits."""
        scale, noise, variance = self.units.scale, self.noise(expected)[0, classes], np.zeros(len(owners))
        linear = rows.offset + scale * np.vecdot(rows.x, expected[COEFFICIENTS].mean[0, classes])
        if self.n_effects:
            z, (effects, covariances) = scale * rows.z, self.own_effects(statistics, expected)
            linear += np.vecdot(effects[classes, owners], z)
            given_all, given_none = (
                np.maximum(np.vecdot(np.matvec(matrices, z), z), 1e-12)
                for matrices in (covariances[classes, owners], np.linalg.inv(expected[EFFECTS].mean[0])[classes])
            )
            # Take the visit's own pull back out, as expectation propagation does.
            nodes = linear + np.sqrt(given_all) * np.array([[-1], [1]])
            _, slope, curvature = self.family.evaluate(rows.y, nodes, noise).mean(axis=1)
            variance = 1 / np.maximum(1 / given_all - curvature, 1 / given_none)
            linear -= variance * slope
        below, at_most = self.family.chances_around(rows.y, linear, variance, noise)
        return ndtri(np.clip(below + stream(0, self.name).random(len(below)) * (at_most - below), 1e-12, 1 - 1e-12))


class RowPass:
    def __init__(self, slabs: Slabs, weights: Weights, integrator: Integrator) -> None:
        self._slabs, self._weights, self._integrator = slabs, weights, integrator

    def score(self, tile: slice, scores: np.ndarray) -> None:
        weights = self._weights
        self._found = found = self._integrator(tile)
        kernels.add_scores(found, weights.constant, weights.doubt, weights.noise_doubt, self._slabs.lanes[tile], scores)

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Sums) -> None:
        kernels.add_sums(self._found, self._slabs.sizes[tile], self._slabs.lanes[tile], responsibilities, sums)
