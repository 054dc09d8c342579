"""A fitted model as subjects meet it: bands, and the classes that they form."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnp_dask.trajectories.design.matrices import Design, Rows
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import Statistics, membership_of, responsibilities_of
from bnp_dask.trajectories.inference.state import Expectations


@dataclass(frozen=True)
class Mixture:
    design: Design
    bands: Expectations
    grouping: Grouping

    def with_even_shares(self) -> Self:
        """Between the classes. Within each, the bands keep their proportions."""
        within = self.grouping.weights(np.exp(self.bands.log_shares)).sum(axis=1)
        return replace(self, bands=self.bands.replace(log_shares=np.log(within)))

    def responsibilities(self, statistics: Statistics) -> np.ndarray:
        """(subject, class)"""
        return self.grouping.total(responsibilities_of(statistics, self.design, self.bands)[0])

    def membership(self, rows: Rows) -> np.ndarray:
        """The same, but NaN for a subject with no usable row."""
        return self.grouping.total(membership_of(rows, self.design, self.bands))
