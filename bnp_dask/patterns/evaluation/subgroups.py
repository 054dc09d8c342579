"""Subgroups: children who share a combination of patterns, and the shard steps that count them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.mcmc.shard import held_cells
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.runs.members import keep, kept
from bnp_dask.runs.per_subject import MEMBERSHIP

MIN_SHARE = 0.02
MIN_CHILDREN = 10
MAX_SUBGROUPS = 12


def count_combinations(membership: np.ndarray) -> Counter[bytes]:
    return Counter(map(bytes, (membership[~np.isnan(membership).any(axis=1)] > 0.5).astype(np.uint8)))


@dataclass(frozen=True)
class Subgroups:
    """The common combinations, (subgroup, pattern), numbered from 1 by falling frequency."""

    combinations: np.ndarray

    @classmethod
    def common(cls, counts: Counter[bytes]) -> Subgroups:
        ranked = sorted(counts, key=lambda combination: (-counts[combination], combination))
        least = max(MIN_CHILDREN, MIN_SHARE * counts.total())
        chosen = [c for c in ranked[:MAX_SUBGROUPS] if counts[c] >= least] or ranked[:1]
        return cls(np.array([list(combination) for combination in chosen], bool))

    def __call__(self, membership: np.ndarray) -> np.ndarray:
        """A rare combination joins the common one that it differs from in the fewest patterns.

        Ties go to the one that the child's probabilities favour. A child without any is in none, which is 0.
        """
        signs = 1 - 2 * self.combinations.T.astype(float)
        differences = (membership > 0.5) @ signs + self.combinations.sum(axis=1)
        doubt = membership @ signs + self.combinations.sum(axis=1)
        nearest = 1 + np.argmin(differences + doubt / (len(signs) + 1), axis=1)
        return np.where(np.isnan(membership).any(axis=1), 0, nearest)


@dataclass(frozen=True)
class Members(Summary):
    membership: np.ndarray
    combinations: Counter[bytes]


def assign_children(resident: Resident, posterior: Posterior, seed: int) -> Members:
    membership = posterior.membership(held_cells(resident, posterior.encoding, seed))
    keep(resident, MEMBERSHIP, membership)
    return Members(np.nansum(membership, axis=0), count_combinations(membership))


def size_subgroups(resident: Resident, subgroups: Subgroups) -> np.ndarray:
    return np.bincount(subgroups(kept(resident, MEMBERSHIP)), minlength=len(subgroups.combinations) + 1)[1:]
