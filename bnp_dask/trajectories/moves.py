"""Starting points one class away from a fit: splits, merges and deletions, built from summaries alone."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.information import Information, places
from bnp_dask.trajectories.state import Expectations

EVEN, LOW_TAIL, HIGH_TAIL = (0.5, 0.9), (0.1, -2.0), (0.1, 2.0)
"""The new class's part of its parent, and its distance from it in standard deviations of a subject."""
BY_CLASS = ("log_shares", "means", "covariances", "precision", "log_precision")


def with_classes(model: Expectations, classes: list[int]) -> Expectations:
    return model.but(**{name: getattr(model, name)[:, classes] for name in BY_CLASS})


def _directions(information: Information, k: int, free: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which a class's subjects disagree more than noise allows, most first.

    Returns how many times more, and steps of one subject's standard deviation as rows.
    """
    complete, scatter = (matrix[k][np.ix_(free, free)] / size for matrix in (information.complete, information.scatter))
    back = np.linalg.inv(np.linalg.cholesky(complete + 1e-6 * (1 + np.diag(complete)) * np.eye(len(free))))
    excess, axes = np.linalg.eigh(back @ scatter @ back.T)
    excess, steps = np.maximum(excess[::-1], 1e-6), axes[:, ::-1].T @ back
    signs = np.sign(steps[np.arange(len(steps)), np.abs(steps).argmax(axis=1)])
    return excess, steps * (signs * np.sqrt(excess))[:, None]


def _split(model: Expectations, k: int, free: np.ndarray, step: np.ndarray, shape: tuple[float, float]) -> Expectations:
    (part, distance), (coefficients, variances, _) = shape, places(model)
    change = np.zeros(coefficients.size + variances.size)
    change[free] = step
    split = with_classes(model, [*range(model.means.shape[1]), k])
    for child, share, move in ((-1, part, distance), (k, 1 - part, -distance * part / (1 - part))):
        split.log_shares[0, child] += np.log(share)
        split.means[0, child] += move * change[coefficients]
        split.log_precision[0, child] -= np.clip(move * change[variances], -2, 2)
    # The shared covariance of the effects held the gap that the split now explains.
    shrink = 1 - 0.5 * np.exp(model.log_shares[0, k])
    log_det = model.effect_log_det - model.effect_precision.shape[-1] * np.log(shrink)
    return split.but(
        precision=np.exp(split.log_precision), effect_precision=model.effect_precision / shrink, effect_log_det=log_det
    )


def splits(
    model: Expectations, counts: np.ndarray, information: Information, prior: Prior, most: int
) -> Expectations | None:
    """`model` is at a point. Each class's likeliest split comes before any class's second."""
    ranked: list[tuple] = []
    for k in np.flatnonzero(counts >= 2):
        for rank, (evidence, start) in enumerate(_splits_of(model, int(k), counts[k], information, prior)):
            ranked.append((rank // 3, -evidence, len(ranked), start))
    chosen = [entry[-1] for entry in sorted(ranked, key=lambda entry: entry[:3])[:most]]
    return Expectations.join([_split(model, *start) for start in chosen]) if chosen else None


def _splits_of(
    model: Expectations, k: int, size: float, information: Information, prior: Prior
) -> Iterator[tuple[float, tuple]]:
    coefficients, variances, _ = places(model)
    own = coefficients[:, : prior.n_own]
    excess, steps = _directions(information, k, own.ravel(), size)
    evidence = (excess[0] - 1) * np.sqrt(size)
    for shape in (EVEN, LOW_TAIL, HIGH_TAIL):
        yield evidence, (k, own.ravel(), steps[0], shape)
    if len(variances):
        yield evidence, (k, variances, _directions(information, k, variances, size)[1][0], EVEN)
    # Random effects hide a split in level or slope from the test above, so each of those is tried too.
    single = [own[d, [term]] for term in range(min(2, prior.n_own)) for d in range(min(len(own), 3))]
    others = [(own.ravel(), step) for step in steps[1:2]]
    others += [(free, _directions(information, k, free, size)[1][0]) for free in single]
    for shape in (EVEN, LOW_TAIL, HIGH_TAIL):
        for free, step in others:
            yield evidence, (k, free, step, shape)


def removals(
    model: Expectations, counts: np.ndarray, information: Information, prior: Prior, most: int
) -> Expectations | None:
    """Merges of the closest pairs, and deletions of the smallest classes. A class with its own prior stays."""
    n_classes, coefficients = len(counts), places(model)[0].ravel()

    def distance(pair: tuple[int, int]) -> float:
        gap = (model.means[0, pair[0]] - model.means[0, pair[1]]).ravel()
        each = [gap @ information.complete[k][np.ix_(coefficients, coefficients)] @ gap for k in pair]
        return float(min(each))

    starts = []
    pairs = [pair for pair in combinations(range(n_classes), 2) if pair[1] >= prior.n_pinned]
    for j, k in sorted(pairs, key=distance)[:most]:
        merged, weights = with_classes(model, [i for i in range(n_classes) if i != k]), counts[[j, k]] + 1e-9
        merged.log_shares[0, j] = np.logaddexp(*model.log_shares[0, [j, k]])
        merged.means[0, j] = np.average(model.means[0, [j, k]], axis=0, weights=weights)
        starts.append(merged)
    for k in [k for k in np.argsort(counts) if k >= prior.n_pinned and n_classes > 2][:most]:
        starts.append(with_classes(model, [i for i in range(n_classes) if i != k]))
    return Expectations.join(starts) if starts else None
