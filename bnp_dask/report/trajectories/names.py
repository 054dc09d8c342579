"""Each class in words: where it starts, and how it changes."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import FAINT
from bnp_dask.report.common.sketch import Stroke, thumbnail
from bnp_dask.report.trajectories.curves import Setting, class_means
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import joined, number, percent, short

LEVEL, SLOW, TURN, APART = 0.04, 0.15, 0.15, 0.2
"""Shares of the span of all the classes' curves: less is no change, a slow one, no turn, and the same start."""
FASTER, MAX_TARGETS = 1.4, 3


@dataclass(frozen=True)
class Courses:
    """The classes' curves of one target, each as (mean, lower, upper; time) over its own follow-up."""

    target: str
    setting: Setting
    times: list[np.ndarray]
    curves: list[np.ndarray]

    @classmethod
    def by_contrast(cls, tree: xr.DataTree) -> list[Self]:
        """First the target in which the classes differ most, for the width of their intervals."""
        setting, grids, curves = class_means(tree)
        found = []
        for d, target in enumerate(setting.recipe.targets):
            known = [np.isfinite(of[:, d]).all(axis=0) for of in curves]
            if all(one.any() for one in known):
                times = [grid[kept] for grid, kept in zip(grids, known, strict=True)]
                found.append(cls(target, setting, times, [of[:, d, k] for of, k in zip(curves, known, strict=True)]))
        return sorted(found, key=lambda one: -np.ptp(one.ends, axis=0).max() / one.doubt.mean())

    @property
    def ends(self) -> np.ndarray:
        return np.array([curve[0, [0, -1]] for curve in self.curves])

    @property
    def doubt(self) -> np.ndarray:
        """By class, about the 95% margin of a change."""
        return np.array([np.mean((curve[2] - curve[1])[[0, -1]]) * 0.7 + 1e-12 for curve in self.curves])

    @property
    def span(self) -> float:
        return float(np.ptp(np.concatenate([curve[0] for curve in self.curves])))

    def value(self, mean: float) -> str:
        family = self.setting.recipe.families[self.target]
        if family.labels and not family.is_probability:
            return family.labels[min(family.labels, key=lambda score: abs(score - mean))]
        return percent(mean) if family.is_probability else number(mean)

    def turn(self, k: int) -> int | None:
        """Where the curve has a peak or a trough that stands clear of both its ends."""
        mean, least = self.curves[k][0], max(TURN * self.span, self.doubt[k])
        turns = [at for at in (mean.argmax(), mean.argmin()) if np.abs(mean[at] - self.ends[k]).min() > least]
        return int(turns[0]) if turns else None

    def changes(self) -> np.ndarray:
        """0 where it is too small to matter, or to be told from none."""
        change = np.diff(self.ends)[:, 0]
        return change * (np.abs(change) > np.maximum(LEVEL * self.span, self.doubt))

    def motion(self, k: int) -> str:
        if (turn := self.turn(k)) is not None:
            return "rising then falling" if self.curves[k][0, turn] > self.ends[k, 0] else "falling then rising"
        changes = self.changes()
        if not changes[k]:
            return "level"
        rates = np.sign(changes[k]) * changes / [np.ptp(times) or 1 for times in self.times]
        next_best = np.delete(rates, k).max(initial=0)
        pace = " slowly" if abs(changes[k]) < SLOW * self.span else " fast" * bool(0 < FASTER * next_best < rates[k])
        return ("rising" if changes[k] > 0 else "falling") + pace

    def name(self, k: int) -> str:
        starts = self.ends[:, 0]
        place = (starts[k] - starts.min()) / (np.ptp(starts) or 1)
        start = "low" if place < 1 / 3 else "high" if place > 2 / 3 else "middle"
        if self.setting.time is None:
            return f"{start} ({self.value(starts[k])})"
        return f"{start} start, " * bool(np.ptp(starts) > APART * self.span) + self.motion(k)

    def sentence(self, k: int) -> str:
        (start, end), times, turn = map(self.value, self.ends[k]), self.times[k], self.turn(k)
        if self.setting.time is None:
            return f"{self.target} is about {start}"
        if turn is None and not self.changes()[k]:
            return f"{self.target} stays near {self.value(self.curves[k][0].mean())}"
        by = "" if turn is None else f" through {self.value(self.curves[k][0, turn])}"
        verb = "goes" if by else "rises" if self.changes()[k] > 0 else "falls"
        axis = f"{self.setting.label} {times[0]:z.3g} to {times[-1]:z.3g}"
        return f"{self.target} {verb} from {start}{by} to {end} over {axis}"

    def thumbnail(self, k: int) -> str:
        def line(j: int, colour: str) -> Stroke:
            times, means = self.times[j], self.curves[j][0]
            times, means = (times, means) if len(times) > 1 else (np.arange(2), means.repeat(2))
            return Stroke("line", times, means, colour)

        return thumbnail([*(line(j, FAINT) for j in range(len(self.curves)) if j != k), line(k, marks.colour(k))])


def names(tree: xr.DataTree, syllabus: object = None) -> dict[int, str]:
    ids = schema.summary_of(tree)["components"]
    if len(ids) == 1 or not (targets := Courses.by_contrast(tree)):
        return dict.fromkeys(ids, "Everyone" if len(ids) == 1 else "Unnamed")
    first = targets[0]
    words = [first.name(k) for k in range(len(ids))]
    words = [
        word + f" ({' to '.join(dict.fromkeys(map(first.value, first.ends[k])))})" * (Counter(words)[word] > 1)
        for k, word in enumerate(words)
    ]
    if len(first.setting.recipe.targets) > 1:
        return {key: f"{short(first.target, 20)}: {word}" for key, word in zip(ids, words, strict=True)}
    return {key: word[0].upper() + word[1:] for key, word in zip(ids, words, strict=True)}


def descriptions(tree: xr.DataTree) -> list[tuple[str, str]]:
    """Each class's sentence and small figure."""
    targets, count = Courses.by_contrast(tree)[:MAX_TARGETS], schema.summary_of(tree)["n_components"]
    if not targets:
        return [("", "")] * count
    held = " (at typical values of the other predictors)" * bool(targets[0].setting.held)
    return [
        (f"On average{held}, {joined(one.sentence(k) for one in targets)}.", targets[0].thumbnail(k))
        for k in range(count)
    ]
