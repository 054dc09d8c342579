"""From a block's rows to numbers: first in the user's units, then standardised and orthogonalised."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.trajectories import expressions
from bnp_dask.trajectories.formula import Formulas, model_matrix
from bnp_dask.trajectories.transforms import Learned, level_names
from bnp_storage.block import Block
from bnp_storage.errors import InputError

DAYS = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}


@dataclass(frozen=True)
class Visits:
    """Rows of predictors, random-effect predictors and targets. A missing target is NaN."""

    offsets: np.ndarray
    x: np.ndarray
    z: np.ndarray
    y: np.ndarray

    @property
    def observed(self) -> np.ndarray:
        """Which subjects have any target."""
        return np.diff(np.append(0, np.cumsum(~np.isnan(self.y).all(axis=1)))[self.offsets]) > 0


@dataclass(frozen=True)
class Recipe:
    """The formulas with all that they learned from the cohort. Plain data, stored as JSON."""

    formula: str
    random: str | None
    shared: str | None
    time_unit: str
    time_origin: str | None
    kinds: dict[str, str]
    learned: dict[str, Learned]
    binary: dict[str, list[str]]
    """For each binary target, the values that count as 0 and as 1."""
    screens: tuple[Callable[[Block], np.ndarray], ...] = ()
    """Only during a fit. Each marks some subjects, whose targets then count as missing."""

    @cached_property
    def formulas(self) -> Formulas:
        return Formulas(self.formula, self.random, self.shared)

    @cached_property
    def target_nodes(self) -> list[expressions.Node]:
        """Continuous targets come first."""
        return sorted(self.formulas.targets, key=lambda node: node.text in self.binary)

    @property
    def targets(self) -> list[str]:
        return [node.text for node in self.target_nodes]

    @property
    def n_continuous(self) -> int:
        return len(self.targets) - len(self.binary)

    @property
    def dates(self) -> list[str]:
        return [name for name in self.formulas.predictors if self.kinds[name] == "date"]

    def frame(self, block: Block, first_visits: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows, with dates as time since the origin. `first_visits` stands in for the block's own."""
        rows = block.rows.copy(deep=False)
        for name in self.dates:
            if self.time_origin:
                origin = block.rows[self.time_origin].groupby(block.owners).transform("first")
            else:
                firsts = self.first_visits(block) if first_visits is None else first_visits
                origin = firsts[name].to_numpy()[block.owners]
            rows[name] = (rows[name] - origin) / pd.Timedelta(days=DAYS[self.time_unit])
        return rows

    def first_visits(self, block: Block) -> pd.DataFrame:
        return block.rows[self.dates].groupby(block.owners).min().reindex(range(len(block)))

    def complete(self, frame: pd.DataFrame) -> np.ndarray:
        return frame[self.formulas.predictors].notna().all(axis=1).to_numpy()

    def used(self, frame: pd.DataFrame) -> np.ndarray:
        return self.complete(frame) & frame[self.formulas.target_columns].notna().any(axis=1).to_numpy()

    def predictors(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
        """The fixed-effect matrix as typed, which of its columns are shared, and the random-effect matrix."""
        formulas = self.formulas
        x, owners = model_matrix(formulas.typed_terms, frame, self.learned)
        shared = np.array([formulas.is_shared(formulas.typed_terms[term]) for term in owners], bool)
        return x, shared, model_matrix(formulas.random_terms, frame, self.learned)[0]

    def target_values(self, frame: pd.DataFrame) -> np.ndarray:
        """(row, target). A target whose column is absent is missing; an impossible value is infinite."""
        values = np.full((len(frame), len(self.targets)), np.nan)
        for d, node in enumerate(self.target_nodes):
            needed = [inner.column for inner in node.walk() if inner.column]
            if not set(needed) <= set(frame):
                continue
            raw: Any = expressions.evaluate(node, frame, self.learned)
            if node.text in self.binary:
                codes = level_names(raw).set_categories(self.binary[node.text]).codes
                raw = np.where(codes < 0, np.inf, codes)
            elif isinstance(raw, pd.Categorical):
                raise InputError(f"The target {node.text} holds text. If it has two values, pass --binary {node.text}.")
            present = frame[needed].notna().all(axis=1).to_numpy()
            values[present, d] = np.nan_to_num(raw[present], nan=np.inf, posinf=np.inf, neginf=np.inf)
        return values


@dataclass(frozen=True)
class Design:
    """Inside, predictors are orthonormal with the shared ones last, and a target is its pooled residual.

    So the user's coefficients are `centres + scales * (to_user @ inner coefficients)`.
    """

    recipe: Recipe
    terms: list[str]
    shared: np.ndarray
    random_terms: list[str]
    to_user: np.ndarray
    random_to_user: np.ndarray
    centres: np.ndarray
    scales: np.ndarray
    observed: np.ndarray

    @property
    def unscreened(self) -> "Design":
        return replace(self, recipe=replace(self.recipe, screens=()))

    @property
    def n_own(self) -> int:
        return int((~self.shared).sum())

    @property
    def log_jacobian(self) -> float:
        """What takes a log density of the whole cohort from the inner units to the data's."""
        return -float(self.observed @ np.log(self.scales))

    def visits(self, block: Block, first_visits: pd.DataFrame | None = None) -> tuple[Visits, np.ndarray]:
        """The rows in inner units, and which have all their predictors. The others have no targets."""
        frame = self.recipe.frame(block, first_visits)
        fixed, _, random = self.recipe.predictors(frame)
        x, z, y = fixed.to_numpy(), random.to_numpy(), self.recipe.target_values(frame)
        usable = self.recipe.complete(frame) & np.isfinite(x).all(axis=1) & np.isfinite(z).all(axis=1)
        x, z = np.where(usable[:, None], x, 0), np.where(usable[:, None], z, 0)
        y = np.where(usable[:, None] & np.isfinite(y), (y - x @ self.centres.T) / self.scales, np.nan)
        return Visits(block.offsets, x @ self.to_user, z @ self.random_to_user, y), usable

    def user_coefficients(self, inner: np.ndarray) -> np.ndarray:
        """Of an array (..., target, term)."""
        return self.centres + self.scales[:, None] * (inner @ self.to_user.T)

    def inner_coefficients(self, user: np.ndarray) -> np.ndarray:
        return ((user - self.centres) / self.scales[:, None]) @ np.linalg.inv(self.to_user).T

    def user_effects(self, inner: np.ndarray) -> np.ndarray:
        """Of random-effect covariances (..., continuous target, term, term)."""
        scales = self.scales[: self.recipe.n_continuous, None, None]
        return scales**2 * (self.random_to_user @ inner @ self.random_to_user.T)

    def inner_effects(self, user: np.ndarray) -> np.ndarray:
        back = np.linalg.inv(self.random_to_user)
        return back @ user @ back.T / self.scales[: self.recipe.n_continuous, None, None] ** 2
