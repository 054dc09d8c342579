"""Which tasks belong to a pattern, and what a combination of patterns is called."""

import numpy as np

MAX_R_HAT, MIN_ESS = 1.05, 100
"""What the chains must reach to count as converged."""

CLEAR_OF_ZERO, MATTERS = 0.1, 0.05
"""A task's interval must start above these shares of its loading and of its background."""


def supported(mean: np.ndarray, lower: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Tasks are on the last axis."""
    return (lower > CLEAR_OF_ZERO * mean) & (lower > MATTERS * background)


def combination_name(ids: np.ndarray, has: np.ndarray) -> str:
    return " + ".join(map(str, ids[has])) or "none"
