"""A fitted model as subjects meet it: bands, and the classes that they form."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import Statistics, membership_of, responsibilities_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_storage.stores.block import Block


@dataclass(frozen=True)
class Mixture:
    design: Design
    bands: Expectations
    grouping: Grouping

    @property
    def plain(self) -> Self:
        return replace(self, design=self.design.plain)

    def with_even_shares(self) -> Self:
        """Between the classes, by the visits alone. Within each, the bands keep their proportions."""
        within = self.grouping.weights(np.exp(self.bands.log_shares)).sum(axis=1)
        return replace(self.plain, bands=self.bands.replace(log_shares=np.log(within)))

    def responsibilities(self, statistics: Statistics) -> np.ndarray:
        """(subject, class)"""
        return self.grouping.total(responsibilities_of(statistics, self.design, self.bands)[0])

    def membership(self, block: Block) -> np.ndarray:
        """The same, but NaN for a subject of whom nothing is known."""
        return self.grouping.total(membership_of(block, self.design, self.bands))
