"""Each subject's class, and how clear the classification is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary
from bnp_dask.runs.members import keep, membership_at
from bnp_dask.runs.per_subject import MEMBERSHIP, NO_GROUP, Extras
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.evaluation.own_coefficients import column_names, own_coefficients
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of, statistics_of

BAND, EFFECTS = "band", "effects"
CERTAINTY_BINS = 20


def likeliest(ids: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """0 for a subject with no usable row, whose probabilities are NaN."""
    return np.where(np.isnan(membership[:, 0]), NO_GROUP, ids[membership.argmax(axis=1)])


def likeliest_band(grouping: Grouping, in_bands: np.ndarray) -> np.ndarray:
    """Of the likeliest class, so that the two never disagree. Bands are numbered from 1."""
    is_own = grouping.classes == grouping.total(in_bands).argmax(axis=1, keepdims=True)
    return np.where(np.isnan(in_bands[:, 0]), NO_GROUP, 1 + (in_bands * is_own).argmax(axis=1))


@dataclass(frozen=True)
class Classification(Summary):
    confusion: np.ndarray
    """(likeliest class, class): the summed probabilities."""
    certainty: np.ndarray
    """A histogram of each subject's largest probability."""
    entropy: float

    @property
    def relative_entropy(self) -> float:
        return relative_entropy(self.entropy, self.confusion.sum(), len(self.confusion))


def relative_entropy(entropy: float, subjects: float, n_classes: int) -> float:
    """1 where every subject's class is certain, and 0 where all are equally likely."""
    return float(1 - entropy / (subjects * np.log(n_classes))) if n_classes > 1 else 1.0


def classify(membership: np.ndarray) -> Classification:
    known = membership[~np.isnan(membership[:, 0])]
    confusion = np.eye(known.shape[1])[known.argmax(axis=1)].T @ known
    certainty = np.histogram(np.minimum(known.max(axis=1), 1), CERTAINTY_BINS, (0, 1))[0]
    return Classification(confusion, certainty, entr(known).sum())


@dataclass(frozen=True)
class ByClass:
    """`relations.relating.Groups`. A trait may be tied to a predictor or to the event, so signals leave those out."""

    ids: np.ndarray
    mixture: Mixture

    @property
    def divisions(self) -> list[list[dict[str, Any]]]:
        return [[{"component": k} for k in self.ids.tolist()]]

    @property
    def needs_rows(self) -> bool:
        return self.mixture.design.joint is not None

    def classify(self, resident: Resident) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        membership, design = membership_at(resident), self.mixture.design
        if not self.needs_rows:
            return [(membership, membership)], np.ones(len(membership))
        block = design.recipe.read(resident)
        return [(self.mixture.plain.membership(block), membership)], design.subjects(block, block.error).weights


def extras_of(mixture: Mixture) -> Extras:
    return Extras([BAND], {EFFECTS: names} if (names := column_names(mixture)) else {})


def assign_subjects(resident: Resident, mixture: Mixture) -> Classification:
    """Those who were set aside too, so that `assign` agrees."""
    design = mixture.design
    statistics = statistics_of(resident, design)
    informed = has_visits = np.ones(resident.shard.n_subjects, bool)
    if statistics.n_subjects < resident.shard.n_subjects:
        rows = design.rows(block := design.unscreened.recipe.read(resident))
        statistics, informed = reduce_rows(rows, design), design.informed(block, rows)
        has_visits = np.asarray(rows.observed.any(axis=1))
    in_bands = np.where(informed[:, None], responsibilities_of(statistics, design, mixture.bands)[0], np.nan)
    keep(resident, MEMBERSHIP, membership := mixture.grouping.total(in_bands))
    keep(resident, BAND, likeliest_band(mixture.grouping, in_bands))
    if column_names(mixture):
        keep(resident, EFFECTS, own_coefficients(mixture, statistics, in_bands))
    return classify(membership[has_visits])
