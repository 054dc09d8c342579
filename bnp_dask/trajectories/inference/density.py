"""The density of subjects' own coefficients that the bands imply, with its peaks and the saddles between them.

A band's subjects scatter normally around its coefficients, with the mean of their X'V^-1 X as the precision. That
holds their random effects and the noise of their visits, and needs no subject's data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.information import Information, measure_information
from bnp_dask.trajectories.inference.state import Expectations, Fits
from bnp_dask.trajectories.outcomes.base import Outcome
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.parameters.covariance import EFFECTS

LEAST_PRECISION = 0.01
"""In a direction of which a band's visits say nothing."""
COMMON_WEIGHT = 2.0
"""The subjects that the common covariance is worth, as the prior of a band's own."""
OWN_CYCLES, OWN_TOLERANCE = 2, 0.05
ALONG_RIDGE, ALONG_LINE = expit(np.linspace(-9, 9, 73)), np.linspace(0, 1, 41)
CLIMB_STEPS, CLIMB_TOLERANCE = 500, 1e-7
LEVEL = 1e-4
"""A fall in the log density that is only rounding, or an unfinished climb."""

Points = list[np.ndarray]
"""For each outcome, (point, term)."""


class Saddle(NamedTuple):
    log_height: float
    band: int
    other: int
    """On the hills to either side."""


def _own_means(outcomes: tuple[Outcome, ...], model: Expectations) -> Points:
    return [
        own[COEFFICIENTS].mean[0, :, : outcome.n_own] for outcome, own in zip(outcomes, model.outcomes, strict=True)
    ]


def _precisions(found: Information, own: np.ndarray) -> np.ndarray:
    """The model's, but lower where subjects scatter more than it allows, as in a term that has no random effect."""
    counts = np.maximum(found.counts, 1e-9)[:, None, None]
    complete, scatter = (sums[:, own[:, None], own] / counts for sums in (found.complete, found.scatter))
    root = np.linalg.cholesky(complete + LEAST_PRECISION * np.eye(len(own)))
    excess, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, scatter).mT))
    by_chance = (1 + np.sqrt(len(own) / counts)) ** 2  # The largest excess among so many subjects
    return (root @ axes / np.where(excess[:, None] > by_chance, excess[:, None], 1)) @ (root @ axes).mT


def _with_own_covariances(ascent: Ascent, fits: Fits) -> Fits:
    """Bands that share one covariance tile a wide class with bumps, and blur a narrow one. Let each find its own."""
    outcomes = [dict(priors) for priors in ascent.prior.outcomes]
    shared = [
        (priors, own)
        for priors, own in zip(outcomes, fits.expected.outcomes, strict=True)
        if EFFECTS in own and priors[EFFECTS].common
    ]
    if not shared or fits.n_classes == 1:
        return fits
    for priors, own in shared:
        dofs = np.full(1, priors[EFFECTS].size + COMMON_WEIGHT)
        priors[EFFECTS] = replace(
            priors[EFFECTS], scales=dofs * np.linalg.inv(own[EFFECTS].mean[0, :1]), dofs=dofs, common=False
        )
    free = replace(ascent, prior=replace(ascent.prior, outcomes=tuple(outcomes)))
    return free.climb(free.start(fits.expected), OWN_CYCLES, OWN_TOLERANCE)


