"""Subjects' scores and information. They correct the intervals, and show where a class could split.

A class's parameters are laid out as: coefficients by target; log residual variances; for each continuous
target a symmetric S, packed, with the effects' covariance root @ exp(S) @ root'; and its log share.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary, add_all
from bnp_dask.trajectories import kernels, local
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.statistics import Statistics, triangle


@dataclass(frozen=True)
class Information(Summary):
    """Sums over subjects, weighted by their responsibilities: (class, parameter, parameter)."""

    complete: np.ndarray
    """What the subjects would tell if their classes were known."""
    scatter: np.ndarray
    """Of the scores within each class."""
    across: np.ndarray | None
    """Of the weighted scores of all classes, side by side."""


def effect_posterior(tile: Statistics, d: int, model: Expectations) -> tuple[np.ndarray, np.ndarray]:
    """By (class, subject): the effects' covariance times the residual precision, and their mean."""
    n_classes, size = model.means.shape[1], tile.zx.shape[1]
    if not size:
        return np.zeros((n_classes, tile.n_subjects, 0, 0)), np.zeros((n_classes, tile.n_subjects, 0))
    rows, columns, _, at = triangle(size)
    ridges = model.effect_precision[0, d, rows, columns] / model.precision[0, :, d, None]
    inverse = kernels.invert_with_ridges(tile.zz[d], ridges, size).mT[..., at]
    return inverse, np.einsum("knab,bkn->kna", inverse, _signed(model, d) @ tile.zx[d])


def _signed(model: Expectations, d: int) -> np.ndarray:
    return np.column_stack([-model.means[0, :, d], np.ones(model.means.shape[1])])


def _continuous(tile: Statistics, d: int, model: Expectations, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores (class, subject, parameter) and expected information, of one target's own parameters."""
    n_terms, size = model.means.shape[-1], tile.zx.shape[1]
    width, precision, signed = (
        (n_terms + 1) * (n_terms + 2) // 2 + 1,
        model.precision[0, :, d, None],
        _signed(model, d),
    )
    packed, visits = tile.features[d * width : (d + 1) * width - 1], tile.features[(d + 1) * width - 1]
    at = triangle(n_terms + 1)[3]
    pulls = np.stack([signed @ packed[row] for row in at], axis=-1)
    gram, squares, freedom = (chances @ packed.T)[:, at[:-1, :-1]], np.vecdot(pulls, signed[:, None]), visits
    scores = np.zeros((*chances.shape, n_terms + 1 + size * (size + 1) // 2))
    information = np.zeros((len(chances), scores.shape[-1], scores.shape[-1]))
    if size:
        inverse, effects = effect_posterior(tile, d, model)
        zx, root = (tile.zx[d].transpose(2, 0, 1), np.linalg.cholesky(np.linalg.inv(model.effect_precision[0, d])))
        pulls -= np.einsum("kna,nap->knp", effects, zx)
        weighted = np.einsum("kn,knab,nbp->knap", chances, inverse, zx[..., :-1], optimize=True)
        gram -= zx[..., :-1].reshape(-1, n_terms).T @ weighted.reshape(len(chances), -1, n_terms)
        # On the scale on which the effects are standard normal, `left` is their variance after the visits.
        back = np.linalg.inv(root)
        standard, left = (
            effects @ back.T,
            (inverse.reshape(*chances.shape, -1) @ np.kron(back, back).T).reshape(inverse.shape),
        )
        left /= precision[..., None, None]
        learned = np.eye(size) - left
        squares = (
            np.vecdot(pulls, signed[:, None])
            - (np.vecdot(standard, standard) - np.einsum("knaa->kn", learned)) / precision
        )
        freedom = visits - size + np.einsum("knab,knab->kn", left, left)
        rows, columns, times, places = triangle(size)
        scores[..., n_terms + 1 :] = (
            (standard[..., rows] * standard[..., columns] - learned[..., rows, columns]) * times / 2
        )
        flat = learned.reshape(*chances.shape, -1)
        pairs = ((flat * chances[..., None]).mT @ flat).reshape(-1, *[size] * 4)
        units = (places == np.arange(len(rows))[:, None, None]).astype(float)
        information[:, n_terms + 1 :, n_terms + 1 :] = np.einsum("kabcd,ibc,jda->kij", pairs, units, units) / 2
        cross = np.einsum("kn,knab->kab", chances, learned) - np.einsum("kabbc->kac", pairs)
        information[:, n_terms, n_terms + 1 :] = information[:, n_terms + 1 :, n_terms] = (
            cross[:, rows, columns] * times / 2
        )
    scores[..., :n_terms] = precision[..., None] * pulls[..., :-1]
    scores[..., n_terms] = (precision * squares - visits) / 2
    information[:, :n_terms, :n_terms] = precision[..., None] * gram
    information[:, n_terms, n_terms] = (chances * freedom).sum(axis=1) / 2
    return scores, information


def _binary(tile: Statistics, d: int, model: Expectations, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the logistic likelihood itself, not of its bound."""
    n_targets, n_terms = model.means.shape[2:]
    (x, counts), start = tile.flag_rows(d - n_targets), len(tile.features) - (n_targets - d) * n_terms
    fitted = expit(x @ model.means[0, :, d].T)
    expected = np.array([counts @ (x * (chance - 0.5)[:, None]) for chance in fitted.T])
    curvature = (counts.T @ chances.T * fitted * (1 - fitted)).T[:, None] * x.T @ x
    return tile.features[start : start + n_terms].T - expected, curvature


def places(model: Expectations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where in a class's parameters its coefficients, variances and effect covariances are, by target."""
    (n_targets, n_terms), (split, size) = model.means.shape[2:], model.effect_precision.shape[1:3]
    sizes = [n_targets * n_terms, split, split * size * (size + 1) // 2]
    coefficients, variances, effects = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return coefficients.reshape(n_targets, n_terms), variances, effects.reshape(split, size * (size + 1) // 2)


def _of_tile(tile: Statistics, model: Expectations, across: bool) -> Information:
    chances = local.chances_of(tile, model)[0].T
    coefficients, variances, effects = places(model)
    count = coefficients.size + variances.size + effects.size + 1
    scores, complete = np.ones((*chances.shape, count)), np.zeros((len(chances), count, count))
    for d, own in enumerate(coefficients):
        continuous = d < len(variances)
        mine = np.concatenate([own, variances[[d]], effects[d]]) if continuous else own
        scores[..., mine], complete[:, mine[:, None], mine] = (_continuous if continuous else _binary)(
            tile, d, model, chances
        )
    weighted = scores * chances[..., None]
    side_by_side = weighted.transpose(1, 0, 2).reshape(tile.n_subjects, -1) if across else None
    return Information(complete, weighted.mT @ scores, None if side_by_side is None else side_by_side.T @ side_by_side)


def measure_information(resident: Resident, design: Design, model: Expectations, across: bool) -> Information | None:
    """`model` is a single one, at a point."""
    total = None
    for _, tile in local.statistics_of(resident, design).tiles():
        total = add_all([total, _of_tile(tile, model, across)])
    return total
