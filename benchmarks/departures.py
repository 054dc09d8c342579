"""Cohorts with known classes that depart from the trajectories model, each in one way.

`y` is a score of about 100 points, and `time` is in months. Every subject has their own level and slope.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DEPARTURES = (
    "none",
    "skewed effects",
    "unequal effects",
    "skewed noise",
    "heavy-tailed noise",
    "own noise level",
    "growing noise",
    "serial noise",
    "log-normal",
    "ratings",
)
MEASURES = ("counts", "counts with extra zeros", "yes or no", "five points", "a floor")
"""Coarser records of the score. Their cohorts take the departures in `UNDER_MEASURES` by turns."""
UNDER_MEASURES = ("none", "skewed effects", "unequal effects", "own noise level", "serial noise")
TERMS = ["Intercept", "time"]
MONTHS = np.array([0, 3, 6, 12, 18, 24, 36])
"""The planned visits. Those after the first come up to `JITTER` months early or late."""
JITTER = 1.25
LAST_VISIT = {4: 0.15, 5: 0.15, 6: 0.2, 7: 0.5}
"""The chance of leaving after so many visits, whatever the score."""
CENTRE = np.array([100, -0.2])
EFFECTS = np.array([[6.0**2, -0.25 * 6 * 0.25], [-0.25 * 6 * 0.25, 0.25**2]])
NOISE_SD = 3.5
SEPARATION = 4.5


@dataclass(frozen=True)
class Classes:
    shares: tuple[float, ...]
    places: tuple[tuple[float, float], ...]
    """Their means, where distance is the Mahalanobis distance of a subject's own least-squares level and slope."""


ONE = Classes((1.0,), ((0, 0),))
THREE = Classes((0.5, 0.3, 0.2), ((0, 0), (0.8 * SEPARATION, 0.6 * SEPARATION), (0.6 * SEPARATION, -0.8 * SEPARATION)))


def two(separation: float, share: float) -> Classes:
    """The second class starts lower, and falls faster."""
    return Classes((1 - share, share), ((0, 0), (-0.6 * separation, -0.8 * separation)))


@dataclass(frozen=True)
class Cohort:
    visits: pd.DataFrame
    classes: np.ndarray
    """By subject, numbered from 0 as the subjects are."""
    means: pd.DataFrame | None
    """Each class's population level and slope, if the mean is linear in time."""


def own_covariance() -> np.ndarray:
    """Of a subject's least-squares level and slope within a class, at the planned visits and with no departure."""
    designs = {count: np.vander(MONTHS[:count], 2, increasing=True) for count in LAST_VISIT}
    return EFFECTS + NOISE_SD**2 * sum(LAST_VISIT[count] * np.linalg.inv(x.T @ x) for count, x in designs.items())


def _skewed(rng: np.random.Generator, size: tuple[int, ...], skewness: float) -> np.ndarray:
    shape = 4 / skewness**2
    return (rng.gamma(shape, size=size) - shape) / np.sqrt(shape)


def _student_scales(rng: np.random.Generator, size: tuple[int, ...], dof: float) -> np.ndarray:
    """Times a standard normal, Student's t with variance 1."""
    return np.sqrt((dof - 2) / rng.chisquare(dof, size))


def _effects(rng: np.random.Generator, departure: str, classes: np.ndarray) -> np.ndarray:
    """(subject, term), with mean 0 in each class and variance 1 over all."""
    normal = rng.standard_normal((len(classes), 2))
    match departure:
        case "skewed effects":
            return _skewed(rng, normal.shape, 1.5)
        case "unequal effects" if classes.any():
            spreads = 1.5 ** classes[:, None]
            return normal * spreads / np.sqrt(np.mean(spreads**2))
        case "unequal effects":
            return normal * _student_scales(rng, (len(classes), 1), 5)
    return normal


def _noise(rng: np.random.Generator, departure: str, times: np.ndarray) -> np.ndarray:
    """(subject, visit), with mean 0 and variance 1 over all."""
    normal = rng.standard_normal(times.shape)
    match departure:
        case "skewed noise":
            return _skewed(rng, times.shape, 1.75)
        case "heavy-tailed noise":
            return normal * _student_scales(rng, times.shape, 3.5)
        case "own noise level":
            return normal * rng.lognormal(-(0.45**2), 0.45, (len(times), 1))
        case "growing noise":
            spreads = 1 + times / 18
            return normal * spreads / np.sqrt(np.mean(spreads**2))
        case "serial noise":
            for visit, kept in enumerate(0.6 ** (np.diff(times).T / 6), start=1):
                normal[:, visit] = kept * normal[:, visit - 1] + np.sqrt(1 - kept**2) * normal[:, visit]
    return normal


def _recorded(rng: np.random.Generator, measure: str, points: np.ndarray) -> np.ndarray:
    match measure:
        case "yes or no":
            return (points > -3).astype(int)
        case "five points":
            return 1 + np.digitize(points, [-18, -8, 0, 10])
        case "a floor":
            return np.maximum(points + 10, 0).round(2)
    counts = rng.poisson(np.exp(2 + points / 12))
    return counts * (rng.random(points.shape) > 0.2) if measure == "counts with extra zeros" else counts


def simulate(departure: str, planted: Classes, size: int, seed: int) -> Cohort:
    """Classes have exactly their shares, so that a rare one is never absent by chance."""
    rng = np.random.default_rng([seed, size, len(planted.shares), (*DEPARTURES, *MEASURES).index(departure)])
    beneath = UNDER_MEASURES[seed % len(UNDER_MEASURES)] if departure in MEASURES else departure
    classes = rng.permutation(np.searchsorted(np.cumsum(planted.shares), (np.arange(size) + 0.5) / size))
    times = (MONTHS + (MONTHS > 0) * rng.uniform(-JITTER, JITTER, (size, len(MONTHS)))).round(1)
    attended = np.arange(len(MONTHS)) < rng.choice(list(LAST_VISIT), (size, 1), p=list(LAST_VISIT.values()))
    places = np.array(planted.places) - np.average(planted.places, axis=0, weights=planted.shares)
    means = CENTRE + places @ np.linalg.cholesky(own_covariance()).T
    own = means[classes] + _effects(rng, beneath, classes) @ np.linalg.cholesky(EFFECTS).T
    scores = own[:, :1] + own[:, 1:] * times + NOISE_SD * _noise(rng, beneath, times)
    match departure:
        case "log-normal":
            y, linear = (40 * np.exp((scores - CENTRE[0]) / 25)).round(2), False
        case "ratings":
            y, linear = (5.5 + (scores - CENTRE[0]) / 8).round().clip(0, 10), False
        case _ if departure in MEASURES:
            y, linear = _recorded(rng, departure, scores - CENTRE[0]), False
        case _:
            y, linear = scores.round(2), True
    visits = pd.DataFrame({"subject": np.nonzero(attended)[0], "time": times[attended], "y": y[attended]})
    return Cohort(visits, classes, pd.DataFrame(means, columns=TERMS) if linear else None)
