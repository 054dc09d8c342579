"""Intervals and tests from a normal approximation."""

import numpy as np
from scipy.special import ndtr

Z95 = 1.959963984540054
"""Standard deviations to either end of a 95% interval."""
FALSE_ALARMS = 0.05
"""The level of every test that a report words."""


def interval(mean: np.ndarray, sd: np.ndarray) -> dict[str, np.ndarray]:
    """As a table's columns."""
    return {"mean": mean, "sd": sd, "lower": mean - Z95 * sd, "upper": mean + Z95 * sd}


def two_sided(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The p-value that the mean is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 * ndtr(-np.abs(mean) / sd)


def log_ratio(mean: np.ndarray, sd: np.ndarray) -> dict[str, np.ndarray]:
    """A logarithm's columns, and those of the ratio itself."""
    logs = interval(mean, sd)
    ratios = {
        f"ratio_{end}".removesuffix("_mean"): np.exp(logs[end].clip(max=700)) for end in ("mean", "lower", "upper")
    }
    return logs | ratios | {"p_value": two_sided(mean, sd)}
