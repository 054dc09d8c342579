"""Starting points one class away from a fit: splits, merges and deletions, built from summaries alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bnp_dask.trajectories.inference.information import Information
from bnp_dask.trajectories.inference.state import Expectations, Prior, map_parameters
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.parameters.shape import SHAPE

MAX_LOG_VARIANCE_STEP = 2


class Shape(NamedTuple):
    part: float
    """The new class's part of its parent."""
    distance: float
    """From its parent, in standard deviations of a subject."""


SHAPES = EVEN, _, _ = Shape(0.5, 0.9), Shape(0.1, -2.0), Shape(0.1, 2.0)


class Split(NamedTuple):
    parent: int
    entries: np.ndarray
    step: np.ndarray
    shape: Shape


@dataclass(frozen=True)
class Neighbourhood:
    """`model` is a single one, at a point, and `counts` are its classes' sizes."""

    model: Expectations
    counts: np.ndarray
    information: Information
    prior: Prior

    def splits(self, most: int) -> Expectations | None:
        """Each class's likeliest split comes before any class's second."""
        ranked = [
            (rank // len(SHAPES), -evidence, split)
            for k in np.flatnonzero(self.counts >= 2)
            for rank, (evidence, split) in enumerate(self._splits_of(int(k)))
        ]
        chosen = sorted(ranked, key=lambda entry: entry[:2])[:most]
        return Expectations.join([self._start(split) for *_, split in chosen]) if chosen else None

    def _directions(self, k: int, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The directions in which a class's subjects disagree more than noise allows, most first.

        They solve scatter v = excess complete v. Returns the excesses, and steps of one subject's spread as rows.
        """
        block = np.ix_(entries, entries)
        complete, scatter = (
            m[k][block] / self.counts[k] for m in (self.information.complete, self.information.scatter)
        )
        back = np.linalg.inv(np.linalg.cholesky(complete + 1e-6 * (1 + np.diag(complete)) * np.eye(len(entries))))
        excess, axes = np.linalg.eigh(back @ scatter @ back.T)
        excess, steps = np.maximum(excess[::-1], 1e-6), axes[:, ::-1].T @ back
        signs = np.sign(steps[np.arange(len(steps)), np.abs(steps).argmax(axis=1)])
        return excess, steps * (signs * np.sqrt(excess))[:, None]

    def _splits_of(self, k: int) -> Iterator[tuple[float, Split]]:
        layout = self.model.layout
        own = [at[: p[COEFFICIENTS].n_own] for at, p in zip(layout.of(COEFFICIENTS), self.prior.outcomes, strict=True)]
        entries = np.concatenate(own)
        excess, steps = self._directions(k, entries)
        evidence = (excess[0] - 1) * np.sqrt(self.counts[k])
        for shape in SHAPES:
            yield evidence, Split(k, entries, steps[0], shape)
        for name in (RESIDUAL, SHAPE, EFFECTS):
            by_outcome = zip(layout.places, self.prior.outcomes, strict=True)
            if free := [places[name] for places, priors in by_outcome if name in priors and not priors[name].common]:
                variances = np.concatenate(free)
                yield evidence, Split(k, variances, self._directions(k, variances)[1][0], EVEN)
        # Random effects hide a split in level or slope from the test above, so each of those is tried too.
        single = [at[[term]] for term in range(2) for at in own[:3] if term < len(at)]
        others = [(entries, step) for step in steps[1:2]] + [(at, self._directions(k, at)[1][0]) for at in single]
        for shape in SHAPES:
            for at, step in others:
                yield evidence, Split(k, at, step, shape)

    def _start(self, split: Split) -> Expectations:
        """The two halves lie either side of their parent, whose mean they keep."""
        (part, distance), parent, layout = split.shape, split.parent, self.model.layout
        change = np.zeros((1, self.model.n_classes + 1, layout.size))
        for child, share, move in ((-1, part, distance), (parent, 1 - part, -distance * part / (1 - part))):
            change[0, child, split.entries], change[0, child, -1] = move * split.step, np.log(share)
        for at in layout.of(RESIDUAL) + layout.of(SHAPE) + layout.of(EFFECTS):
            change[..., at] = np.clip(change[..., at], -MAX_LOG_VARIANCE_STEP, MAX_LOG_VARIANCE_STEP)
        start = self.model.with_classes([*range(self.model.n_classes), parent]).moved(change)
        parent_share = np.exp(self.model.log_shares[0, parent])
        return start.replace(outcomes=map_parameters(lambda moments: moments.after_split(parent_share), start.outcomes))

    def removals(self, most: int) -> Expectations | None:
        """Merges of the closest pairs, and deletions of the smallest classes. A class with its own prior stays."""
        n_classes, pinned = len(self.counts), self.prior.n_pinned
        entries = np.concatenate(self.model.layout.of(COEFFICIENTS))
        means = np.hstack([expected[COEFFICIENTS].mean[0] for expected in self.model.outcomes])

        def distance(pair: tuple[int, int]) -> float:
            gap = means[pair[0]] - means[pair[1]]
            return min(float(gap @ self.information.complete[k][np.ix_(entries, entries)] @ gap) for k in pair)

        def without(k: int) -> Expectations:
            return self.model.with_classes([i for i in range(n_classes) if i != k])

        starts = []
        for j, k in sorted((pair for pair in combinations(range(n_classes), 2) if pair[1] >= pinned), key=distance)[
            :most
        ]:
            change, weights = np.zeros((1, n_classes - 1, self.model.layout.size)), self.counts[[j, k]] + 1e-9
            change[0, j, entries] = np.average(means[[j, k]], axis=0, weights=weights) - means[j]
            change[0, j, -1] = np.logaddexp(*self.model.log_shares[0, [j, k]]) - self.model.log_shares[0, j]
            starts.append(without(k).moved(change))
        starts += [without(k) for k in np.argsort(self.counts) if k >= pinned and n_classes > 2][:most]
        return Expectations.join(starts) if starts else None
