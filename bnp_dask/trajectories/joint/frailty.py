"""A subject's own risk. Within a class, the hazards also follow their band and their random effects.

The visits' model stays as fitted. A fixed set of points stands for each subject's posterior of their effects.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp, ndtri, softmax

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.local_step import Statistics, responsibilities_of, statistics_of, subjects_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.joint.newton import maximise
from bnp_dask.trajectories.joint.sums import tiles
from bnp_dask.trajectories.submodels.follow_up import incidence
from bnp_dask.trajectories.submodels.model import Joint, Subjects

POINTS, TILE = 32, 512
BAND_SD, EFFECT_SD = 1.0, 2.0


@cache
def _points(size: int) -> np.ndarray:
    """(point, effect): a lattice in pairs about 0, with the variances of a standard normal."""
    steps = np.sqrt(np.array([n for n in range(2, 4000) if all(n % d for d in range(2, int(n**0.5) + 1))][:size]))
    half = ndtri(((np.arange(POINTS // 2)[:, None] + 0.5) * np.append(2 / POINTS, steps)[:size]) % 1)
    half /= np.sqrt((half**2).mean(axis=0))
    return np.vstack([half, -half]) if size else half[:1]


class Courses(NamedTuple):
    """What subjects' visits and predictors show, by (band, subject, ...)."""

    log_chances: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    """Of all the outcomes' random effects."""

    @classmethod
    def of(cls, statistics: Statistics, design: Design, model: Expectations, subjects: Subjects) -> Self:
        assert design.joint is not None
        at_entry, count = statistics.under(design.joint, subjects.at_entry), statistics.n_subjects
        size, first = sum(outcome.n_effects for outcome in design.outcomes), 0
        means, roots = np.zeros((model.n_classes, count, size)), np.zeros((model.n_classes, count, size, size))
        for outcome, held, expected in zip(design.outcomes, statistics.outcomes, model.outcomes, strict=True):
            if outcome.n_effects:
                own, (effects, covariances) = (
                    slice(first, first := first + outcome.n_effects),
                    outcome.own_effects(held, expected),
                )
                means[..., own], roots[..., own, own] = effects[:, :count], np.linalg.cholesky(covariances[:, :count])
        return cls(np.log(responsibilities_of(at_entry, design, model)[0].T + 1e-300), means, roots)

    def take(self, chosen: slice) -> Courses:
        return Courses(*(values[:, chosen] for values in self))

    @property
    def effects(self) -> np.ndarray:
        """(band, subject, point, effect)"""
        return self.means[:, :, None] + _points(self.means.shape[-1]) @ self.roots.mT


@dataclass(frozen=True)
class Frailty:
    entries: np.ndarray
    """(band, entry), as the submodels'."""
    slopes: np.ndarray
    """(cause, effect)"""

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values) for name, values in stored.items()})

    def increments(self, joint: Joint, subjects: Subjects, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """(band, subject, cause, interval), at effects of 0."""
        first, last = (joint.submodels.increments(self.entries, subjects.z, time) for time in (start, end))
        return last - first

    def risks(
        self, joint: Joint, courses: Courses, subjects: Subjects, start: np.ndarray, horizon: float
    ) -> np.ndarray:
        """(subject, cause): the chance of each within the horizon, for subjects with no event by `start`."""
        found = []
        for tile in tiles(len(start), TILE):
            own, mine, now = courses.take(tile), subjects.take(tile), start[tile]
            factors = np.exp(own.effects @ self.slopes.T)
            past, ahead = (self.increments(joint, mine, *span) for span in ((mine.entry, now), (now, now + horizon)))
            chances = softmax(own.log_chances[..., None] - np.matvec(factors, past.sum(axis=-1)), axis=(0, 2))
            found.append(np.einsum("bnm,bnmc->nc", chances, incidence(factors[..., None] * ahead[:, :, None])))
        return np.vstack(found)


def _sum_tile(joint: Joint, frailty: Frailty, courses: Courses, subjects: Subjects, changes: np.ndarray) -> tuple:
    submodels, effects = joint.submodels, courses.effects
    increments, observed = (
        frailty.increments(joint, subjects, subjects.entry, subjects.exit),
        submodels.observed(subjects),
    )
    events, totals = np.eye(increments.shape[2] + 1)[subjects.cause, 1:], increments.sum(axis=-1)
    observed[:, : subjects.x.shape[1]] = 0  # The logits are already in the chances.
    factors = np.exp(linear := effects @ frailty.slopes.T)
    logs = np.matvec(linear, events) - np.matvec(factors, totals)
    logs += (courses.log_chances + frailty.entries @ observed.T)[..., None]
    chances = np.exp(logs - (total := logsumexp(logs, axis=(0, 2)))[:, None])
    expected = submodels.by_entry(increments * np.vecmat(chances, factors)[..., None], subjects)
    of_entries = np.einsum("bne,bef->nf", chances.sum(axis=2)[..., None] * observed - expected, changes, optimize=True)
    residuals = chances[..., None] * (events[:, None] - factors * totals[:, :, None])
    of_slopes = EFFECT_SD * (residuals.mT @ effects).sum(axis=0).reshape(len(total), frailty.slopes.size)
    scores, weights = np.hstack([of_entries, of_slopes]), subjects.weights / joint.unit
    return weights @ total, weights @ scores, scores.T * weights @ scores


def sum_frailty(
    resident: Resident, design: Design, model: Expectations, frailty: Frailty, changes: np.ndarray
) -> tuple:
    """The log likelihood of the follow-up given the visits, its slopes, and the sum of their products."""
    joint, subjects = design.joint, subjects_of(resident, design)
    assert joint is not None
    courses = resident.derive(
        "courses", lambda: Courses.of(statistics_of(resident, design.plain), design, model, subjects)
    )
    with np.errstate(all="ignore"):  # A step that is far too long is then halved.
        parts = tiles(len(subjects.weights), TILE)
        return add_all([_sum_tile(joint, frailty, courses.take(tile), subjects.take(tile), changes) for tile in parts])


def fit_frailty(engine: Engine, shards: list[Shard], design: Design, model: Expectations) -> Frailty:
    joint = design.joint
    assert joint is not None
    submodels, n_bands, n_effects = joint.submodels, model.n_classes, sum(o.n_effects for o in design.outcomes)
    mean, of_classes = submodels.prior(len(joint.entries))
    levels = np.zeros((mean.shape[1], submodels.shape[0]))
    for cause, places in enumerate(submodels.split(np.arange(len(levels)))[1]):
        levels[places, cause] = BAND_SD
    of_bands = block_diag(*[levels] * n_bands).reshape(n_bands, len(levels), -1)
    changes = np.concatenate([of_classes[joint.classes], of_bands], axis=-1)

    def at(point: np.ndarray) -> Frailty:
        entries, slopes = np.split(point, changes.shape[-1:])
        return Frailty(mean[joint.classes] + changes @ entries, EFFECT_SD * slopes.reshape(len(levels.T), n_effects))

    start = np.linalg.lstsq(of_classes.reshape(mean.size, -1), (joint.entries - mean).ravel())[0]
    start = np.pad(start, (0, of_bands.shape[-1] + len(levels.T) * n_effects))
    return at(maximise(lambda point: engine.total(sum_frailty, shards, design, model, at(point), changes), start)[0])
