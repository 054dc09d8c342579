"""A multinomial logit for the class, and for each class and cause a hazard that is constant within intervals.

With a[k] a class's logit and H[k] its cumulative hazard, a subject whose visits have the likelihood f[k] contributes

    Σ_k f[k] exp(a[k] - H[k](exit)) h[k](exit)^event / Σ_k exp(a[k] - H[k](entry))

since only those with no event yet could enter. A class's entries are its logit's, its log hazards', and the slopes.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp

from bnp_dask.formula.covariates import Covariates
from bnp_dask.trajectories.submodels.follow_up import FollowUp, Timeline, numbers_of
from bnp_storage.io.digests import digest
from bnp_storage.stores.block import Block

INTERCEPT_SD, LOGIT_SD, SLOPE_SD = 3.0, 1.5, 2.0
"""Of the priors. The last two are per standard deviation of a term."""
COMMON_SDS, OWN_SDS = (3.0, 0.7), (2.0, 0.5)
"""Of a log hazard's level and of its steps between intervals: the part that all classes share, and each one's own."""


class Subjects(NamedTuple):
    """By subject first."""

    weights: np.ndarray
    x: np.ndarray
    """1, and the predictors of membership."""
    z: np.ndarray
    """The terms of the hazard."""
    entry: np.ndarray
    exit: np.ndarray
    cause: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> Subjects:
        return Subjects(*(values[chosen] for values in self))

    @property
    def at_entry(self) -> Subjects:
        """With no follow-up."""
        return self._replace(exit=self.entry, cause=0 * self.cause)


@dataclass(frozen=True)
class Submodels:
    time: str | None
    weights: str | None = None
    membership: Covariates = field(default_factory=Covariates)
    hazard: Covariates = field(default_factory=Covariates)
    follow_up: FollowUp | None = None
    log_rates: list[float] = field(default_factory=list)
    """By cause, over the whole cohort. The prior is centred on them."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {name: Covariates(**stored[name]) for name in ("membership", "hazard")}
        parts["follow_up"] = stored["follow_up"] and FollowUp(**stored["follow_up"])
        return cls(**stored | parts)

    @property
    def tilts(self) -> bool:
        """Whether subjects differ in their odds of a class, apart from their visits."""
        return bool(self.membership.names or self.follow_up)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The causes, and the intervals."""
        return (len(self.follow_up.causes), len(self.follow_up.edges) - 1) if self.follow_up else (0, 0)

    def subjects(self, block: Block, timeline: Timeline) -> Subjects:
        """One without a weight has none."""
        weights, nothing = np.ones(len(block)), np.zeros(len(block), int)
        if self.weights:
            weights = numbers_of(self.weights, timeline.traits, "--weights")
            for i in np.flatnonzero((weights < 0) | np.isinf(weights))[:1]:
                problem = "is negative or infinite, and a sampling weight cannot be."
                raise timeline.refusal(i, f"{self.weights} ({weights[i]:.6g}) {problem}", f"{self.weights} {problem}")
        spells = self.follow_up.spells(self.follow_up.table(timeline)) if self.follow_up else (nothing,) * 3
        x = np.column_stack([np.ones(len(block)), self.membership.matrix(block)])
        return Subjects(np.nan_to_num(weights), x, self.hazard.matrix(block), *spells)

    def split(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(..., entry) as logits (..., term), log hazards (..., cause, interval) and slopes (..., cause, term)."""
        (n_causes, n_intervals), leading = self.shape, entries.shape[:-1]
        logits, hazards, slopes = np.split(entries, np.cumsum([1 + self.membership.width, n_causes * n_intervals]), -1)
        return logits, hazards.reshape(*leading, *self.shape), slopes.reshape(*leading, n_causes, self.hazard.width)

    def increments(self, entries: np.ndarray, z: np.ndarray, until: np.ndarray) -> np.ndarray:
        """(class, subject, cause, interval): the cumulative hazard within each interval."""
        _, hazards, slopes = self.split(entries)
        exposure = self.follow_up.exposure(until) if self.follow_up else np.zeros((len(until), 0))
        return np.exp(hazards)[:, None] * np.exp(z @ slopes.mT)[..., None] * exposure[:, None]

    def observed(self, subjects: Subjects) -> np.ndarray:
        """(subject, entry): what multiplies each entry in the logit and the log hazard at the event."""
        events = np.eye(self.shape[0] + 1)[subjects.cause, 1:, None]
        places = np.eye(self.shape[1])[self.follow_up.interval_of(subjects.exit)] if self.follow_up else subjects.z
        parts = (subjects.x, events * places[:, None], events * subjects.z[:, None])
        return np.hstack([_flat(part, 1) for part in parts])

    def by_entry(self, increments: np.ndarray, subjects: Subjects) -> np.ndarray:
        """(class, subject, entry): the slopes of the cumulative hazard."""
        logits = np.zeros((len(increments), *subjects.x.shape))
        parts = (logits, increments, increments.sum(axis=-1, keepdims=True) * subjects.z[:, None])
        return np.concatenate([_flat(part, 2) for part in parts], axis=-1)

    def log_terms(self, entries: np.ndarray, subjects: Subjects) -> np.ndarray:
        """(class, subject): the numerator's exponents. Those of the denominator are `at_entry`."""
        return entries @ self.observed(subjects).T - self.increments(entries, subjects.z, subjects.exit).sum(
            axis=(2, 3)
        )

    def derivatives(
        self, entries: np.ndarray, subjects: Subjects, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of `log_terms`: scores (class, subject, entry), and minus the curvature summed with these weights."""
        increments, z = self.increments(entries, subjects.z, subjects.exit), subjects.z
        scores = self.observed(subjects) - self.by_entry(increments, subjects)
        curvature, (_, hazards, slopes) = (
            np.zeros((*entries.shape, entries.shape[1])),
            self.split(np.arange(entries.shape[1])),
        )
        for cause, (own, shared) in enumerate(zip(hazards, slopes, strict=True)):
            weighted = increments[:, :, cause] * weights[..., None]
            curvature[:, own, own] = weighted.sum(axis=1)
            curvature[:, own[:, None], shared] = weighted.mT @ z
            curvature[:, shared[:, None], own] = z.T @ weighted
            curvature[:, shared[:, None], shared] = z.T * weighted.sum(axis=2)[:, None] @ z
        return scores, curvature

    def prior(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean (class, entry), and a root (class, entry, free) whose first columns are the classes' intercepts."""
        (n_causes, n_intervals), n_terms = self.shape, self.membership.width

        def walks(level: float, step: float) -> np.ndarray:
            steps = np.tri(n_intervals)[:, 1:]
            root = np.column_stack(
                [np.full(n_intervals, level), step * (steps - steps.sum(axis=0) / max(n_intervals, 1))]
            )
            return np.kron(np.eye(n_causes), root)

        n_slopes = n_causes * self.hazard.width
        own = block_diag(INTERCEPT_SD, LOGIT_SD * np.eye(n_terms), walks(*OWN_SDS), np.zeros((n_slopes, 0)))
        common = block_diag(np.zeros((1 + n_terms, 0)), walks(*COMMON_SDS), SLOPE_SD * np.eye(n_slopes))
        by_class = np.einsum("ef,kl->kefl", own, np.eye(n_classes)).reshape(n_classes, len(own), -1)
        mean = np.concatenate([np.zeros(1 + n_terms), np.repeat(self.log_rates, n_intervals), np.zeros(n_slopes)])
        return np.tile(mean, (n_classes, 1)), np.concatenate([by_class, np.tile(common, (n_classes, 1, 1))], axis=-1)


def _flat(values: np.ndarray, kept: int) -> np.ndarray:
    return values.reshape(*values.shape[:kept], int(np.prod(values.shape[kept:])))


@dataclass(frozen=True)
class Joint:
    """The submodels at a point, as a pass meets them."""

    submodels: Submodels
    unit: float
    """The sampling weight that counts as one subject."""
    classes: np.ndarray
    """Each band's."""
    entries: np.ndarray
    """(class, entry)"""
    shares: np.ndarray
    """By class, those that the bands' own add up to. The tilt takes them out again."""

    @cached_property
    def version(self) -> int:
        return int(digest(b"".join(a.tobytes() for a in (np.float64(self.unit), self.entries, self.shares))), 16)

    def log_tilt(self, subjects: Subjects) -> np.ndarray:
        """(band, subject): what a subject's predictors and follow-up add to the log of each band's share."""
        ended, began = (self.submodels.log_terms(self.entries, each) for each in (subjects, subjects.at_entry))
        return (ended - logsumexp(began, axis=0) - np.log(self.shares)[:, None])[self.classes]

    def under(self, log_shares: np.ndarray) -> Self:
        """For a model whose bands have these."""
        return replace(self, shares=np.bincount(self.classes, np.exp(log_shares)))

    def to_json(self) -> dict[str, Any]:
        return {"submodels": asdict(self.submodels), "unit": self.unit, "entries": self.entries.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], classes: np.ndarray, log_shares: np.ndarray) -> Self:
        submodels = Submodels.from_json(stored["submodels"])
        return cls(submodels, stored["unit"], classes, np.array(stored["entries"]), log_shares).under(log_shares)
