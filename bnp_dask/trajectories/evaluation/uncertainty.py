"""Intervals that allow for doubt about who is in which class, from the observed information (Louis, 1982).

The variational factors alone would be too narrow: they treat the responsibilities as known.
"""

from dataclasses import dataclass

import numpy as np

from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.information import Information, measure_information
from bnp_dask.trajectories.inference.state import Expectations, Fits, Prior, each
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS

MAX_MISSING = 0.99
"""The share of a direction's information that doubt about membership may take away."""
LOG_SHARE_PRECISION = 0.5


@dataclass(frozen=True)
class Uncertainty:
    """A normal around `model`, which is at a point. `root` maps standard normals to changes (class, entry)."""

    model: Expectations
    root: np.ndarray
    identified: bool

    @property
    def covariances(self) -> tuple[np.ndarray, ...]:
        """Of each outcome's coefficients: (class, term, term)."""
        return tuple(self.root[:, at] @ self.root[:, at].mT for at in self.model.layout.of(COEFFICIENTS))

    def with_classes(self, order: np.ndarray) -> Uncertainty:
        return Uncertainty(self.model.with_classes(order), self.root[order], self.identified)

    def draw(self, count: int, rng: np.random.Generator) -> Expectations:
        """Models at points, one for each draw."""
        return self.model.moved((self.root @ rng.standard_normal((self.root.shape[-1], count))).transpose(2, 0, 1))


def free_parameters(model: Expectations, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The change (class, entry, free parameter) that a unit of each makes, and their prior precisions."""
    layout, n_classes = model.layout, model.n_classes
    free = [
        (at, *one) for parameter, at in each(prior.outcomes, layout.places) for one in parameter.directions(n_classes)
    ]
    free += [(-1, k, 1.0, LOG_SHARE_PRECISION) for k in range(n_classes)]
    changes = np.zeros((n_classes, layout.size, len(free)))
    for column, (entries, classes, change, _) in enumerate(free):
        changes[..., column][classes, entries] = change
    return changes, np.array([precision for *_, precision in free])


def correct(model: Expectations, counts: np.ndarray, information: Information, prior: Prior) -> Uncertainty:
    """The observed information is the complete one less the variance of the scores given the data."""
    assert information.across is not None
    changes, precisions = free_parameters(model, prior)
    flat, logits = changes.reshape(-1, changes.shape[-1]), changes[:, -1]
    complete = positive(flat.T @ (information.complete @ changes).reshape(flat.shape)) + np.diag(precisions)
    complete += logits.T @ (np.diag(counts) - np.outer(counts, counts) / counts.sum()) @ logits
    root, identified = observed_root(complete, variance_of_scores(changes, information.scatter, information.across))
    return Uncertainty(model, changes @ root, identified)


def positive(information: np.ndarray) -> np.ndarray:
    """Where it is observed and not expected, a variance near 0 can curve the wrong way."""
    sizes, axes = np.linalg.eigh(information)
    return axes * np.abs(sizes) @ axes.T


def variance_of_scores(changes: np.ndarray, scatter: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Over each subject's classes, summed, by free parameter."""
    flat = changes.reshape(-1, changes.shape[-1])
    return flat.T @ ((scatter @ changes).reshape(flat.shape) - across @ flat)


def observed_root(complete: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, bool]:
    """A root of the inverse of their difference, and whether every direction keeps enough information."""
    back = np.linalg.inv(np.linalg.cholesky(complete))
    lost, axes = np.linalg.eigh(back @ missing @ back.T)
    # The symmetric root, since rounding can turn the axes, and would then change every draw.
    return back.T @ (axes / np.sqrt(1 - np.clip(lost, 0, MAX_MISSING))) @ axes.T, bool(lost.max() < MAX_MISSING)


def measure(ascent: Ascent, fits: Fits) -> tuple[Uncertainty, Information]:
    model = at_means(fits.expected, fits.factors.counts)
    information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, True)
    return correct(model, fits.factors.counts[0], information, ascent.prior), information


def uncertainty_of(ascent: Ascent, fits: Fits) -> Uncertainty:
    return measure(ascent, fits)[0]
