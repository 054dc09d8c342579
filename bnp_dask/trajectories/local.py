"""The local step: each subject's responsibilities, with their random effects integrated out.

q(u) depends on the class and on the coefficients, so the effects never widen or narrow what they should not.
Responsibilities live only during a pass.
"""

from dataclasses import replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.trajectories import kernels
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.kernels import Sums, Weights
from bnp_dask.trajectories.state import Expectations, Totals
from bnp_dask.trajectories.statistics import Statistics, pack_for_trace, reduce_visits, triangle
from bnp_dask.trajectories.survey import read_block
from bnp_storage.block import Block

_UNWANTED = np.zeros((0, 0))
_NO_SUMS = Sums(np.zeros(0), _UNWANTED, *[np.zeros((0, 0, 0))] * 3)


def reduce_block(block: Block, design: Design) -> Statistics:
    return reduce_visits(design.visits(block)[0], design.recipe.n_continuous)


def statistics_of(resident: Resident, design: Design) -> Statistics:
    """Of the subjects who have a usable row. The others would only pad the classes' sizes."""

    def reduce() -> Statistics:
        visits = design.visits(read_block(resident, design.recipe))[0]
        offsets = np.append(visits.offsets[:-1][visits.observed], visits.offsets[-1])
        return reduce_visits(replace(visits, offsets=offsets), design.recipe.n_continuous)

    return resident.derive("statistics", reduce, version=len(design.recipe.screens))


def _padded(values: np.ndarray) -> np.ndarray:
    padded = np.zeros((*values.shape[:-1], -(-values.shape[-1] // 4) * 4))
    padded[..., : values.shape[-1]] = values
    return padded


def weights_of(model: Expectations) -> Weights:
    (n_candidates, n_classes, _, n_terms), (split, size) = model.means.shape, model.effect_precision.shape[1:3]
    rows = n_candidates * n_classes
    means, precision = model.means.reshape(rows, -1, n_terms), model.precision.reshape(rows, split)
    signed = np.concatenate([-means, np.ones((*means.shape[:2], 1))], axis=-1)
    second = signed[..., :, None] * signed[..., None, :]
    second[..., :-1, :-1] += model.covariances.reshape(*means.shape, n_terms)
    residual = pack_for_trace(second[:, :split])
    per_visit = 0.5 * (model.log_precision.reshape(rows, split, 1) - np.log(2 * np.pi))
    continuous = np.concatenate([-0.5 * precision[..., None] * residual, per_visit], axis=-1)
    effects = model.effect_log_det[:, None] - size * np.log(model.precision)
    constant = model.log_shares + 0.5 * effects.sum(axis=-1)
    linear = np.hstack([part.reshape(rows, -1) for part in (continuous, means[:, split:], constant)])
    ridge = model.effect_precision[..., *triangle(size)[:2]].repeat(n_classes, axis=0) / precision[..., None]
    return Weights(
        n_classes,
        _padded(linear),
        _padded(residual.swapaxes(0, 1)),
        precision.T.copy(),
        ridge.swapaxes(0, 1).copy(),
        _padded(pack_for_trace(second[:, split:, :-1, :-1]).swapaxes(0, 1)),
    )


def weigh_subjects(resident: Resident, design: Design, weights: Weights, sites: dict[str, np.ndarray] | None) -> Sums:
    """`sites` says which candidates see each site's subjects. By default all do."""
    count = len(weights.linear) // weights.n_classes
    chosen = np.arange(count) if sites is None else np.flatnonzero(sites[resident.shard.site])
    answered = (weights.linear, weights.residual, weights.ridge, weights.logits)
    sums = Sums(np.zeros(count), *(np.zeros(values.shape) for values in answered))
    kernels.weigh(*statistics_of(resident, design), weights, chosen, sums, _UNWANTED, _UNWANTED)
    return sums


def totals_of(sums: Sums, model: Expectations) -> Totals:
    (n_targets, n_terms), (split, size) = model.means.shape[2:], model.effect_precision.shape[1:3]
    rows, width = len(sums.linear), (n_terms + 1) * (n_terms + 2) // 2 + 1
    constant, at = split * width + (n_targets - split) * n_terms, triangle(n_terms + 1)[3]
    continuous = sums.linear[:, : split * width].reshape(rows, split, width)
    grams = np.zeros((rows, n_targets, n_terms + 1, n_terms + 1))
    grams[:, :split] = continuous[..., at] - sums.explained[..., at].swapaxes(0, 1)
    grams[:, split:, -1, :-1] = sums.linear[:, split * width : constant].reshape(rows, n_targets - split, n_terms)
    grams[:, split:, :-1, :-1] = sums.curvature[..., triangle(n_terms)[3]].swapaxes(0, 1)
    effects = sums.effects[..., triangle(size)[3]].swapaxes(0, 1)
    by_class = (sums.linear[:, constant], grams, continuous[..., -1], effects)
    return Totals(sums.evidence, *(values.reshape(*model.log_shares.shape, *values.shape[1:]) for values in by_class))


def evidence_of(statistics: Statistics, weights: Weights, chances: np.ndarray = _UNWANTED) -> np.ndarray:
    """(candidate, subject): the log evidence."""
    evidence = np.zeros((len(weights.linear) // weights.n_classes, statistics.n_subjects))
    kernels.weigh(*statistics, weights, np.arange(len(evidence)), _NO_SUMS, evidence, chances)
    return evidence


def chances_of(statistics: Statistics, model: Expectations) -> tuple[np.ndarray, np.ndarray]:
    """Under a single model: (subject, class) responsibilities, and each subject's log evidence."""
    chances = np.zeros((model.means.shape[1], statistics.n_subjects))
    return chances.T, evidence_of(statistics, weights_of(model), chances)[0]
