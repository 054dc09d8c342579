"""Outcomes as clinics measure them, on one set of visits, whose truth is known."""

import numpy as np
import pandas as pd

SEVERITY = ["none", "mild", "moderate", "severe"]
RATES, DISPERSION, EXTRA_ZEROS = np.array([[0.5, 0.1], [2.5, -0.2]]), 0.5, 0.3
"""Each class's log rate and its slope."""


def clinic(subjects, classes=1, visits=5, seed=0, spread=0.3):
    """The index is the subject's number. With two classes, every third subject is of the second."""
    rng, owners = np.random.default_rng(seed), np.repeat(np.arange(subjects), visits)
    time, size = np.tile(np.arange(visits, dtype=float), subjects), len(owners)
    level, slope = RATES[(owners % 3 == 0).astype(int) * (classes - 1)].T
    days = rng.integers(7, 90, size).astype(float)

    def linear():
        return level + slope * time + rng.normal(0, spread, subjects)[owners]

    def overdispersed():
        return rng.poisson(np.exp(linear()) * rng.gamma(1 / DISPERSION, DISPERSION, size))

    def rating(thresholds):
        return np.digitize(rng.logistic(2 * linear()), thresholds)

    columns = {
        "falls": rng.poisson(np.exp(linear())),
        "visits": overdispersed(),
        "drinks": rng.poisson(np.exp(1 + linear())) * (rng.random(size) > EXTRA_ZEROS),
        "seizures": rng.poisson(days / 30 * np.exp(linear())),
        "rating": 1 + rating([-0.5, 1, 2.5, 4]),
        "severity": pd.Categorical.from_codes(rating([0, 2, 4]), SEVERITY, ordered=True),
        "wheeze": rating([2.5]),
        "pain": np.maximum(rng.normal(10 * linear(), 8), 0).round(1),
        "memory": np.minimum(rng.normal(85 + 10 * linear(), 8), 100).round(),
        "crp": np.exp(rng.normal(linear(), 0.7)).round(3),
        "iq": rng.normal(90 + 15 * linear(), 10).round(),
        "grams": rng.normal(3000 + 500 * linear(), 300).round(),
    }
    ids = [f"s{owner:05d}" for owner in owners]
    return pd.DataFrame({"subject": ids, "time": time, "days": days, **columns}, owners)
