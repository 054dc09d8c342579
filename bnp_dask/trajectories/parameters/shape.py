"""A family's own parameters, such as a dispersion or the gaps between thresholds, on unconstrained scales."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.trajectories.parameters.base import Units, of_classes
from bnp_dask.trajectories.parameters.coefficients import Coefficients, NormalFactor, NormalPrior

SHAPE = "shape"


@dataclass(frozen=True)
class Shape(Coefficients):
    """They are on the scale of the link, and so have no units."""

    def to_user(self, units: Units) -> np.ndarray:
        return self.mean

    @classmethod
    def from_user(cls, value: np.ndarray, units: Units) -> Self:
        return cls.at(value)


@dataclass(frozen=True)
class ShapePrior(NormalPrior):
    """Either all its entries are each class's own, or none is."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "common", not self.n_own)

    def moments(self, factor: NormalFactor, n_classes: int) -> Shape:
        return Shape(**vars(super().moments(factor, n_classes)))

    def start(self, n_classes: int) -> Shape:
        return Shape.at(of_classes(self.means, n_classes)[None])
