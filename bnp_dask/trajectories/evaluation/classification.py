"""Each subject's class, and how clear the classification is."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.runs.members import keep
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.local_step import membership_of, responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations

CERTAINTY_BINS = 20


def likeliest(ids: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """0 for a subject with no usable row, whose probabilities are NaN."""
    return np.where(np.isnan(membership[:, 0]), 0, ids[membership.argmax(axis=1)])


@dataclass(frozen=True)
class Classification(Summary):
    confusion: np.ndarray
    """(likeliest class, class): the summed probabilities."""
    certainty: np.ndarray
    """A histogram of each subject's largest probability."""


def classify(membership: np.ndarray) -> Classification:
    known = membership[~np.isnan(membership[:, 0])]
    confusion = np.eye(known.shape[1])[known.argmax(axis=1)].T @ known
    return Classification(confusion, np.histogram(np.minimum(known.max(axis=1), 1), CERTAINTY_BINS, (0, 1))[0])


def assign_subjects(resident: Resident, design: Design, model: Expectations) -> Classification:
    """Those who were set aside too, so that `assign` agrees."""
    statistics = statistics_of(resident, design)
    if statistics.n_subjects == resident.shard.n_subjects:
        membership = responsibilities_of(statistics, design, model)[0]
    else:
        membership = membership_of(design.rows(design.unscreened.recipe.read(resident)), design, model)
    keep(resident, MEMBERSHIP, membership)
    return classify(membership)
