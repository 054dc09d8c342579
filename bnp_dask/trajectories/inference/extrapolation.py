"""SQUAREM (Varadhan and Roland, 2008): from x, a step r and its change v, leap to x + 2ar + a²v, a = |r| / |v|."""

import numpy as np

from bnp_dask.trajectories.inference.state import Factors, each, map_parameters

MAX_LEAP = 200.0
PSEUDO_COUNT = 0.1


def _coordinates(factors: Factors) -> list[np.ndarray]:
    own = [values for (factor,) in each(factors.outcomes) for values in factor.coordinates()]
    return [np.log(factors.counts + PSEUDO_COUNT), *own]


def _length(steps: list[np.ndarray], bends: list[np.ndarray], longest: float) -> np.ndarray:
    step, bend = (np.hstack([part.reshape(len(part), -1) for part in parts]) for parts in (steps, bends))
    length = np.minimum(np.linalg.norm(step, axis=1) / (np.linalg.norm(bend, axis=1) + 1e-300), longest)
    # A leap that changes a logarithm by more than a few is never right, and could overflow.
    return np.maximum(np.minimum(length, 1 / np.abs(step).max(axis=1, initial=1e-300)), 1)


def extrapolate(start: Factors, first: Factors, second: Factors) -> Factors:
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
    counts, rest = np.maximum(np.exp(landing[0]) - PSEUDO_COUNT, 1e-12), iter(landing[1:])
    outcomes = map_parameters(
        lambda f: f.at_coordinates(*(next(rest) for _ in range(f.n_coordinates))), second.outcomes
    )
    return Factors(counts * (second.counts.sum(axis=1) / counts.sum(axis=1))[:, None], outcomes)