@dataclass(frozen=True)
class Density:
    outcomes: tuple[Outcome, ...]
    counts: np.ndarray
    means: Points
    precisions: list[np.ndarray]
    """For each outcome, (band, term, term). Within a band, outcomes are independent."""
    overlaps: np.ndarray | None = None
    """(band, band): Bhattacharyya's coefficient of their subjects' data, if some outcome's blur is not normal."""

    @classmethod
    def of(
        cls,
        outcomes: tuple[Outcome, ...],
        model: Expectations,
        counts: np.ndarray,
        found: Information,
        spreads: Expectations,
    ) -> Self:
        """`found` was measured under `spreads`."""
        precisions, shares = [], counts / counts.sum()
        for outcome, places, expected in zip(outcomes, model.layout.of(COEFFICIENTS), spreads.outcomes, strict=True):
            own = places[: outcome.n_own]
            each = _precisions(found, own)
            precisions.append(outcome.subject_precisions(each, shares, expected))
        sizes, is_normal = np.sqrt(found.counts + 1e-9), all(outcome.is_conjugate for outcome in outcomes)
        overlaps = None if is_normal else found.affinity / np.outer(sizes, sizes)
        return cls(outcomes, counts + 1e-9, _own_means(outcomes, model), precisions, overlaps)

    @classmethod
    def measured(cls, ascent: Ascent, fits: Fits) -> Self:
        """The ascent's subjects, from whom the scatter is measured, may be a sample of the fit's."""
        relaxed = _with_own_covariances(ascent := ascent.rough, fits)
        model = at_means(relaxed.expected, relaxed.factors.counts)
        information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False)
        return cls.of(ascent.design.outcomes, fits.expected, fits.totals.counts[0], information, model)

    def refitted(self, fits: Fits) -> Self:
        """The same bands, where another sample puts them. It stands for a cohort as large as this one."""
        means, counts = _own_means(self.outcomes, fits.expected), fits.totals.counts[0] + 1e-9
        return replace(self, counts=counts * self.counts.sum() / counts.sum(), means=means)

    @cached_property
    def _log_heights(self) -> np.ndarray:
        return np.log(self.counts) + sum(np.linalg.slogdet(precision)[1] for precision in self.precisions) / 2

    def _log_parts(self, points: Points) -> np.ndarray:
        """(band, point)"""
        gaps = [at - means[:, None] for at, means in zip(points, self.means, strict=True)]
        squares = sum(np.vecdot(gap @ precision, gap) for gap, precision in zip(gaps, self.precisions, strict=True))
        return self._log_heights[:, None] - squares / 2

    def log_at(self, points: Points) -> np.ndarray:
        return np.logaddexp.reduce(self._log_parts(points), axis=0)

    def densest(self, points: Points) -> np.ndarray:
        """The band that each point would most likely come from."""
        return self._log_parts(points).argmax(axis=0)

    def _balanced(self, weights: np.ndarray) -> Points:
        """Where the bands' pulls cancel, under weights by (point, band). Every peak and saddle is such a point."""
        return [
            np.linalg.solve(np.tensordot(weights, precision, 1), (weights @ np.matvec(precision, means))[..., None])[
                ..., 0
            ]
            for means, precision in zip(self.means, self.precisions, strict=True)
        ]

    @cached_property
    def peaks(self) -> Points:
        """The one above each band's mean, by mean shift."""
        points, height = self.means, self.log_at(self.means)
        for _ in range(CLIMB_STEPS):
            points, before = self._balanced(softmax(self._log_parts(points).T, axis=1)), height
            if ((height := self.log_at(points)) - before).max() < CLIMB_TOLERANCE:
                break
        return points

    def saddles(self, j: int, k: int) -> list[Saddle]:
        """The lowest point on each of two ways from one band to another.

        One follows their ridgeline (Ray and Lindsay, 2005). The other goes straight between their peaks, which serves
        bands that lie on the slopes of others.
        """
        weights = np.zeros((len(ALONG_RIDGE), len(self.counts)))
        weights[:, j], weights[:, k] = 1 - ALONG_RIDGE, ALONG_RIDGE
        line = [peaks[j] + ALONG_LINE[:, None] * (peaks[k] - peaks[j]) for peaks in self.peaks]
        return [self._lowest(way, j, k) for way in (self._balanced(weights), line)]

    def _lowest(self, way: Points, first: int, last: int) -> Saddle:
        parts = self._log_parts(way)
        heights, densest = np.logaddexp.reduce(parts, axis=0), parts.argmax(axis=0)

        def band_above(side: slice, at_the_end: int) -> int:
            # The way may cross other hills before its end, and the saddle belongs to the nearest.
            tops = np.flatnonzero(np.diff(heights[side]) < -LEVEL)
            return int(densest[side][tops[0]]) if len(tops) else at_the_end

        low = int(heights.argmin())
        return Saddle(heights[low], band_above(slice(low, None, -1), first), band_above(slice(low, None), last))

    def distance(self, j: int, k: int) -> float:
        """Between two bands' means, in standard deviations of a subject, under their average covariance."""
        squares = 0.0
        for means, precision in zip(self.means, self.precisions, strict=True):
            gap = means[j] - means[k]
            squares += gap @ np.linalg.solve(np.linalg.inv(precision[[j, k]]).mean(axis=0), gap)
        return float(np.sqrt(squares))
