"""Where a slow ascent is heading, judged from its steps so far."""

from collections.abc import Sequence

import numpy as np

from bnp_dask.trajectories.inference.state import Factors, each, map_parameters

MAX_LEAP = 200.0
PSEUDO_COUNT = 0.1


def _coordinates(factors: Factors) -> list[np.ndarray]:
    own = [values for (factor,) in each(factors.outcomes) for values in factor.coordinates()]
    return [np.log(factors.counts + PSEUDO_COUNT), *own]


def _at(coordinates: list[np.ndarray], like: Factors) -> Factors:
    counts, rest = np.maximum(np.exp(coordinates[0]) - PSEUDO_COUNT, 1e-12), iter(coordinates[1:])
    outcomes = map_parameters(lambda f: f.at_coordinates(*(next(rest) for _ in range(f.n_coordinates))), like.outcomes)
    return Factors(counts * (like.counts.sum(axis=1) / counts.sum(axis=1))[:, None], outcomes)


def _length(steps: list[np.ndarray], bends: list[np.ndarray], longest: float) -> np.ndarray:
    step, bend = (np.hstack([part.reshape(len(part), -1) for part in parts]) for parts in (steps, bends))
    length = np.minimum(np.linalg.norm(step, axis=1) / (np.linalg.norm(bend, axis=1) + 1e-300), longest)
    # A leap that changes a logarithm by more than a few is never right, and could overflow.
    return np.maximum(np.minimum(length, 1 / np.abs(step).max(axis=1, initial=1e-300)), 1)


def extrapolate(start: Factors, first: Factors, second: Factors) -> Factors:
    """SQUAREM (Varadhan and Roland, 2008): from x, a step r and its change v, to x + 2ar + a²v, a = |r| / |v|."""
    origin, one, two = _coordinates(start), _coordinates(first), _coordinates(second)
    steps = [b - a for a, b in zip(origin, one, strict=True)]
    bends = [c - b - step for b, c, step in zip(one, two, steps, strict=True)]
    crawls = [False, *(factor.crawls for (factor,) in each(start.outcomes) for _ in range(factor.n_coordinates))]
    length = further = _length(steps, bends, MAX_LEAP)
    if slow := np.flatnonzero(crawls).tolist():
        further = np.maximum(length, _length([steps[i] for i in slow], [bends[i] for i in slow], np.inf))
    landing = []
    for point, step, bend, is_slow in zip(origin, steps, bends, crawls, strict=True):
        far = (further if is_slow else length).reshape(-1, *[1] * (point.ndim - 1))
        landing.append(point + 2 * far * step + far**2 * bend)
    return _at(landing, second)


def mix(steps: Sequence[tuple[Factors, Factors]]) -> Factors:
    """Anderson's (1965) mixing, for one candidate: the mix of these steps' ends in which the steps best cancel."""
    starts, ends = (
        np.array([np.concatenate(_coordinates(factors), axis=None) for factors in side])
        for side in zip(*steps, strict=True)
    )
    moves, last = ends - starts, steps[-1][1]
    leap = np.linalg.lstsq((moves[-1] - moves[:-1]).T, moves[-1], rcond=1e-8)[0] @ (ends[:-1] - ends[-1])
    parts = _coordinates(last)
    leaps = np.split(leap / max(np.abs(leap).max(), 1), np.cumsum([part.size for part in parts[:-1]]))
    return _at([part + own.reshape(part.shape) for part, own in zip(parts, leaps, strict=True)], last)
