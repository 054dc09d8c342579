"""A binary target: y ~ Bernoulli(logistic(η)), which is a rating with one threshold."""

from functools import cached_property
from typing import Self

import numpy as np

from bnp_dask.trajectories.families.ordinal import Ordinal
from bnp_dask.trajectories.outcomes.column import TargetColumn
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_storage.errors import InputError


class Bernoulli(Ordinal):
    """Its `levels` count as 0 and as 1."""

    name, kind, complexity, is_probability = "binary", "binary", 10, True
    coefficient_sd = 3.0  # in log odds

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        is_flag = len(column.order) == 2 or (column.profile is not None and column.profile.is_flag and not column.order)
        return Claim.CERTAIN if is_flag else Claim.NONE

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        has_more = column.profile and column.profile.distinct > 2 and not column.order
        if has_more and column.profile and column.profile.extent.low == 0:
            return cls(("0", "1"))  # The scan then names a row that holds neither.
        if has_more or len(levels := column.levels()) > 2:
            raise InputError(f"--binary {column.name} needs a target with two values, and it has more.")
        if len(levels) < 2:
            raise InputError(f"The target {column.name} is constant or empty. Take it out of the formula.")
        return cls(tuple(levels))

    def carried_to(self, column: TargetColumn) -> Self:
        return self

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    @property
    def support(self) -> str:
        return f"only {' and '.join(self.levels)}"

    @property
    def description(self) -> str:
        return "binary"

    @property
    def coefficient_scale(self) -> str:
        return f"log odds of {self.levels[1]}"

    def axis_label(self, name: str) -> str:
        return f"Chance that it is {self.levels[1]}"

    def methods(self, name: str) -> str:
        return f"The chance that {name} was {self.levels[1]} had a logistic link."


FAMILY = Bernoulli
