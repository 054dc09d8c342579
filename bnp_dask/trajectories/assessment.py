"""Shard steps after the fit: each subject's classes, the quality of the classification, and model checks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, xlogy

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import LEAST_GROUP
from bnp_dask.engine.summary import Summary
from bnp_dask.members import keep_membership
from bnp_dask.trajectories import local
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.information import effect_posterior
from bnp_dask.trajectories.kernels import Weights
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.statistics import Statistics, reduce_visits
from bnp_dask.trajectories.survey import read_block
from bnp_dask.trajectories.transforms import Extent
from bnp_storage.block import Block

TIME_BINS = 60
RESIDUAL_EDGES = np.linspace(-5, 5, 41)
CERTAINTY_BINS = 20


def likeliest(ids: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """0 for a subject with no usable row, whose probabilities are NaN."""
    return np.where(np.isnan(membership[:, 0]), 0, ids[membership.argmax(axis=1)])


def membership_of(block: Block, design: Design, model: Expectations) -> np.ndarray:
    visits = design.visits(block)[0]
    chances = local.chances_of(reduce_visits(visits, design.recipe.n_continuous), model)[0]
    return np.where(visits.observed[:, None], chances, np.nan)


@dataclass(frozen=True)
class Classification(Summary):
    confusion: np.ndarray
    """(likeliest class, class): the summed probabilities."""
    entropy: float
    certainty: np.ndarray
    """A histogram of each subject's largest probability."""


def classify(chances: np.ndarray) -> Classification:
    chances = chances[~np.isnan(chances[:, 0])]
    confusion = np.eye(chances.shape[1])[chances.argmax(axis=1)].T @ chances
    certainty = np.histogram(np.minimum(chances.max(axis=1), 1), CERTAINTY_BINS, (0, 1))[0]
    return Classification(confusion, float(-xlogy(chances, chances).sum()), certainty)


def assign_subjects(resident: Resident, design: Design, model: Expectations) -> Classification:
    """Those who were set aside too, so that `assign` agrees."""
    statistics = local.statistics_of(resident, design)
    if statistics.n_subjects == resident.shard.n_subjects:
        chances = local.chances_of(statistics, model)[0]
    else:
        chances = membership_of(read_block(resident, design.unscreened.recipe), design, model)
    keep_membership(resident, chances)
    return classify(chances)


def count_subjects(resident: Resident, design: Design) -> int:
    return local.statistics_of(resident, design).n_subjects


