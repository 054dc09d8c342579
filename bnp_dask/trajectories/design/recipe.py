"""From a block's rows to matrices in the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.formula import expressions
from bnp_dask.formula.terms import columns_of, model_matrix
from bnp_dask.formula.transforms import Learned
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.submodels.follow_up import Refusal, Timeline
from bnp_storage.stores.block import Block, as_array, missing, overlay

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
    constant: Sequence[str] = ()
    """The predictors that have one value for each subject. Given once, it applies to all their visits."""
    traits: dict[str, str] = field(default_factory=dict)
    """The kinds of the subjects' own variables that the submodels use."""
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

        read = partial(resident.read, list(self.kinds), traits=list(self.traits))

        def screen() -> Block:
            block = replace(self, screens=self.screens[:-1]).read(resident)
            aside = self.screens[-1](block)[block.owners]
            blanked = {name: block.rows[name].mask(aside) for name in self.formulas.target_columns}
            return replace(block, rows=block.rows.assign(**blanked)) if aside.any() else block

        return resident.derive(("block", len(self.screens)), screen if self.screens else read)

    def used_rows(self, resident: Resident) -> tuple[pd.DataFrame, np.ndarray]:
        block = self.read(resident)
        frame = self.frame(block)
        key = ("used", len(self.screens), len(self.constant), *sorted(self.formulas.predictors))
        used = resident.derive(key, partial(self.used, frame))
        return (frame, block.owners) if used.all() else (frame[used], block.owners[used])

    def frame(self, block: Block, first_visits: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows, with dates as time since the origin. `first_visits` stands in for the block's own."""
        rows = self.filled(block, block).rows
        for name in self.dates:
            if self.time_origin:
                origin = block.first_values(self.time_origin)[block.owners]
            else:
                firsts = self.first_visits(block) if first_visits is None else first_visits
                origin = firsts[name].to_numpy()[block.owners]
            rows[name] = (rows[name] - origin) / pd.Timedelta(days=DAYS[self.time_unit])
        return rows

    def filled(self, block: Block, source: Block) -> Block:
        """With its constant predictors' gaps filled in from the same subjects in `source`."""
        rows = block.rows.copy(deep=False)
        for name in self.constant:
            if rows[name].hasnans:
                own = source.first_values(name)
                own = overlay(own, source.traits[name], name) if name in source.traits else own
                rows[name] = overlay(as_array(rows[name]), own[block.owners], name)
        return replace(block, rows=rows)

    def timeline(self, block: Block, time: str | None, refusal: Refusal) -> Timeline:
        frame, traits = self.frame(block), pd.DataFrame(block.traits, pd.RangeIndex(len(block)))
        used, first, last = self.used(frame), *np.full((2, len(block)), np.nan)
        times = frame[time].to_numpy(float)[used] if time else np.zeros(used.sum())
        np.fmin.at(first, block.owners[used], times)
        np.fmax.at(last, block.owners[used], times)
        for name in (name for name, kind in self.traits.items() if kind == "date"):
            origin = block.first_values(self.time_origin) if self.time_origin else self.first_visits(block)[time]
            traits[name] = (traits[name] - origin) / pd.Timedelta(days=DAYS[self.time_unit])
        return Timeline(traits, first, last, refusal)

    def used_terms(self, resident: Resident) -> tuple[np.ndarray, np.ndarray]:
        """The fixed effects' matrix on the rows in use, and where each subject begins in it."""
        frame, owners = self.used_rows(resident)
        return self.predictors(frame).fixed.to_numpy(), np.flatnonzero(np.diff(owners, prepend=-1))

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
        return pd.DataFrame({name: missing(kind, 0) for name, kind in self.kinds.items()})
