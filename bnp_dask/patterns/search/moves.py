"""What the search does to a chain between sweeps: deletions, merges and births."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.noise import divergence, variance
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.search.seeds import Seeds

MERGE_OVERLAP, EVERYONE = 0.8, 0.95
"""The cosine between two patterns' strengths, and the prevalence at which a pattern joins the background."""
SAME_SEED = 0.7
NEWBORN_PREVALENCE = 0.03
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


class Change(NamedTuple):
    parameters: Parameters
    mixing: np.ndarray


def _without(parameters: Parameters, k: int, weights: np.ndarray, loadings: np.ndarray) -> Change:
    """Drop column k, and pass its strengths on to other columns in these proportions."""
    mixing, kept = np.eye(len(weights)), np.delete(np.arange(len(weights)), k)
    mixing[k] = weights
    users = np.minimum(parameters.users + (weights > 0) * parameters.users[k], parameters.users[0])
    changed = parameters.replace(loadings=loadings, users=users, prevalence=np.append(1, users[1:] / (users[0] + 1)))
    return Change(changed.select(kept), mixing[:, kept])


def _doubtful(sampler: Sampler, parameters: Parameters, least: float) -> np.ndarray:
    """The columns that cost less than this to delete, cheapest first."""
    losses = np.array([_replacement(sampler, parameters, k)[0] for k in range(1, len(parameters.labels))])
    return 1 + np.argsort(losses, kind="stable")[: (losses < least).sum()]


def _replacement(sampler: Sampler, parameters: Parameters, k: int) -> tuple[float, np.ndarray]:
    """The loss from replacing pattern k by the closest non-negative mix of the others, and that mix."""
    seen = sampler.observed / sampler.n_subjects
    dispersion = 1e9 if sampler.priors.poisson else parameters.dispersion
    loadings, own, users = parameters.loadings, parameters.loadings[:, k], parameters.users[k]
    base = parameters.mean_rates - parameters.prevalence[k] * own + 1e-3
    scales = np.sqrt(seen / variance(base + own / 2, dispersion, poisson=False))
    others = loadings * (np.arange(loadings.shape[1]) != k)
    weights = nnls(others * scales[:, None], own * scales, maxiter=100 * len(parameters.labels))[0]
    weights[weights < 0.2] = 0
    per_user = float(seen @ divergence(base + own, base + others @ weights, dispersion))
    # The others would adapt, and the more so the more of it they already explain.
    unexplained = min(per_user / (seen @ divergence(base + own, base, dispersion) + 1e-9), 1)
    return _evidence(per_user, users, parameters.users[0]) * unexplained if users >= 3 else 0.0, weights


def _evidence(per_user: float, users: float, everyone: float) -> float:
    """What the log likelihood owes to a pattern, given that nobody is known beforehand to have it.

    A user's log likelihood ratio is taken to be normal, with this mean and twice that variance.
    """
    share, noise = users / (everyone + 1), np.sqrt(2 * max(per_user, 0)) * _NODES
    have, lack = (np.logaddexp(np.log1p(-share), np.log(share) + side * per_user + noise) for side in (1, -1))
    return float(_WEIGHTS @ (users * have + (everyone - users) * lack) / _WEIGHTS.sum())


def _merge(parameters: Parameters, overlap: np.ndarray) -> Change | None:
    """The two patterns that most nearly have the same children, added into one. The background can take one too."""
    sizes = np.sqrt(np.diag(overlap)) + 1e-9
    cosines = np.triu(overlap / np.outer(sizes, sizes), 1)
    cosines[0, 1:] = parameters.prevalence[1:] > EVERYONE
    j, k = np.unravel_index(cosines.argmax(), cosines.shape)
    if cosines[j, k] < MERGE_OVERLAP:
        return None
    loadings = parameters.loadings.copy()
    loadings[:, j] += loadings[:, k] * overlap[j, k] / overlap[j, j]
    return _without(parameters, int(k), np.zeros(len(sizes)), loadings)


def pruned(sampler: Sampler, chain: Chain, overlap: np.ndarray, least: float) -> Chain:
    """Without the patterns that repeat another's children, or that add less log likelihood than `least`."""
    while change := _merge(chain.parameters, overlap) if sampler.priors.background else None:
        overlap, chain = change.mixing.T @ overlap @ change.mixing, chain.mixed(*change)
    labels = chain.parameters.labels
    for label in labels[_doubtful(sampler, chain.parameters, least)]:
        # An earlier deletion may have left this one needed.
        loss, weights = _replacement(sampler, chain.parameters, k := chain.parameters.labels.tolist().index(label))
        if loss < least:
            chain = chain.mixed(*_without(chain.parameters, k, weights, chain.parameters.loadings))
    return chain


def with_births(sampler: Sampler, chain: Chain, seeds: Seeds, count: int) -> Chain:
    """The best seeds that differ from each other become patterns. Sweeps then find their children."""
    loadings = seeds.loadings + 0.03 * sampler.tasks.typical[:, None]
    unlike = np.flatnonzero(distinct(sampler.tasks.directions(loadings), SAME_SEED))
    return chain.extended(loadings[:, unlike[:count]], NEWBORN_PREVALENCE)


def distinct(directions: np.ndarray, same: float) -> np.ndarray:
    """Which columns repeat no earlier one."""
    kept = np.zeros(directions.shape[1], bool)
    for k in range(len(kept)):
        kept[k] = not (directions[:, k] @ directions[:, kept] > same).any()
    return kept