def measure_likelihood(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """The log likelihood of a model at a point, and the entropy of its classification."""
    chances, evidence = local.chances_of(local.statistics_of(resident, design), model)
    return np.array([evidence.sum(), -xlogy(chances, chances).sum()])


def _waic(statistics: Statistics, draws: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's log predictive density, and how much of it the fit owes to having seen them."""
    evidence = local.evidence_of(statistics, draws)
    best = evidence.max(axis=0)
    return best + np.log(np.exp(evidence - best).mean(axis=0)), evidence.var(axis=0, ddof=1)


def measure_waic(resident: Resident, design: Design, draws: Expectations) -> np.ndarray:
    """Over subjects: the sums of the expected log predictive density, of its square, and of the penalty."""
    sums, weights = np.zeros(3), local.weights_of(draws)
    for _, tile in local.statistics_of(resident, design).tiles():
        density, penalty = _waic(tile, weights)
        each = density - penalty
        sums += each.sum(), each @ each, penalty.sum()
    return sums


def cross_classify(resident: Resident, new: Posterior, old: Posterior) -> np.ndarray:
    """The joint class probabilities under two models."""
    block = read_block(resident, new.design.recipe)
    ours, theirs = (np.nan_to_num(membership_of(block, p.design, p.model)) for p in (new, old))
    return ours.T @ theirs


def compare_models(resident: Resident, models: list[tuple[Design, Expectations]], old_share: float) -> np.ndarray:
    """`Job.compare`'s sums, from draws of the new model and of the old, which was fitted to this share of the data."""
    block, densities, counted = read_block(resident, models[0][0].recipe), [], []
    for (design, draws), share in zip(models, (1, old_share), strict=True):
        visits = design.visits(block)[0]
        density, optimism = _waic(reduce_visits(visits, design.recipe.n_continuous), local.weights_of(draws))
        seen = np.isfinite(visits.y)
        densities.append(
            density - share * optimism - np.bincount(block.owners, seen @ np.log(design.scales), len(block))
        )
        counted.append(np.bincount(block.owners, seen.sum(axis=1), len(block)))
    # A subject with a level that the old model never saw cannot be compared.
    gains = (densities[0] - densities[1])[(counted[0] == counted[1]) & (counted[0] > 0)]
    return np.array([len(gains), counted[0].sum(), gains.sum(), gains @ gains])


@dataclass(frozen=True)
class Checks(Summary):
    """Residuals are standardised, under each subject's likeliest class and own effects."""

    observed: np.ndarray
    """(visits, sum, sum of squares; class; target; time bin), in the data's units, weighted by class."""
    residuals: np.ndarray
    """(visits, sum, sum of squares; target; time bin)"""
    histogram: np.ndarray
    pairs: np.ndarray
    """(pairs of visits within a subject, the sum of their residuals' products; target)"""
    subjects: np.ndarray
    """(class, target, time bin): subjects by the bin of their last visit, weighted by probability."""


def check_fit(
    resident: Resident, design: Design, model: Expectations, time: str | None, extent: Extent | None, every: int
) -> Checks:
    """Of every `every`th subject."""
    block, split = read_block(resident, design.recipe), design.recipe.n_continuous
    block = block.take(np.arange(0, len(block), min(every, max(1, len(block) // LEAST_GROUP))))
    frame, visits = design.recipe.frame(block), design.visits(block)[0]
    statistics = reduce_visits(visits, split)
    chances, owners, values = (local.chances_of(statistics, model)[0], block.owners, design.recipe.target_values(frame))
    classes = chances.argmax(axis=1)
    bins = extent.bins(np.nan_to_num(frame[time].to_numpy(float)), TIME_BINS) if extent else np.zeros(len(frame), int)
    n_targets = values.shape[1]
    checks = Checks(
        np.zeros((3, chances.shape[1], n_targets, TIME_BINS)),
        np.zeros((3, n_targets, TIME_BINS)),
        np.zeros((n_targets, len(RESIDUAL_EDGES) - 1)),
        np.zeros((2, n_targets)),
        np.zeros((chances.shape[1], n_targets, TIME_BINS)),
    )
    for d in range(n_targets):
        rows = np.flatnonzero(~np.isnan(visits.y[:, d]))
        who, when, y = owners[rows], bins[rows], values[rows, d]
        fitted = np.vecdot(visits.x[rows], model.means[0, classes[who], d])
        if d >= split:
            chance = np.clip(expit(fitted), 1e-6, 1 - 1e-6)
            residuals = (y - chance) / np.sqrt(chance * (1 - chance))
        else:
            inverse, effects = (values[classes[who], who] for values in effect_posterior(statistics, d, model))
            z = visits.z[rows]
            left = np.maximum(1 - np.vecdot(np.matvec(inverse, z), z), 1e-6) / model.precision[0, classes[who], d]
            residuals = (visits.y[rows, d] - fitted - np.vecdot(effects, z)) / np.sqrt(left)
        for power in range(3):
            checks.residuals[power, d] = np.bincount(when, residuals**power, TIME_BINS)
            checks.observed[power, :, d] = [
                np.bincount(when, weights[who] * y**power, TIME_BINS) for weights in chances.T
            ]
        last = np.full(len(block), -1)
        np.maximum.at(last, who, when)
        checks.subjects[:, d] = chances.T @ (last[:, None] == np.arange(TIME_BINS))
        checks.histogram[d] = np.histogram(np.clip(residuals, -5, 5), RESIDUAL_EDGES)[0]
        counts, sums, squares = (np.bincount(who, residuals**power, len(block)) for power in range(3))
        checks.pairs[:, d] = counts @ (counts - 1), (sums**2 - squares).sum()
    return checks
