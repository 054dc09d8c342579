"""The changes that the search can try: deletions, merges, swaps, splits and births."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.noise import divergence, variance
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.search.residuals import Residuals

SPLIT = -1
MERGE_OVERLAP = 0.7
NEWBORN_PREVALENCE = 0.03
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


@dataclass(frozen=True)
class Change:
    loss: float
    key: tuple[int, int]
    parameters: Parameters
    mixing: np.ndarray


def _without(
    parameters: Parameters, k: int, weights: np.ndarray, loadings: np.ndarray
) -> tuple[Parameters, np.ndarray]:
    """Drop column k, and pass its strengths on to other columns in these proportions."""
    mixing, kept = np.eye(len(weights)), np.delete(np.arange(len(weights)), k)
    mixing[k] = weights
    users = np.minimum(parameters.users + (weights > 0) * parameters.users[k], parameters.users[0])
    changed = parameters.replace(loadings=loadings, users=users, prevalence=np.append(1, users[1:] / (users[0] + 1)))
    return changed.select(kept), mixing[:, kept]


def deletions(sampler: Sampler, parameters: Parameters) -> list[Change]:
    """For each pattern, its replacement by the closest non-negative mix of the others. Cheapest first."""
    seen = sampler.observed / sampler.n_subjects
    dispersion = 1e9 if sampler.priors.poisson else parameters.dispersion
    changes = [_deletion(parameters, k, seen, dispersion) for k in range(1, len(parameters.labels))]
    return sorted(changes, key=lambda change: change.loss)


def _deletion(parameters: Parameters, k: int, seen: np.ndarray, dispersion: np.ndarray | float) -> Change:
    """By weighted least squares. `seen` is the share of children with a count, by task."""
    loadings, own, users = parameters.loadings, parameters.loadings[:, k], parameters.users[k]
    base = parameters.mean_rates - parameters.prevalence[k] * own + 1e-3
    scales = np.sqrt(seen / variance(base + own / 2, dispersion, poisson=False))
    others = loadings * (np.arange(loadings.shape[1]) != k)
    weights = nnls(others * scales[:, None], own * scales, maxiter=100 * len(parameters.labels))[0]
    weights[weights < 0.2] = 0
    per_user = float(seen @ divergence(base + own, base + others @ weights, dispersion))
    loss = _evidence(per_user, users, parameters.users[0]) if users >= 3 else 0.0
    label = int(parameters.labels[k])
    return Change(loss, (label, label), *_without(parameters, k, weights, loadings))


def _evidence(per_user: float, users: float, everyone: float) -> float:
    """What the log likelihood owes to a pattern, given that nobody is known beforehand to have it.

    A user's log likelihood ratio is taken to be normal, with this mean and twice that variance.
    """
    share, noise = users / (everyone + 1), np.sqrt(2 * max(per_user, 0)) * _NODES
    have, lack = (np.logaddexp(np.log1p(-share), np.log(share) + side * per_user + noise) for side in (1, -1))
    return float(_WEIGHTS @ (users * have + (everyone - users) * lack) / _WEIGHTS.sum())


def merges(parameters: Parameters, overlap: np.ndarray) -> list[Change]:
    """Patterns that much the same children have, added into one. The background can take one too."""
    sizes = np.sqrt(np.diag(overlap))
    cosines = np.triu(overlap / np.outer(sizes, sizes), 1)
    changes = []
    for j, k in np.argwhere(cosines > MERGE_OVERLAP):
        loadings = parameters.loadings.copy()
        loadings[:, j] += loadings[:, k] * overlap[j, k] / overlap[j, j]
        key = (int(parameters.labels[j]), int(parameters.labels[k]))
        changes.append(Change(-cosines[j, k], key, *_without(parameters, k, np.zeros(len(sizes)), loadings)))
    return sorted(changes, key=lambda change: change.loss)


def swaps(parameters: Parameters, overlap: np.ndarray) -> list[Change]:
    """A pattern that everyone has, and more evenly than the background, has changed places with it."""
    changes = []
    for k in np.flatnonzero((parameters.prevalence > 0.9) & (np.diag(overlap) < overlap[0, 0])):
        order = np.arange(len(overlap))
        order[0], order[k] = k, 0
        mixing = np.eye(len(order))[:, order]
        mixing[0, 0], mixing[0, k] = 1e-3, 0
        swapped = parameters.replace(
            loadings=np.ascontiguousarray(parameters.loadings[:, order]),
            prevalence=np.where(order == 0, 0.3, parameters.prevalence),
        )
        changes.append(Change(0.0, (int(parameters.labels[k]), 0), swapped, mixing))
    return changes


def split_worst(
    chain: Chain, residuals: Residuals, refused: tuple[tuple[int, int], ...]
) -> tuple[Chain, tuple[int, int]] | None:
    """The worst-fitting pattern as two, which differ at first in its worst-fitting task."""
    parameters = chain.parameters
    misfit = residuals.misfit.sum(axis=0) / np.sqrt(parameters.users)
    for k in 1 + np.argsort(-misfit[1:]):
        key = (SPLIT, int(parameters.labels[k]))
        if key in refused or parameters.users[k] < 20:
            continue
        halves = np.tile(parameters.loadings[:, [k]], 2)
        halves[np.argmax(residuals.misfit[:, k])] *= [2, 0.02]
        split = parameters.extend(halves[:, 1:], parameters.prevalence[k] / 2)
        split.loadings[:, k], split.prevalence[k] = halves[:, 0], split.prevalence[-1]
        # Its users start with neither half, and so choose between them.
        mixing = np.eye(len(misfit), len(misfit) + 1)
        mixing[k, k] = 0
        return chain.mixed(split, mixing), key
    return None


def with_births(sampler: Sampler, chain: Chain, residuals: Residuals, count: int) -> Chain:
    """New patterns, each a spike on a task with surprisingly high counts. Sweeps fill in its other tasks."""
    rng = stream(sampler.seed, "births", chain.number, chain.sweep)
    usual = np.median(residuals.surprises / (sampler.observed + 1)) * sampler.observed
    standing_out = (residuals.surprises - usual) / np.sqrt(usual + 1) + rng.gumbel(size=len(usual))
    tasks = [task for task in np.argsort(-standing_out) if residuals.surprises[task]][:count]
    spikes = 0.2 * sampler.tasks.typical[:, None] * rng.gamma(2, 0.5, (len(usual), len(tasks)))
    spikes[tasks, range(len(tasks))] = np.exp(residuals.excess[tasks] / residuals.surprises[tasks])
    return chain.extended(spikes, NEWBORN_PREVALENCE)
