"""An outcome is one target, with a family and design matrices of its own. The inference sees only this interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.parameters.base import Basis, Factor, Moments, Units
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, Coefficients, NormalPrior
from bnp_dask.trajectories.parameters.covariance import EFFECTS, EffectPrecision, WishartPrior
from bnp_dask.trajectories.parameters.precision import RESIDUAL, GammaPrior, Precision
from bnp_dask.trajectories.parameters.shape import SHAPE, Shape, ShapePrior

PRECISION_SHAPE, PRECISION_RATE = 0.25, 1e-4
EFFECT_SCALE = 0.01
SHAPE_SD = 1.5

Expected = dict[str, Any]
"""An outcome's `Moments`, by the name of their parameter."""
Priors = dict[str, Any]
"""Its `Parameter`s, by the same names."""
Arrays = tuple[np.ndarray, ...]


class Visits(NamedTuple):
    """Subject i has the rows from `offsets[i]` to `offsets[i + 1]`. The predictors are in inner units."""

    offsets: np.ndarray
    x: np.ndarray
    z: np.ndarray
    y: np.ndarray
    """As `Outcome.inner` gives it. A missing target is NaN."""
    offset: np.ndarray
    """The linear predictor at inner coefficients of 0, in the link's units: the centre and any exposure."""


class Pass(Protocol):
    """One outcome's part of a pass. Its arrays are (strip, row, STRIP), a row being one class of one candidate."""

    def score(self, tile: slice, scores: np.ndarray) -> None:
        """Add each subject's expected log likelihood in these strips."""

    def add(self, tile: slice, responsibilities: np.ndarray, sums: Any) -> None:
        """Add the strips just scored to the sums."""


