"""Intervals for the bands and the submodels together. With sampling weights they are the design-based sandwich."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import add_all
from bnp_dask.numerics.strips import STRIP
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.misfit import boundary_columns, square_root
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty, free_parameters, observed_root, positive
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.information import TILE_STRIPS, scores_of
from bnp_dask.trajectories.inference.local_step import responsibilities_of, statistics_of, subjects_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.joint.fitting import JointFit
from bnp_dask.trajectories.joint.sums import ScoreSums, side_by_side


class Sums(NamedTuple):
    """By band. Its entries are the outcomes', and then the submodels', whose intercept stands for the share."""

    ended: ScoreSums
    began: ScoreSums
    """Of the submodels' entries alone."""
    products: np.ndarray
    """Σ w² u u', where u is a subject's score, and then their prior chance of each band less its share."""


def sum_scores(resident: Resident, design: Design, model: Expectations) -> Sums | None:
    joint, statistics, everyone = design.joint, statistics_of(resident, design), subjects_of(resident, design)
    assert joint is not None
    responsibilities, own, shares = (
        responsibilities_of(statistics, design, model)[0].T,
        model.layout.size - 1,
        np.exp(model.log_shares.T),
    )
    entries, sums = joint.entries[joint.classes], []
    for tile in statistics.tiles(TILE_STRIPS):
        subjects = everyone.take(mine := slice(tile.start * STRIP, tile.stop * STRIP))
        weights, chances, count = subjects.weights / joint.unit, responsibilities[:, mine], len(subjects.weights)
        padded = np.pad(chances * weights, ((0, 0), (0, -count % STRIP)))
        of_visits, complete = scores_of(statistics, tile, design, model, padded)
        of_subjects, curvature = joint.submodels.derivatives(entries, subjects, chances * weights)
        scores = np.concatenate([of_visits[:, :count, :own], of_subjects], axis=-1)
        curvature = np.array([block_diag(*pair) for pair in zip(complete[:, :own, :own], curvature, strict=True)])
        before = softmax(joint.log_tilt(subjects.at_entry) + model.log_shares.T, axis=0)
        at_entry = joint.submodels.derivatives(entries, subjects.at_entry, before * weights)
        expected = scores * chances[..., None]
        expected[..., own:] -= at_entry[0] * before[..., None]
        influence = np.hstack([side_by_side(expected), (before - shares).T]) * weights[:, None]
        both = ScoreSums.of(weights, chances, scores, curvature), ScoreSums.of(weights, before, *at_entry)
        sums.append(Sums(*both, influence.T @ influence))
    return add_all(sums) if sums else None


def measure_jointly(found: JointFit, allows_misfit: bool) -> tuple[Uncertainty, np.ndarray]:
    """The bands', and a root (class, entry, column) for the submodels."""
    ascent, grouping, joint = found.ascent, found.grouping, found.ascent.design.joint
    assert joint is not None
    model = at_means(found.fits.expected, found.fits.factors.counts)
    design, own = replace(ascent.design, joint=joint.under(model.log_shares[0])), model.layout.size - 1
    sums = ascent.engine.total(sum_scores, ascent.shards, design, model)
    assert sums is not None
    (of_bands, precisions), (ended, began, products) = free_parameters(model, ascent.prior), sums
    of_classes = joint.submodels.prior(grouping.n_classes)[1][grouping.classes, 1:, grouping.n_classes :]
    changes = np.array([block_diag(*pair) for pair in zip(of_bands, of_classes, strict=True)])
    prior, theirs = np.diag(np.append(precisions, np.ones(of_classes.shape[-1]))), changes[:, own:]
    complete = positive(ended.complete(changes) - began.complete(theirs)) + began.missing(theirs) + prior
    root, identified = observed_root(complete, ended.missing(changes))

    n_bands, size, n_free = changes.shape
    flat = (changes @ root).reshape(-1, n_free)
    lever = block_diag(flat, np.eye(n_bands))
    excess = lever.T @ products @ lever
    if joint.submodels.weights:
        spread = square_root(excess + block_diag(root.T @ prior @ root, 0 * np.eye(n_bands)))
    else:
        of_scores = square_root(excess[:n_free, :n_free] * allows_misfit, least=1)
        spread = block_diag(of_scores, square_root(excess[n_free:, n_free:]))
    moves, sampling = np.split(lever @ spread, [len(flat)])
    if allows_misfit:
        moves = np.hstack([moves, boundary_columns(flat, grouping.total(ended.across[:, own::size]), grouping)])
    moves = moves.reshape(n_bands, size, -1)

    # A share is the mean of the subjects' prior chances, which move with the entries and vary between samples.
    slopes = block_diag(*began.scatter[:, :1]) - began.across[:: size - own]
    shares = slopes @ moves[:, own:].reshape(-1, moves.shape[-1])
    shares[:, : sampling.shape[1]] += sampling
    root_of_bands = np.concatenate([moves[:, :own], (shares / (began.slopes[:, :1] + 0.5))[:, None]], axis=1)
    by_class = np.tensordot(grouping.weights(np.exp(model.log_shares[0])), moves[:, own:], 1)
    return Uncertainty(model, root_of_bands, identified), by_class
