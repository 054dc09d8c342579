"""What the submodels found: odds of membership, survival, incidence and hazard ratios, and what to be careful of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.normal import Z95, log_ratio
from bnp_dask.privacy import MIN_GROUP_SIZE, is_few
from bnp_dask.trajectories.design.submodels import timeline_at
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.local_step import statistics_of, subjects_of
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.submodels.follow_up import incidence
from bnp_dask.trajectories.submodels.model import Joint

POINTS, STEP = 61, 1e-5
OTHER_SCALE = 8
"""Follow-up that lasts this many times as long as the visits may be in another unit."""


class Tally(NamedTuple):
    """Sums over the fit's subjects."""

    weights: np.ndarray
    """Of those that are 0, of the weights, and of their squares."""
    exposure: np.ndarray
    """(class, interval), weighted."""
    staying: np.ndarray
    """(class, time): the subjects whose follow-up reaches it."""
    endings: np.ndarray
    """The subjects with no follow-up, those with an event of no known cause, and those with each cause."""
    spans: np.ndarray
    """From the first visit to the last, and to the end of follow-up."""


def times_of(joint: Joint) -> np.ndarray:
    edges = joint.submodels.follow_up.edges if joint.submodels.follow_up else [0, 0]
    return np.linspace(edges[0], edges[-1], POINTS)


def tally(resident: Resident, mixture: Mixture) -> Tally:
    design, joint = mixture.design, mixture.design.joint
    assert joint is not None
    subjects, statistics, nothing = subjects_of(resident, design), statistics_of(resident, design), np.zeros(0)
    w, follow_up = subjects.weights, joint.submodels.follow_up
    weights = np.array([(w == 0).sum(), w.sum(), w @ w])
    if follow_up is None:
        return Tally(weights, nothing, nothing, nothing, nothing)
    timeline, chances = (
        timeline_at(resident, design.recipe, joint.submodels.time),
        mixture.responsibilities(statistics).T,
    )
    table = follow_up.table(timeline).assign(first=timeline.first, last=timeline.last)[statistics.kept]
    causes = np.bincount(subjects.cause, minlength=len(follow_up.causes) + 1)[1:]
    return Tally(
        weights,
        chances * w @ (follow_up.exposure(subjects.exit) - follow_up.exposure(subjects.entry)),
        chances @ (table["exit"].to_numpy()[:, None] >= times_of(joint)),
        np.array([table["exit"].isna().sum(), table["event"].count() - causes.sum(), *causes]),
        table[["last", "exit"]].sub(table["first"], axis=0).dropna().sum().to_numpy(),
    )


