"""Cohorts of straight lines whose truth is known, and quick fits of them."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd

import bnp_dask as bnp

ONE, TWO, THREE = [(10, 1)], [(10, 1), (26, -1)], [(10, 1), (22, -1), (34, 0.5)]
"""Each class's level and slope."""


def normal(rng, size):
    return rng.normal(size=size)


def skewed(rng, size):
    return rng.exponential(size=size) - 1


def heavy(rng, size):
    return rng.standard_t(3, size) / np.sqrt(3)


@dataclass(frozen=True)
class Growth:
    visits: pd.DataFrame
    classes: pd.Series
    own: np.ndarray
    """Each subject's level and slope."""

    def of(self, subjects):
        """The rows of those for whom this is true."""
        return self.visits[self.visits["subject"].isin(self.classes.index[subjects])]

    def by_row(self, values):
        return np.repeat(np.asarray(values), len(self.visits) // len(self.classes))


def growth(subjects, lines=ONE, *, effects=(1.5, 0.3), noise=1.0, levels=normal, errors=normal, visits=5, seed=0):
    """Visits at times 0, 1, ... The spreads of `effects` and `noise` may be by class. Earlier classes are larger."""
    rng, count = np.random.default_rng(seed), len(lines)
    shares = np.linspace(2, 1, count)
    classes = rng.choice(count, subjects, p=shares / shares.sum())
    draws = np.column_stack([levels(rng, subjects), normal(rng, subjects)])
    own = np.array(lines)[classes] + np.broadcast_to(effects, (count, 2))[classes] * draws
    time, ids = np.arange(visits, dtype=float), pd.Index([f"s{number:05d}" for number in range(subjects)])
    y = own[:, :1] + own[:, 1:] * time + np.broadcast_to(noise, count)[classes, None] * errors(rng, (subjects, visits))
    table = pd.DataFrame({"subject": ids.repeat(visits), "time": np.tile(time, subjects), "y": y.ravel()})
    return Growth(table, pd.Series(classes + 1, ids), own)


def fit(data, formula="y ~ time", *, out=None, warm=None, **flags):
    """Without the report, which takes longer than the fit."""
    with patch("bnp_dask.api.render_report", return_value=""):
        return bnp.TrajectoryModel(formula, verbose=False, **flags).fit(data, out=out, warm=warm)


def table(model, name):
    return pd.read_csv(model.run_.path(f"{name}.csv"))


def errors_in_sds(found, truth):
    """Of a table with 95% bounds."""
    return np.abs(found["mean"] - np.ravel(truth)) / ((found["upper"] - found["lower"]) / 3.92)
