"""The fitted model, as it is stored, and its classes' curves."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bnp_dask.numerics.normal import Z95
from bnp_dask.runs.schema import Stored
from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.inference.state import ByParameter, Expectations
from bnp_dask.trajectories.parameters.base import Basis, Units
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.schema import Entry


def read_recipe(tree: xr.DataTree) -> Recipe:
    families = {o["name"]: FAMILIES[o["family"]](tuple(o["levels"])) for o in schema.OUTCOMES.read(tree)}
    return Recipe(**schema.RECIPE.read(tree), families=families)


@dataclass(frozen=True)
class Posterior:
    """Classes are in the order of their ids."""

    design: Design
    model: Expectations
    counts: np.ndarray
    covariances: tuple[np.ndarray, ...]
    """The corrected ones of each outcome's coefficients."""
    strengths: ByParameter
    """As `Parameter.strength` gives them."""

    def stored(self) -> Stored:
        arrays = {schema.LOG_SHARES.name: self.model.log_shares[0], schema.COUNTS.name: self.counts}
        for d in range(len(self.design.outcomes)):
            arrays |= {f"{d}/{entry.name}": np.asarray(values) for entry, values in self._entries(d).items()}
        outcomes = [
            schema.StoredOutcome(
                name=outcome.name,
                family=outcome.family.name,
                levels=list(outcome.family.levels),
                terms=outcome.units.fixed.terms,
                random_terms=outcome.units.random.terms,
                observed=outcome.n_observed,
            )
            for outcome in self.design.outcomes
        ]
        return {
            schema.VALUES: np.concatenate([values.ravel() for values in arrays.values()]),
            schema.SHAPES: [[name, list(values.shape)] for name, values in arrays.items()],
            schema.RECIPE: {key: getattr(self.design.recipe, key) for key in schema.RECIPE_KEYS},
            schema.OUTCOMES: outcomes,
        }

    def _entries(self, d: int) -> dict[Entry, Any]:
        outcome = self.design.outcomes[d]
        entries = {
            schema.IS_SHARED: outcome.shared,
            schema.TO_USER: outcome.units.fixed.to_user,
            schema.RANDOM_TO_USER: outcome.units.random.to_user,
            schema.CENTRE: outcome.units.centre,
            schema.SCALE: outcome.units.scale,
            schema.CORRECTED: self.covariances[d],
        }
        for name, moments in self.model.outcomes[d].items():
            entries |= {entry: v[0] for entry, v in zip(schema.MOMENTS[name], vars(moments).values(), strict=True)}
            if name in schema.STRENGTHS:
                entries[schema.STRENGTHS[name]] = self.strengths[d][name]
        return entries

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        shapes, recipe = schema.SHAPES.read(tree), read_recipe(tree)
        parts = np.split(schema.VALUES.read(tree), np.cumsum([np.prod(shape, dtype=int) for _, shape in shapes])[:-1])
        arrays = {name: part.reshape(shape) for (name, shape), part in zip(shapes, parts, strict=True)}

        def read(d: int, entry: Entry) -> np.ndarray:
            return arrays[f"{d}/{entry.name}"]

        outcomes, moments, strengths = [], [], []
        for d, stored in enumerate(schema.OUTCOMES.read(tree)):
            fixed = Basis(stored["terms"], read(d, schema.TO_USER))
            random = Basis(stored["random_terms"], read(d, schema.RANDOM_TO_USER))
            units, family = (
                Units(fixed, random, read(d, schema.CENTRE), float(read(d, schema.SCALE))),
                recipe.families[stored["name"]],
            )
            outcomes.append(
                family.summation(stored["name"], family, units, read(d, schema.IS_SHARED) > 0, stored["observed"])
            )
            kinds = outcomes[-1].parameters
            moments.append({name: kinds[name](*(read(d, e)[None] for e in schema.MOMENTS[name])) for name in kinds})
            strengths.append({name: read(d, entry) for name, entry in schema.STRENGTHS.items() if name in kinds})
        model = Expectations(arrays[schema.LOG_SHARES.name][None], tuple(moments))
        covariances = tuple(read(d, schema.CORRECTED) for d in range(len(outcomes)))
        return cls(Design(recipe, tuple(outcomes)), model, arrays[schema.COUNTS.name], covariances, tuple(strengths))

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """In the user's units: their means (class, target, term), and their covariances."""
        means, covariances = [], []
        for outcome, expected, inner in zip(self.design.outcomes, self.model.outcomes, self.covariances, strict=True):
            to_user = outcome.units.scale * outcome.units.fixed.to_user
            means.append(expected[COEFFICIENTS].to_user(outcome.units)[0])
            covariances.append(to_user @ inner @ to_user.T)
        return np.stack(means, axis=1), np.stack(covariances, axis=1)

    def curves(self, values: dict[str, Any], count: int) -> np.ndarray:
        """Each class's mean and 95% band at `count` settings of the predictors: (3, class, target, row).

        `values` has a number or an array for each numeric predictor, dates as time; a category left out is at
        its commonest level.
        """
        recipe, curves = self.design.recipe, []
        x = recipe.predictors(recipe.typical_rows(values, count)).fixed.to_numpy()
        for outcome, expected, covariance in zip(
            self.design.outcomes, self.model.outcomes, self.covariances, strict=True
        ):
            inner, mean = x @ outcome.units.fixed.to_user, expected[COEFFICIENTS].to_user(outcome.units)[0] @ x.T
            sd = outcome.units.scale * np.sqrt(np.maximum(np.vecdot(inner @ covariance, inner), 0))
            curves.append(outcome.family.mean(mean + np.array([0, -Z95, Z95])[:, None, None] * sd))
        return np.stack(curves, axis=2)

    def carried_to(self, design: Design) -> Expectations:
        """This fit, at its means, in the inner units of another design of the same model."""
        by_name = {
            outcome.name: (outcome.units, expected)
            for outcome, expected in zip(self.design.outcomes, self.model.outcomes, strict=True)
        }
        outcomes = []
        for outcome in design.outcomes:
            units, expected = by_name[outcome.name]
            outcomes.append({name: m.from_user(m.to_user(units), outcome.units) for name, m in expected.items()})
        return Expectations(np.log(shares_of(self.counts))[None], tuple(outcomes))
