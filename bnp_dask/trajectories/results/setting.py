"""Where curves are drawn: along the time axis, with the other predictors held at stated values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bnp_dask.trajectories.design.recipe import Predictors, Recipe
from bnp_dask.trajectories.results import schema
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column

POINTS = 50


def _categories(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """The levels of each predictor that is text, or a number inside `C()`."""
    found = {name: recipe.learned[f"C({name})"] for name in recipe.kinds if f"C({name})" in recipe.learned}
    for node in (node for factor in recipe.formulas.factors for node in factor.walk()):
        if node.transform == "C" and (column := node.arguments[0].column):
            found[column] = recipe.learned[node.text]
    return found


@dataclass(frozen=True)
class Setting:
    """The predictor along the horizontal axis, if there is a numeric one, and the values of the others."""

    recipe: Recipe
    time: str | None
    held: dict[str, Any]
    ranges: dict[str, dict[str, float]]
    summarised: bool
    """The stored summary of the data runs along this same predictor."""

    @classmethod
    def of(
        cls, recipe: Recipe, tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None
    ) -> Self:
        ranges: Any = schema.RANGES.read(tree)
        stored, categories = schema.TIME.read(tree), _categories(recipe)
        along = match_column(time, ranges) if time else stored
        if time and not along:
            raise InputError(f"--time {time} is not a numeric predictor. There are: {listed(ranges) or 'none'}.")
        others = [name for name in recipe.formulas.predictors if name != along]
        held = {n: categories[n]["commonest"] if n in categories else ranges[n]["mean"] for n in others}
        for typed, value in (at or {}).items():
            if (name := match_column(typed, others)) is None:
                raise InputError(f"--at {typed} is not a predictor that can be held: {listed(others) or 'none is'}.")
            held[name] = _checked(name, value, categories.get(name))
        return cls(recipe, along, held, ranges, along == stored)

    def grid(self, span: Any = None, points: int = POINTS) -> np.ndarray:
        """Times across `span`, or across the cohort's range. A time inside `C()` has only its levels."""
        if self.time is None:
            return np.zeros(1)
        low, high = (self.ranges[self.time][end] for end in ("low", "high")) if span is None else span
        if (learned := _categories(self.recipe).get(self.time)) is None:
            return np.linspace(low, high, points)
        levels = np.sort(np.array(learned["levels"], float))
        return levels[(low - 1e-9 <= levels) & (levels <= high + 1e-9)]

    def after(self, last: float, gap: float, count: int) -> np.ndarray:
        """The next times, a `gap` apart or at the next levels."""
        if self.time in _categories(self.recipe):
            return np.setdiff1d(self.grid((last, np.inf)), [last])[:count]
        return last + gap * np.arange(1, count + 1)

    def values(self, times: np.ndarray) -> dict[str, Any]:
        held = {name: np.asarray(value, float) if name in self.ranges else value for name, value in self.held.items()}
        return held | ({self.time: times} if self.time else {})

    def predictors(self, times: np.ndarray) -> Predictors:
        with np.errstate(all="ignore"):  # a rounded range may reach the 0 of a logarithm
            return self.recipe.predictors(self.recipe.typical_rows(self.values(times), len(times)))


def _checked(name: str, value: Any, category: dict[str, Any] | None) -> Any:
    if category:
        if str(value) not in category["levels"]:
            raise InputError(f"--at {name}={value} is not one of its levels: {listed(category['levels'])}.")
        return str(value)
    try:
        return np.asarray_chkfinite(float(value)).item()
    except ValueError:
        raise InputError(f"--at {name}={value} needs a number.") from None
