"""What a likelihood must supply. `docs/architecture.md` shows how to add one.

A family's `noise` is its parameters besides the linear predictor, unconstrained, on the last axis of an array whose
other axes broadcast against the predictor's. With a residual variance, it is the logarithm of that.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bnp_dask.trajectories.outcomes.column import TargetColumn
from bnp_dask.trajectories.outcomes.predictive import Predictive
from bnp_storage.errors import InputError


class Claim(IntEnum):
    """How well a column suits a family. The evidence chooses among those with the strongest claim."""

    NONE, POSSIBLE, LIKELY, CERTAIN = range(4)


@dataclass(frozen=True)
class Family(ABC):
    """Its fields are what it learned from the column, and are stored with a run."""

    name: ClassVar[str]
    kind: ClassVar[str]
    """The word for such a target in `summary.json` and the report."""
    summation: ClassVar[Any]
    """The kind of `Outcome` that sums it over a subject's visits."""
    complexity: ClassVar[int]
    """A family must clearly beat those with less."""
    coefficient_sd: ClassVar[float]
    """Of an inner coefficient's default prior."""
    has_residual: ClassVar[bool] = False
    """Whether it has normal noise. Then its inner units are those of the pooled regression's residuals."""
    shape_names: ClassVar[tuple[str, ...]] = ()
    """Otherwise the entries of its noise, if each class has its own. They are the keys of their priors."""
    takes_exposure: ClassVar[bool] = False
    is_probability: ClassVar[bool] = False
    """Whether its mean is drawn and printed as a chance."""
    ratio: ClassVar[str] = ""
    """What a coefficient's exponential is, such as "odds ratio", if it has a meaning."""

    levels: tuple[str, ...] = ()
    """The values that it takes, if they are few."""

    @classmethod
    @abstractmethod
    def claim(cls, column: TargetColumn) -> Claim: ...

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        return cls()

    def carried_to(self, column: TargetColumn) -> Self:
        """For a later export of the same target."""
        return self

    def on_steps(self, step: float) -> Self:
        """For values recorded in steps, such that `densities` times the step are chances."""
        return self

    def encode(self, name: str, values: Any) -> np.ndarray:
        """An array or a categorical as numbers. A value that the family cannot hold is not finite."""
        if isinstance(values, pd.Categorical):
            raise InputError(
                f"The target {name} holds text. If it has two values, pass --binary {name}. If they have an order, "
                f"give it from low to high, as in --levels {name}=mild,moderate,severe."
            )
        return values

    def working(self, y: np.ndarray) -> np.ndarray:
        """The values on the scale of the link, at least roughly."""
        return y

    def log_slope(self, y: np.ndarray) -> np.ndarray | float:
        """Of `working`, if the model is of those values."""
        return 0.0

    def densities(self, y: np.ndarray) -> int:
        """How many of these values have a density, and not a chance."""
        return len(y) * self.has_residual

    @abstractmethod
    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        """Of a value whose linear predictor is normal."""

    @abstractmethod
    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def predictive(
        self, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> Predictive:
        """Given each class's probability and its normal linear predictor, all by (class, row)."""

    @property
    def typical_noise(self) -> np.ndarray:
        """The middle of its default prior, or a residual variance of 1."""
        return np.zeros(int(self.has_residual))

    def reported(self, noise: np.ndarray) -> dict[tuple[str, str | None], np.ndarray]:
        """Its parameters besides a residual, on their usual scales, by name and term."""
        return {}

    @property
    def bounds(self) -> tuple[float, float]:
        """Of its encoded values, and so of its curves and their axes."""
        return -np.inf, np.inf

    @property
    def labels(self) -> dict[float, str]:
        """The words that its encoded values stand for, if they stand for any."""
        return {}

    @property
    @abstractmethod
    def support(self) -> str:
        """Completes "The target may hold ..."."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Completes "The target is ..."."""

    @property
    def coefficient_scale(self) -> str:
        """What its coefficients are in, such as "log odds of yes". Empty for the target's own units."""
        return ""

    def axis_label(self, name: str) -> str:
        return name

    @abstractmethod
    def methods(self, name: str) -> str:
        """A sentence for the report's methods. One that several targets share is given once."""
