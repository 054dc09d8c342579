"""What a likelihood must supply. `docs/architecture.md` shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np


@dataclass(frozen=True)
class TargetColumn:
    """What the centre knows of a target, for choosing its family."""

    name: str
    is_flag: bool
    """It holds only 0 and 1, or two labelled codes."""
    levels: Callable[[], list[str]]
    """Its distinct values in order, up to a limit. Asking costs a round."""


class Predictive(Protocol):
    """The distribution of a new value on each row, in the target's units."""

    def mean(self) -> np.ndarray: ...

    def quantile(self, level: float) -> np.ndarray: ...

    def log_density(self, y: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    kind: ClassVar[str]
    """The word for such a target in `summary.json` and the report."""
    summation: ClassVar[Any]
    """The kind of `Outcome` that sums it over a subject's visits."""
    precedence: ClassVar[int]
    """Of the families that recognise a column, the highest is taken."""
    coefficient_sd: ClassVar[float]
    """Of an inner coefficient's default prior."""
    is_probability: ClassVar[bool] = False
    """Whether its mean is drawn and printed as a chance."""

    levels: tuple[str, ...] = ()
    """The values that it takes, if they are few."""

    @classmethod
    @abstractmethod
    def recognises(cls, column: TargetColumn) -> bool: ...

    @classmethod
    def learn(cls, column: TargetColumn) -> Self:
        return cls()

    @abstractmethod
    def encode(self, name: str, values: Any) -> np.ndarray:
        """An array or a categorical as numbers. A value that the family cannot hold is not finite."""

    @abstractmethod
    def mean(self, linear: np.ndarray) -> np.ndarray:
        """The inverse link."""

    @abstractmethod
    def sample(self, linear: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Values at this linear predictor, with any other parameter at 1."""

    @abstractmethod
    def predictive(self, responsibilities: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Predictive:
        """Given each class's probability and its normal linear predictor, all by (class, row)."""

    @property
    @abstractmethod
    def support(self) -> str:
        """Completes "The target may hold ..."."""

    @property
    def coefficient_scale(self) -> str:
        """What its coefficients are in, such as "log odds of yes". Empty for the target's own units."""
        return ""

    def axis_label(self, name: str) -> str:
        return name

    @abstractmethod
    def methods(self, name: str) -> str:
        """A sentence for the report's methods. One that several targets share is given once."""
