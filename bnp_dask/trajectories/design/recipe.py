"""From a block's rows to matrices in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.formula import expressions
from bnp_dask.formula.terms import columns_of, model_matrix
from bnp_dask.formula.transforms import Learned
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.outcomes.family import Family
from bnp_storage.labels import match_column
from bnp_storage.stores.block import Block

DAYS = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}


class Predictors(NamedTuple):
    fixed: pd.DataFrame
    shared: np.ndarray
    """By column of `fixed`."""
    random: pd.DataFrame
    exposure: np.ndarray
    """The sum of the offsets."""

    @property
    def are_finite(self) -> np.ndarray:
        """By row."""
        columns = (self.fixed.to_numpy(), self.random.to_numpy(float), self.exposure[:, None])
        return np.logical_and.reduce([np.isfinite(values).all(axis=1) for values in columns])

    def linear(self, coefficients: np.ndarray, family: Family) -> np.ndarray:
        """By (..., row), from the user's coefficients by (..., term)."""
        return coefficients @ self.fixed.to_numpy().T + (self.exposure if family.takes_exposure else 0)


@dataclass(frozen=True)
class Recipe:
    """The formulas, with all that they learned from the cohort."""

    formula: str
    random: str | None
    shared: str | None
    time_unit: str
    time_origin: str | None
    kinds: dict[str, str]
    learned: dict[str, Learned]
    families: dict[str, Family]
    """By target, in the outcomes' order."""
    screens: tuple[Callable[[Block], np.ndarray], ...] = ()
    """Only during a fit. Each marks some subjects, whose targets then count as missing."""

    @cached_property
    def formulas(self) -> Formulas:
        return Formulas(self.formula, self.random, self.shared)

    @property
    def targets(self) -> list[str]:
        return list(self.families)

    @property
    def numeric(self) -> list[str]:
        """The predictors that are numbers or dates."""
        return [name for name in self.formulas.predictors if self.kinds[name] != "category"]

    @property
    def dates(self) -> list[str]:
        return [name for name in self.formulas.predictors if self.kinds[name] == "date"]

    def read(self, resident: Resident) -> Block:
        """The fit's columns under the formula's spelling."""

        def read() -> Block:
            names = {str(match_column(name, resident.site.columns)): name for name in self.kinds}
            block = resident.read(list(names))
            return replace(block, rows=block.rows.rename(columns=names))

        def screen() -> Block:
            block = replace(self, screens=self.screens[:-1]).read(resident)
            aside = self.screens[-1](block)[block.owners]
            blanked = {name: block.rows[name].mask(aside) for name in self.formulas.target_columns}
            return replace(block, rows=block.rows.assign(**blanked)) if aside.any() else block

        return resident.derive(("block", len(self.screens)), screen if self.screens else read)

    def used_rows(self, resident: Resident) -> tuple[pd.DataFrame, np.ndarray]:
        block = self.read(resident)
        frame = self.frame(block)
        used = self.used(frame)
        return (frame, block.owners) if used.all() else (frame[used], block.owners[used])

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

    def predictors(self, frame: pd.DataFrame) -> Predictors:
        formulas = self.formulas
        fixed, owners = model_matrix(formulas.fixed_terms, frame, self.learned)
        shared = np.array([formulas.is_shared(formulas.fixed_terms[term]) for term in owners], bool)
        exposure = sum((expressions.evaluate(node, frame, {}) for node in formulas.offsets), np.zeros(len(frame)))
        return Predictors(fixed, shared, model_matrix(formulas.random_terms, frame, self.learned)[0], exposure)

    def target_values(self, frame: pd.DataFrame) -> np.ndarray:
        """(row, target). A target whose column is absent is missing; an impossible value is infinite."""
        values = np.full((len(frame), len(self.families)), np.nan)
        for d, (name, family) in enumerate(self.families.items()):
            node = self.formulas.targets[name]
            if set(needed := columns_of([node])) <= set(frame):
                numbers = family.encode(name, expressions.evaluate(node, frame, self.learned))
                present = frame[needed].notna().all(axis=1).to_numpy()
                values[present, d] = np.nan_to_num(numbers[present], nan=np.inf, posinf=np.inf, neginf=np.inf)
        return values

    def typical_rows(self, values: dict[str, Any], count: int) -> pd.DataFrame:
        """Rows of predictors at these values. A category with no level given is at its commonest."""
        frame = pd.DataFrame(index=pd.RangeIndex(count))
        for name in self.formulas.predictors:
            value, learned = values.get(name), self.learned.get(f"C({name})")
            if self.kinds[name] != "category" or learned is None:
                frame[name] = value
            else:
                frame[name] = learned["commonest"] if value is None or isinstance(value, float) else value
                frame[name] = frame[name].astype("category")
        return frame

    def no_rows(self) -> pd.DataFrame:
        """With the fit's columns."""
        types = {"number": float, "date": "datetime64[s]", "category": pd.CategoricalDtype(pd.Index([], dtype=str))}
        return pd.DataFrame({name: pd.Series([], dtype=types[kind]) for name, kind in self.kinds.items()})
