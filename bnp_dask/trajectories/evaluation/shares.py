"""Class shares of one site or of a new cohort, with the classes themselves held fixed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.numerics.normal import Z95
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.local_step import statistics_of, subjects_of

MAX_STEPS = 100


@dataclass(frozen=True)
class ShareSums(Summary):
    """Of the responsibilities."""

    counts: np.ndarray
    products: np.ndarray
    scatter: np.ndarray
    """The products again, under the squares of any sampling weights."""


def under_shares(likelihoods: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Responsibilities under these shares, from those (subject, class) under even ones."""
    return likelihoods * shares / (likelihoods @ shares)[:, None]


def share_sums(likelihoods: np.ndarray, shares: np.ndarray, weights: np.ndarray | float = 1.0) -> ShareSums:
    responsibilities = np.nan_to_num(under_shares(likelihoods, shares))
    weighted = responsibilities.T * weights
    return ShareSums(weighted.sum(axis=1), weighted @ responsibilities, weighted @ weighted.T)


def sum_site(resident: Resident, mixture: Mixture, shares: dict[str, np.ndarray]) -> ShareSums:
    design = mixture.design
    weights = subjects_of(resident, design).weights / design.joint.unit if design.joint else 1.0

    def likelihoods() -> np.ndarray:
        return mixture.with_even_shares().responsibilities(statistics_of(resident, design.plain))

    return share_sums(resident.derive("likelihoods", likelihoods), shares[resident.shard.site], weights)


def refit_shares(
    measure: Callable[[dict[str, np.ndarray]], dict[str, ShareSums]], start: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each group, rows of shares and their 95% bounds. Newton's method, with half a subject in each class."""
    shares = start
    for _ in range(MAX_STEPS):
        sums, before = measure(shares), shares
        covariances = {name: _covariance(sums[name], shares[name]) for name in shares}
        shares = {}
        for name, now in before.items():
            step = covariances[name] @ ((sums[name].counts + 0.5) / now)
            shares[name] = now + step / max(1, (-step / now).max() / 0.9)
        if max(np.abs(shares[name] - before[name]).max() for name in shares) < 1e-7:
            break
    return {name: _with_bounds(shares[name], _variances(sums[name], shares[name])) for name in shares}


def _covariance(sums: ShareSums, shares: np.ndarray) -> np.ndarray:
    """The inverse information, among shares that add to 1."""
    free = np.linalg.inv(sums.products + 0.5 * np.eye(len(shares))) * np.outer(shares, shares)
    return free - np.outer(free.sum(axis=0), free.sum(axis=0)) / free.sum()


def _variances(sums: ShareSums, shares: np.ndarray) -> np.ndarray:
    """By the sandwich, which without weights is the inverse information."""
    lever = _covariance(sums, shares) / shares
    return np.vecdot(lever @ (sums.scatter + 0.5 * np.eye(len(shares))), lever)


def _with_bounds(shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    if len(shares) == 1:
        return np.ones((3, 1))
    margin = Z95 * np.sqrt(np.maximum(variances, 0)) / (shares * (1 - shares))
    return np.array([shares, expit(logit(shares) - margin), expit(logit(shares) + margin)])