@dataclass(frozen=True)
class Outcome(ABC):
    is_conjugate: ClassVar[bool]
    """Whether its updates are exact, and its part of the objective is a bound."""

    name: str
    family: Family
    units: Units
    shared: np.ndarray
    """By term: whether all classes have one coefficient. The inner basis has those last."""
    n_observed: int
    resolution: float = 0.0
    """The least residual spread that its values can show, in inner units. Like `overlap`, known only to a fit."""
    overlap: np.ndarray | None = None
    """The mean of z x' over the rows, which projects a difference in coefficients on the random effects."""
    log_jacobian: float = 0.0
    """The cohort's sum of `log_jacobians`."""
    n_densities: int = 0
    """Its values that have a density, and not a chance."""
    rough: bool = False
    """Whether it may trade accuracy for speed, as when many candidates are compared."""

    @cached_property
    def n_terms(self) -> int:
        return len(self.units.fixed.terms)

    @cached_property
    def n_effects(self) -> int:
        return len(self.units.random.terms)

    @cached_property
    def n_own(self) -> int:
        return int((~self.shared).sum())

    @property
    def parameters(self) -> dict[str, type[Moments]]:
        """Their names and kinds, the coefficients first."""
        kinds: dict[str, type[Moments]] = {COEFFICIENTS: Coefficients}
        if len(self.family.typical_noise):
            kinds |= {RESIDUAL: Precision} if self.family.has_residual else {SHAPE: Shape}
        return kinds | {EFFECTS: EffectPrecision} if self.n_effects else kinds

    def default_priors(self) -> Priors:
        """Of the parameters besides the coefficients."""
        priors: Priors = {}
        if self.family.has_residual:
            priors[RESIDUAL] = GammaPrior(np.array([PRECISION_SHAPE]), np.array([PRECISION_RATE]), self.resolution**2)
        if SHAPE in self.parameters:
            typical = self.family.typical_noise
            priors[SHAPE] = ShapePrior(
                typical[None], SHAPE_SD * np.eye(len(typical))[None], len(self.family.shape_names)
            )
        if size := self.n_effects:
            priors[EFFECTS] = WishartPrior(EFFECT_SCALE * np.eye(size)[None], np.full(1, float(size)))
        return priors

    def noise(self, expected: Expected) -> np.ndarray:
        """As the family takes it, by (candidate, class, entry)."""
        if RESIDUAL in expected:
            return 2 * np.log(expected[RESIDUAL].to_user(self.units))[..., None]
        return expected[SHAPE].mean if SHAPE in expected else expected[COEFFICIENTS].mean[..., :0]

    def between(self, expected: Expected, random: pd.DataFrame) -> np.ndarray:
        """The variance of subjects' own linear predictors at these rows, by (class, row), under one candidate."""
        z = random[self.units.random.terms].to_numpy(float)
        if not self.n_effects:
            return np.zeros((expected[COEFFICIENTS].mean.shape[1], len(z)))
        return np.maximum(np.vecdot(z @ expected[EFFECTS].to_user(self.units)[0], z), 0)

    def inner(self, values: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Encoded values, as `reduce` takes them."""
        return values

    def log_jacobians(self, values: np.ndarray) -> np.ndarray:
        """What takes each value's log density from the inner units to the data's."""
        return np.zeros_like(values)

    def with_effects(self, count: int) -> Self:
        """With only its first random effects. Their basis is triangular, so it stays orthonormal."""
        random = Basis(self.units.random.terms[:count], self.units.random.to_user[:count, :count])
        overlap = None if self.overlap is None else self.overlap[:count]
        return replace(self, units=replace(self.units, random=random), overlap=overlap)

    def pooled(self, expected: Expected, weights: np.ndarray) -> Expected:
        """Groups of classes as single ones, with weights by (candidate, group, class).

        The scatter of their curves joins the random effects as far as those can show it. The rest joins any residual.
        """
        assert self.overlap is not None
        pooled = {name: moments.pooled(weights) for name, moments in expected.items()}
        gaps = expected[COEFFICIENTS].mean[:, None] - pooled[COEFFICIENTS].mean[:, :, None]
        effects = gaps @ self.overlap.T
        if RESIDUAL in pooled:
            left = np.vecdot(weights, np.vecdot(gaps, gaps) - np.vecdot(effects, effects))
            pooled[RESIDUAL] = Precision.at(1 / (1 / pooled[RESIDUAL].mean + left))
        if self.n_effects:
            scatter = (effects * weights[..., None]).mT @ effects
            pooled[EFFECTS] = EffectPrecision.at(np.linalg.inv(np.linalg.inv(pooled[EFFECTS].mean) + scatter))
        return pooled

    def subject_precisions(self, by_class: np.ndarray, shares: np.ndarray, expected: Expected) -> np.ndarray:
        """How closely a class's subjects gather around its coefficients, from their mean information."""
        return by_class

    @abstractmethod
    def own_effects(self, statistics: Any, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's random effects under each class: means (class, subject, effect), and covariances."""

    @abstractmethod
    def memory(self, n_subjects: int, n_rows: int) -> int:
        """The bytes of its statistics."""

    @abstractmethod
    def reduce(self, visits: Visits) -> Any:
        """The statistics: all that a pass needs of these subjects, in strips."""

    @abstractmethod
    def weights(self, expected: Expected) -> Arrays:
        """The expectations as the kernels take them, by (candidate, class, ...)."""

    @abstractmethod
    def new_sums(self, n_rows: int) -> Arrays:
        """Zeros by (row, ...)."""

    @abstractmethod
    def scratch_size(self, statistics: Any, n_rows: int) -> int:
        """The numbers that a pass touches for each subject, which sets how many it takes at once."""

    @abstractmethod
    def begin_pass(self, statistics: Any, weights: Any, n_strips: int) -> Pass:
        """For tiles of up to so many strips, with weights by (row, ...)."""

    @abstractmethod
    def update_coefficients(self, sums: Any, expected: Expected, prior: NormalPrior) -> Factor:
        """From the sums of a pass, by (candidate, class, ...)."""

    @abstractmethod
    def update_others(self, sums: Any, counts: np.ndarray, expected: Expected, priors: Priors) -> dict[str, Factor]:
        """The optimal factors of the parameters besides the coefficients."""

    @abstractmethod
    def information(
        self, statistics: Any, tile: slice, expected: Expected, responsibilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores (class, subject, entry), and the expected information (class, entry, entry) were classes known.

        `expected` is one candidate, at a point. The entries are the parameters', on their unconstrained scales.
        """

    @abstractmethod
    def linear_predictor(
        self, statistics: Any, expected: Expected, covariance: np.ndarray, rows: Visits, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its mean and variance by (class, row) at new rows, given each row's subject's visits.

        `covariance` is the coefficients'.
        """

    @abstractmethod
    def residuals(
        self, statistics: Any, expected: Expected, rows: Visits, owners: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Standard normal if the model holds, of observed rows under these classes."""
