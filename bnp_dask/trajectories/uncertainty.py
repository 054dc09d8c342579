"""Intervals that allow for doubt about who is in which class, from the observed information (Louis, 1982).

The variational factors alone would be too narrow: they treat the responsibilities as known.
"""

from dataclasses import dataclass

import numpy as np

from bnp_dask.trajectories import centre
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.information import Information, places
from bnp_dask.trajectories.state import Expectations, Factors
from bnp_dask.trajectories.statistics import triangle

MOST_MISSING = 0.99
"""The share of a direction's information that doubt about membership may take away."""


@dataclass(frozen=True)
class Uncertainty:
    """A normal around the fit. `root` maps standard normals to (class, parameter), laid out as the scores are."""

    factors: Factors
    model: Expectations
    root: np.ndarray
    identified: bool

    @property
    def covariances(self) -> np.ndarray:
        """Of the coefficients: (class, target, term, term)."""
        rows = self.root[:, places(self.model)[0]]
        return rows @ rows.mT

    def draw(self, count: int, rng: np.random.Generator) -> Expectations:
        """Models at points, one for each draw."""
        model, (coefficients, variances, effects) = self.model, places(self.model)
        changes = (self.root @ rng.standard_normal((self.root.shape[-1], count))).transpose(2, 0, 1)
        logits = model.log_shares + changes[..., -1]
        shares = np.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-300
        root = np.linalg.cholesky(centre.effect_covariances(self.factors))
        stretch, axes = np.linalg.eigh(changes[:, 0, effects][..., triangle(root.shape[-1])[3]])
        half = root @ axes * np.exp(np.clip(stretch, -8, 8) / 2)[..., None, :]
        precision = model.precision * np.exp(-changes[..., variances])
        return Expectations.at_point(
            shares / shares.sum(axis=1, keepdims=True),
            model.means + changes[..., coefficients],
            precision,
            half @ half.mT,
        )


def _free_parameters(factors: Factors, model: Expectations, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """How each free parameter moves (class, parameter), and its prior precision. Shared ones move every class."""
    (coefficients, variances, effects), n_classes = places(model), model.means.shape[1]
    shape = (n_classes, coefficients.size + variances.size + effects.size + 1)
    roots, shapes = prior.of_classes("roots", n_classes), prior.of_classes("shapes", n_classes)
    moves, precisions = [], []

    def free(classes: int | slice, where: np.ndarray | int, by: np.ndarray | float, precision: float) -> None:
        moves.append(np.zeros(shape))
        moves[-1][classes, where] = by
        precisions.append(precision)

    for d, own in enumerate(coefficients):
        for k, term in np.ndindex(n_classes, prior.n_own):
            free(k, own, roots[k, d, :, term], 1)
        for term in range(prior.n_own, len(own)):
            free(slice(None), own, roots[:, d, :, term], 1)
    for d, variance in enumerate(variances):
        for k in range(n_classes):
            free(k, variance, 1, shapes[k, d])
        for entry in effects[d] if not prior.effect_fixed[d] else ():
            free(slice(None), entry, 1, prior.effect_dof[d] / 2)
    for k in range(n_classes):
        free(k, -1, 1, 0.5)
    return np.stack(moves, axis=-1), np.array(precisions)


def correct(factors: Factors, information: Information, prior: Prior) -> Uncertainty:
    assert information.across is not None
    model = centre.at_means(factors, prior)
    moves, precisions = _free_parameters(factors, model, prior)
    flat, counts, logits = moves.reshape(-1, moves.shape[-1]), factors.counts[0], moves[:, -1]
    complete = flat.T @ (information.complete @ moves).reshape(flat.shape) + np.diag(precisions)
    complete += logits.T @ (np.diag(counts) - np.outer(counts, counts) / counts.sum()) @ logits
    missing = flat.T @ ((information.scatter @ moves).reshape(flat.shape) - information.across @ flat)
    back = np.linalg.inv(np.linalg.cholesky(complete))
    lost, axes = np.linalg.eigh(back @ missing @ back.T)
    root = back.T @ axes / np.sqrt(1 - np.clip(lost, 0, MOST_MISSING))
    return Uncertainty(factors, model, moves @ root, bool(lost.max() < MOST_MISSING))
