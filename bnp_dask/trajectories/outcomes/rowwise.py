"""Any likelihood that is a function of the linear predictor alone, summed visit by visit."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bnp_dask.numerics.packed import pack_for_trace, packed_size, unpack
from bnp_dask.numerics.strips import STRIP, by_subject, count_strips, new_strips
from bnp_dask.trajectories.outcomes import rowwise_kernels as kernels
from bnp_dask.trajectories.outcomes.base import Arrays, Expected, Outcome, Visits
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.parameters.base import Moments
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, Coefficients


class DistinctVisits(NamedTuple):
    parts: np.ndarray
    """(part, column, STRIP): x, and last y."""
    bounds: np.ndarray
    """Where each strip of subjects begins in `parts`."""
    offsets: np.ndarray
    """Where each subject begins in `places`."""
    places: np.ndarray
    """Each visit's place among its strip's distinct ones."""

    def of(self, tile: slice) -> "DistinctVisits":
        offsets = self.offsets[tile.start * STRIP : tile.stop * STRIP + 1]
        return DistinctVisits(self.parts, self.bounds[tile.start : tile.stop + 1], offsets, self.places)


class Rowwise(Outcome):
    standardised = takes_random_effects = False
    family: "RowFamily"

    @property
    def parameters(self) -> dict[str, type[Moments]]:
        return {COEFFICIENTS: Coefficients}

    def subject_precisions(self, by_class: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """One for all. Information here depends on the mean, and a class near an end of its range has next to none."""
        return np.broadcast_to(np.tensordot(shares, by_class, 1), by_class.shape)

    def memory(self, n_subjects: int, n_rows: int) -> int:
        return 8 * (n_subjects + n_rows * (self.n_terms + 2))

    def reduce(self, visits: Visits) -> DistinctVisits:
        n_subjects, rows = len(visits.offsets) - 1, np.flatnonzero(~np.isnan(visits.y))
        owners, n_strips = np.repeat(np.arange(n_subjects), np.diff(visits.offsets))[rows], count_strips(n_subjects)
        columns, strips = np.column_stack([visits.x[rows], visits.y[rows]]), owners // STRIP
        kinds = strips
        for column in columns.T:  # Numbers rise in order of first appearance, and so strip by strip.
            kinds = pd.factorize(kinds * len(rows) + pd.factorize(column)[0])[0]
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
        starts = np.searchsorted(strips[firsts], np.arange(n_strips + 1))
        places, bounds = kinds - starts[strips], np.append(0, np.cumsum(-(-np.diff(starts) // STRIP)))
        parts = new_strips(bounds[-1], columns.shape[1])
        parts[bounds[strips[firsts]] + places[firsts] // STRIP, :, places[firsts] % STRIP] = columns[firsts]
        offsets = np.searchsorted(owners, np.arange(n_strips * STRIP + 1))
        return DistinctVisits(parts, bounds, offsets.astype(np.uint32), places.astype(np.uint32))

    def weights(self, expected: Expected) -> Arrays:
        return expected[COEFFICIENTS].mean, pack_for_trace(expected[COEFFICIENTS].covariance)

    def new_sums(self, n_rows: int) -> Arrays:
        return np.zeros((n_rows, packed_size(self.n_terms))), np.zeros((n_rows, self.n_terms))

    def scratch_size(self, statistics: DistinctVisits, n_rows: int) -> int:
        return len(statistics.parts) * (self.n_terms + 1 + 2 * n_rows) // max(len(statistics.bounds) - 1, 1)

    def begin_pass(self, statistics: DistinctVisits, weights: Arrays, n_strips: int) -> "RowPass":
        return RowPass(kernels.score_visits(type(self.family).expected_row), statistics, weights, n_strips)

    def quadratic(self, sums: Arrays, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        return unpack(sums[0], self.n_terms), sums[1]

    def information(
        self, statistics: DistinctVisits, tile: slice, expected: Expected, responsibilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The score is X' slope, and the information X' diag(curvature) X."""
        parts, bounds, offsets, places = statistics.of(tile)
        columns, offsets = by_subject(parts[bounds[0] : bounds[-1]]), offsets.astype(np.int64)
        places = places[offsets[0] : offsets[-1]] + np.repeat(
            STRIP * (bounds[:-1] - bounds[0]), np.diff(offsets[::STRIP])
        )
        shape = (len(offsets) - 1, columns.shape[1])
        counts, x = csr_array((np.ones(len(places)), places, offsets - offsets[0]), shape=shape), columns[:-1].T
        slopes, curvatures = self.family.derivatives(columns[-1], expected[COEFFICIENTS].mean[0] @ x.T)
        scores = np.array([counts @ (x * slope[:, None]) for slope in slopes])
        return scores, (responsibilities @ counts * curvatures)[:, None] * x.T @ x

    def linear_predictor(
        self, statistics: DistinctVisits, expected: Expected, covariance: np.ndarray, rows: Visits, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return expected[COEFFICIENTS].mean[0] @ rows.x.T, np.vecdot(rows.x @ covariance, rows.x)

    def residuals(
        self, statistics: DistinctVisits, expected: Expected, rows: Visits, owners: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Each score over its standard deviation, which is Pearson's residual."""
        slope, curvature = self.family.derivatives(rows.y, np.vecdot(rows.x, expected[COEFFICIENTS].mean[0, classes]))
        return slope / np.sqrt(np.maximum(curvature, 1e-6))


class RowFamily(Family):
    summation = Rowwise

    expected_row: ClassVar[Callable[[float, float, float], tuple[float, float, float]]]
    """A compiled function of y, and of the mean and variance of its linear predictor η.

    It returns E log p(y | η), or a lower bound that is exact at no variance; its slope in the mean; and its curvature,
    which is -2 times its slope in the variance.
    """

    @abstractmethod
    def derivatives(self, y: np.ndarray, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of log p(y | η), and minus its expected second derivative."""


class RowPass:
    def __init__(self, score: Callable[..., None], visits: DistinctVisits, weights: Arrays, n_strips: int) -> None:
        self._score, self._visits, self._weights = score, visits, weights
        in_strip = np.diff(visits.bounds).max(initial=0)
        in_tile = np.diff(visits.bounds[::n_strips], append=visits.bounds[-1]).max()
        shapes = ((in_strip, weights[1].shape[1]), (in_tile, len(weights[0]), 2), (in_strip,))
        self._scratch = [new_strips(*shape, fill=None) for shape in shapes]

    def score(self, tile: slice, scores: np.ndarray) -> None:
        self._score(*self._visits.of(tile), *self._weights, *self._scratch, scores)

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Arrays) -> None:
        kernels.sum_visits(*self._visits.of(tile), *self._scratch, responsibilities, *sums)
