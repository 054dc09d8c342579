"""Errors that name the row at fault, by its subject and predictors. Their public text names none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from bnp_dask.formula.expressions import Node
from bnp_dask.formula.terms import columns_of
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.targets import numbers_of
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block

PREDICTORS_SHOWN = 3


@dataclass(frozen=True)
class RowChecks:
    recipe: Recipe
    frame: pd.DataFrame
    owners: np.ndarray
    with_ids: Callable[[], Block]

    def _refuse(self, row: int, nodes: list[Node], problem: str) -> NoReturn:
        block, owner = self.with_ids(), self.owners[row]
        shown = dict.fromkeys([*self.recipe.formulas.predictors[:PREDICTORS_SHOWN], *columns_of(nodes)])
        cells = self.frame.iloc[row][list(shown)]
        said = ", ".join(f"{name} = {format(v, '.12g' * isinstance(v, float))}" for name, v in cells.items())
        place = f"subject {block.subjects[owner]}" + f" at {block.sites[owner]}" * bool(block.sites[owner])
        raise InputError(f"The row of {place} with {said}: {problem}", problem)

    def of_targets(self, values: np.ndarray) -> None:
        """As `Recipe.target_values` gives them."""
        for row, d in np.argwhere(np.isinf(values))[:1]:
            name = self.recipe.targets[d]
            family, remedy = self.recipe.families[name], "Correct the value, or fit with another --family."
            problem = f"The target {name} may hold {family.support}, since its family is {family.name}. {remedy}"
            if not np.isfinite(numbers_of(self.recipe, self.frame.iloc[[row]]).get(name, 0)):
                problem = undefined(name)
            self._refuse(row, [self.recipe.formulas.targets[name]], problem)

    def of_exposure(self, exposure: np.ndarray) -> None:
        offsets = self.recipe.formulas.offsets
        for row in np.flatnonzero(~np.isfinite(exposure))[:1]:
            problem = "is infinite or undefined. An exposure must be above 0: correct it, or leave the row out."
            self._refuse(row, offsets, f"{' + '.join(node.text for node in offsets)} {problem}")


def undefined(name: str) -> str:
    return f"{name} is infinite or undefined on some rows, as a logarithm of 0 is. Change the formula."
