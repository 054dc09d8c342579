"""Subgroups: children who share a combination of patterns, and the shard steps that count them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.mcmc.shard import held_cells
from bnp_dask.patterns.model.sparse import by_child
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.patterns.support import combination_name
from bnp_dask.runs.members import keep, kept, membership_at
from bnp_dask.runs.per_subject import MEMBERSHIP

MIN_SHARE = 0.02
MIN_CHILDREN = 10
MAX_SUBGROUPS = 12
NEVER_CERTAIN = 1e-3


def count_combinations(membership: np.ndarray) -> Counter[bytes]:
    return Counter(map(bytes, (membership[~np.isnan(membership).any(axis=1)] > 0.5).astype(np.uint8)))


@dataclass(frozen=True)
class Subgroups:
    """The common combinations, (subgroup, pattern), and their ids."""

    combinations: np.ndarray
    ids: np.ndarray

    @classmethod
    def common(cls, counts: Counter[bytes], patterns: np.ndarray, names: dict[str, int], earlier: set[int]) -> Self:
        """`names` has the id of every combination that was ever a subgroup, and gains the new ones, commonest first.

        One of the `earlier` run's subgroups stays until it has half the children that a new one needs.
        """
        keys = {key: combination_name(patterns, np.frombuffer(key, bool)) for key in counts}
        weights = {key: count * (2 if names.get(keys[key]) in earlier else 1) for key, count in counts.items()}
        ranked = sorted(counts, key=lambda key: (-weights[key], key))
        least = max(MIN_CHILDREN, MIN_SHARE * counts.total())
        chosen = [key for key in ranked[:MAX_SUBGROUPS] if weights[key] >= least] or ranked[:1]
        ids = {names.setdefault(keys[key], len(names) + 1): list(key) for key in chosen}
        return cls(np.array([ids[number] for number in sorted(ids)], bool), np.array(sorted(ids)))

    def __call__(self, membership: np.ndarray) -> np.ndarray:
        """A rare combination joins the common one that it differs from in the fewest patterns.

        Ties go to the one that the child's probabilities favour. A child without any is in none, which is 0.
        """
        signs = 1 - 2 * self.combinations.T.astype(float)
        differences = (membership > 0.5) @ signs + self.combinations.sum(axis=1)
        doubt = membership @ signs + self.combinations.sum(axis=1)
        nearest = self.ids[np.argmin(np.nan_to_num(differences + doubt / (len(signs) + 1)), axis=1)]
        return np.where(np.isnan(membership).any(axis=1), 0, nearest)


@dataclass(frozen=True)
class ByPattern:
    """`relations.relating.Groups`: the children without and with each pattern, and then the subgroups."""

    ids: np.ndarray
    subgroups: Subgroups
    needs_rows = False

    @property
    def divisions(self) -> list[list[dict[str, Any]]]:
        patterns: list[list[dict[str, Any]]] = [
            [{"component": k, "has": has} for has in (False, True)] for k in self.ids.tolist()
        ]
        return [*patterns, [{"subgroup": k} for k in self.subgroups.ids.tolist()]] if patterns else []

    def classify(self, resident: Resident) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """A rare combination counts toward the subgroups that it is nearest."""
        membership, has = membership_at(resident), self.subgroups.combinations.T
        bounded = membership.clip(NEVER_CERTAIN, 1 - NEVER_CERTAIN)
        by_subgroup = softmax(np.log(bounded) @ has + np.log1p(-bounded) @ ~has, axis=1)
        divisions = [*(np.column_stack([1 - p, p]) for p in membership.T), by_subgroup]
        return [(p, p) for p in divisions], np.ones(len(membership))


@dataclass(frozen=True)
class Members(Summary):
    membership: np.ndarray
    combinations: Counter[bytes]
    finished: np.ndarray
    """(task, [everyone, each pattern]): the children who have finished it."""


def assign_children(resident: Resident, posterior: Posterior) -> Members:
    cells = held_cells(resident, posterior.encoding)
    membership = posterior.membership(cells)
    keep(resident, MEMBERSHIP, membership)
    done = by_child(cells, len(posterior.encoding.tasks), ~cells.censored)
    finished = done.T @ np.column_stack([np.ones(len(membership)), np.nan_to_num(membership)])
    return Members(np.nansum(membership, axis=0), count_combinations(membership), finished)


def size_subgroups(resident: Resident, subgroups: Subgroups) -> np.ndarray:
    return (subgroups(kept(resident, MEMBERSHIP))[:, None] == subgroups.ids).sum(axis=0)