@dataclass(frozen=True)
class Estimates:
    """Classes are in the order of their ids."""

    joint: Joint
    root: np.ndarray
    ids: np.ndarray
    tally: Tally

    def _spread(self, function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """A function of the entries and its standard deviation, by the delta method."""
        centre = function(self.joint.entries)
        columns = np.linalg.qr(self.root.reshape(self.joint.entries.size, -1).T, mode="r")
        moved = [function(self.joint.entries + STEP * column.reshape(self.joint.entries.shape)) for column in columns]
        return centre, np.linalg.norm(np.array(moved) - centre, axis=0) / STEP

    def _membership(self) -> pd.DataFrame:
        covariates, to_user = self.joint.submodels.membership, self.joint.submodels.membership.to_user

        def log_odds(entries: np.ndarray) -> np.ndarray:
            logits = self.joint.submodels.split(entries[1:] - entries[0])[0]
            slopes = logits[:, 1:] @ to_user.T
            return np.column_stack([logits[:, 0] - slopes @ covariates.means, slopes]).ravel()

        keys = pd.MultiIndex.from_product([self.ids[1:], ["Intercept", *covariates.names]], names=["component", "term"])
        return pd.DataFrame(log_ratio(*self._spread(log_odds)), keys).reset_index()

    def _chances(self, chance: Callable[[np.ndarray], np.ndarray], **keys: object) -> pd.DataFrame:
        """`chance` takes the increments (class, time, cause, interval) to (class, ..., time)."""
        submodels, times = self.joint.submodels, times_of(self.joint)
        z = np.zeros((len(times), submodels.hazard.width))
        mean, sd = self._spread(lambda e: logit(chance(submodels.increments(e, z, times)).clip(1e-12, 1 - 1e-12)))
        figures = {"mean": mean, "lower": mean - Z95 * sd, "upper": mean + Z95 * sd}
        axes = {"component": self.ids, **keys, "time": times}
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        table = pd.DataFrame({name: expit(values).ravel().round(10) for name, values in figures.items()}, index)
        thin = is_few(self.tally.staying).reshape(len(self.ids), *[1] * len(keys), -1)
        return table.assign(beyond_follow_up=np.broadcast_to(thin, mean.shape).ravel()).reset_index()

    def _hazards(self, causes: list[str]) -> pd.DataFrame:
        """A class's ratio to the first is averaged over the intervals with Mantel and Haenszel's weights."""
        submodels, exposure = self.joint.submodels, self.tally.exposure + 1e-300
        common = exposure[1:] * (exposure[0] / (exposure[1:] + exposure[0]))

        def log_ratios(entries: np.ndarray) -> np.ndarray:
            _, hazards, slopes = submodels.split(entries)
            rates = np.exp(hazards)
            classes = np.log(np.matvec(rates[1:], common) / np.matvec(rates[0], common))
            return np.hstack([classes.T, slopes[0] @ submodels.hazard.to_user.T]).ravel()

        terms = [*(f"class {k}" for k in self.ids[1:]), *submodels.hazard.names]
        keys = pd.MultiIndex.from_product([causes, terms], names=["cause", "term"])
        return pd.DataFrame(log_ratio(*self._spread(log_ratios)), keys).reset_index()

    def tables(self) -> dict[str, pd.DataFrame]:
        submodels = self.joint.submodels
        made = {"membership": self._membership()} if submodels.membership.names else {}
        if follow_up := submodels.follow_up:
            made["survival"] = self._chances(lambda increments: np.exp(-increments.sum(axis=(2, 3))))
            made["hazards"] = self._hazards(follow_up.causes)
            if len(follow_up.causes) > 1:
                made["incidence"] = self._chances(lambda increments: incidence(increments).mT, cause=follow_up.causes)
        return made

    def findings(self) -> schema.JointFindings:
        (_, total, squares), follow_up = self.tally.weights, self.joint.submodels.follow_up
        return schema.JointFindings(
            effective_subjects=float(total**2 / squares),
            events=dict(zip(follow_up.causes, self.tally.endings[2:].tolist(), strict=True)) if follow_up else {},
            edges=follow_up.edges if follow_up else [],
        )

    def cautions(self) -> Iterator[str]:
        submodels, sums = self.joint.submodels, self.tally
        yield from (*submodels.membership.cautions(), *submodels.hazard.cautions())
        if submodels.membership.names and len(self.ids) == 1:
            yield "With one class, --membership has nothing to predict. Put its terms in the formula instead."
        if sums.weights[0]:
            yield f"Subjects with no weight, or one of 0, count in no estimate: {sums.weights[0]:,.0f}."
        if submodels.follow_up is None:
            return
        if sums.endings[0]:
            yield f"Subjects with no follow-up count in the curves, but not in the hazards: {sums.endings[0]:,}."
        if sums.endings[1]:
            yield f"Events whose cause under {MIN_GROUP_SIZE} subjects have count as censored: {sums.endings[1]}."
        if submodels.time and sums.spans[1] > OTHER_SCALE * sums.spans[0]:
            yield (
                f"Follow-up lasts far longer than the visits. If {submodels.follow_up.event_time} is not in the unit "
                f'of {submodels.time}, convert it, as in --event-time "days / 365.25".'
            )
