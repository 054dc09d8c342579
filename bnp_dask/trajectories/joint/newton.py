"""Newton's method for parameters whose prior is standard normal."""

from collections.abc import Callable

import numpy as np

from bnp_dask.trajectories.evaluation.uncertainty import positive

STEPS, HALVINGS, TOLERANCE = 40, 12, 1e-4

Measure = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]
"""The log likelihood at a point, its slopes, and its information."""


def maximise(measure: Measure, point: np.ndarray, steps: int = STEPS) -> tuple[np.ndarray, float]:
    """The best point found, and what it gained."""

    def posterior(at: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, slopes, information = measure(at)
        return value - at @ at / 2, slopes - at, information

    value, slopes, information = posterior(point)
    first = value
    for _ in range(steps):
        step = np.linalg.solve(positive(information) + np.eye(len(point)), slopes)
        if step @ slopes / 2 < TOLERANCE:
            return point + step, value - first
        step /= max(1, np.abs(step).max())
        for _ in range(HALVINGS):
            if (tried := posterior(point + step))[0] > value:
                point, (value, slopes, information) = point + step, tried
                break
            step /= 2
        else:
            break
    return point, value - first
