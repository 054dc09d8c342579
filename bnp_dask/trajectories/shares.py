"""Class shares of one site or of a new cohort, with the classes themselves held fixed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.trajectories import local
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.posterior import Z95
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.statistics import Statistics

MOST_STEPS = 100


@dataclass(frozen=True)
class Moments(Summary):
    """Of the responsibilities."""

    counts: np.ndarray
    products: np.ndarray


def likelihoods_of(statistics: Statistics, model: Expectations) -> np.ndarray:
    """(subject, class), up to a factor for each subject."""
    return local.chances_of(statistics, model.but(log_shares=np.zeros_like(model.log_shares)))[0]


def reweigh(likelihoods: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return likelihoods * shares / (likelihoods @ shares)[:, None]


def moments_of(likelihoods: np.ndarray, shares: np.ndarray) -> Moments:
    chances = reweigh(likelihoods[~np.isnan(likelihoods[:, 0])], shares)
    return Moments(chances.sum(axis=0), chances.T @ chances)


def reweigh_site(resident: Resident, design: Design, model: Expectations, shares: dict[str, np.ndarray]) -> Moments:
    likelihoods = resident.derive("likelihoods", lambda: likelihoods_of(local.statistics_of(resident, design), model))
    return moments_of(likelihoods, shares[resident.shard.site])


def refit_shares(
    measure: Callable[[dict[str, np.ndarray]], dict[str, Moments]], start: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each group, rows of shares and their 95% bounds. Newton's method, with half a subject in each class."""
    shares = start
    for _ in range(MOST_STEPS):
        moments, before = measure(shares), shares
        covariances = {name: _covariance(moments[name], shares[name]) for name in shares}
        shares = {}
        for name, now in before.items():
            step = covariances[name] @ ((moments[name].counts + 0.5) / now)
            shares[name] = now + step / max(1, (-step / now).max() / 0.9)
        if max(np.abs(shares[name] - before[name]).max() for name in shares) < 1e-7:
            break
    return {name: _with_bounds(shares[name], np.diag(covariances[name])) for name in shares}


def _covariance(moments: Moments, shares: np.ndarray) -> np.ndarray:
    """The inverse information, among shares that add to 1."""
    free = np.linalg.inv(moments.products + 0.5 * np.eye(len(shares))) * np.outer(shares, shares)
    return free - np.outer(free.sum(axis=0), free.sum(axis=0)) / free.sum()


def _with_bounds(shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    if len(shares) == 1:
        return np.ones((3, 1))
    margin = Z95 * np.sqrt(np.maximum(variances, 0)) / (shares * (1 - shares))
    return np.array([shares, expit(logit(shares) - margin), expit(logit(shares) + margin)])
