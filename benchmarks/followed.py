"""Simulated cohorts with predictors of class, sampling weights, events and dropout, and what is true of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

LOG_ODDS = {"Intercept": -3.2, "age": 0.7, "hours": 0.0, "sex[T.m]": 0.5}
SHAPES, SCALES = np.array([[0.8, 1.0], [1.8, 1.0]]), np.array([[14.0, 20.0], [5.0, 10.0]])
"""Of Weibull hazards, by class and cause. The first cause's cross."""
TREATED, GAIN = -0.5, 3.0
"""The log hazard ratio of the treatment, and what the second class adds to a later score."""
DROPOUT = np.array([0.05, 0.35])


@dataclass(frozen=True)
class Followed:
    visits: pd.DataFrame
    subjects: pd.DataFrame
    """With each one's true class, as `rising`."""


def _visits(
    rng: np.random.Generator, rising: np.ndarray, first: object, last: object, gap: float = 4.0
) -> pd.DataFrame:
    """Yearly, from `first` to `last`. The rising class starts `gap` higher."""
    size, time = len(rising), np.arange(6.0) + np.reshape(first, (-1, 1))
    level, slope = gap * rising + rng.normal(0, 1, size), 1.2 * rising + rng.normal(0, 0.15, size)
    y = level[:, None] + slope[:, None] * time + rng.normal(size=(size, 6))
    rows, visit = np.nonzero(np.broadcast_to(time <= np.reshape(last, (-1, 1)), y.shape))
    return pd.DataFrame({"subject": rows, "time": np.broadcast_to(time, y.shape)[rows, visit], "y": y[rows, visit]})


def _people(rng: np.random.Generator, size: int) -> pd.DataFrame:
    age, sex = rng.normal(4, 1, size), rng.choice(["f", "m"], size)
    rising = rng.random(size) < expit(
        LOG_ODDS["Intercept"] + LOG_ODDS["age"] * age + LOG_ODDS["sex[T.m]"] * (sex == "m")
    )
    later = GAIN * rising + 2 * age + rng.normal(0, 3, size)
    columns = {"age": age, "hours": 5 * age + rng.normal(0, 5, size), "sex": sex, "later": later, "rising": rising}
    return pd.DataFrame(columns).rename_axis("subject").reset_index()


def with_events(size: int, seed: int, delayed: bool = False, gap: float = 4.0) -> Followed:
    """If `delayed`, subjects come up to two years late, and only if they have had no event."""
    people = _people(rng := np.random.default_rng(seed), size)
    k, treated = people["rising"].to_numpy(int), rng.choice([-0.5, 0.5], size)
    times = SCALES[k] * (rng.exponential(size=(size, 2)) * np.exp(-TREATED * treated)[:, None]) ** (1 / SHAPES[k])
    entry, leaving = delayed * rng.uniform(-1, 2, size).clip(0), rng.uniform(3, 9, size)
    ended = np.minimum(times.min(axis=1), leaving)
    people = people.assign(treated=treated, ended=ended, status=(1 + times.argmin(axis=1)) * (ended < leaving))
    return Followed(_visits(rng, k, entry, ended, gap), people[ended >= entry])


def true_incidence(times: np.ndarray) -> np.ndarray:
    """(class, cause, time)"""
    grid = np.linspace(0, times.max(), 20_001)
    hazards = (grid / SCALES[..., None]) ** SHAPES[..., None]
    surviving = np.exp(-hazards.sum(axis=1, keepdims=True))
    found = np.cumsum((surviving[..., 1:] + surviving[..., :-1]) / 2 * np.diff(hazards), axis=-1)
    return found[..., np.searchsorted(grid[1:], times)]


def with_weights(size: int, seed: int) -> tuple[Followed, float]:
    """Sampled by class and by age, which is ignorable for neither. Returns the population's share of the rising too."""
    people = _people(rng := np.random.default_rng(seed), 100 * size)
    chance = np.where(people["rising"], 3, 1) * np.where(people["age"] > 4, 2, 1)
    chance = chance * size / chance.sum()
    chosen = people.assign(weight=1 / chance)[rng.random(len(people)) < chance].reset_index(drop=True)
    chosen["subject"] = chosen.index
    return Followed(_visits(rng, chosen["rising"].to_numpy(int), 0, 9), chosen), people["rising"].mean()


def with_dropout(size: int, seed: int) -> Followed:
    """Half rise, from the same start as the others, and they leave seven times as often after each visit."""
    rng = np.random.default_rng(seed)
    rising = rng.random(size) < 0.5
    last = rng.geometric(DROPOUT[rising.astype(int)]) - 1
    people = pd.DataFrame(
        {"subject": range(size), "rising": rising, "left": last < 5, "ended": np.minimum(last + 1, 5)}
    )
    return Followed(_visits(rng, rising.astype(int), 0, last, gap=0), people)
