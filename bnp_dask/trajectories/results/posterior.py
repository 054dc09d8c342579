"""The fitted model, as it is stored, and its classes' curves."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bnp_dask.numerics.normal import Z95
from bnp_dask.runs.schema import Stored
from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Predictors, Recipe
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.state import ByParameter, Expectations
from bnp_dask.trajectories.outcomes.base import Expected, Outcome
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.parameters.base import Basis, Units
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.schema import Entry
from bnp_dask.trajectories.submodels.model import Joint


def read_recipe(tree: xr.DataTree) -> Recipe:
    return Recipe(**schema.RECIPE.read(tree), families={o["name"]: _family(o) for o in schema.OUTCOMES.read(tree)})


def _family(stored: schema.StoredOutcome) -> Family:
    learned: dict[str, Any] = {"levels": stored["levels"], **stored["learned"]}
    return FAMILIES[stored["family"]](**{k: tuple(v) if isinstance(v, list) else v for k, v in learned.items()})


def mean_curves(outcome: Outcome, expected: Expected, at: Predictors, shifts: np.ndarray | float = 0.0) -> np.ndarray:
    """By (..., band, row): the mean over a band's subjects, in the target's units. `shifts` are in the link's."""
    linear = at.linear(expected[COEFFICIENTS].to_user(outcome.units)[0], outcome.family) + shifts
    return outcome.family.mean(linear, outcome.between(expected, at.random), outcome.noise(expected)[0, :, None])


@dataclass(frozen=True)
class Posterior:
    """Classes are in the order of their ids, and bands in the order of theirs. `model` has the bands."""

    design: Design
    model: Expectations
    counts: np.ndarray
    covariances: tuple[np.ndarray, ...]
    """The corrected ones of each outcome's coefficients."""
    strengths: ByParameter
    """As `Parameter.strength` gives them."""
    grouping: Grouping
    class_covariances: tuple[np.ndarray, ...]

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.design, self.model, self.grouping)

    @property
    def band_shares(self) -> np.ndarray:
        return shares_of(self.counts)

    @property
    def shares(self) -> np.ndarray:
        return self.grouping.total(self.band_shares)

    @property
    def weights(self) -> np.ndarray:
        """(class, band)"""
        return self.grouping.weights(self.band_shares)

    def of_bands(self) -> Self:
        """With each band as a class."""
        return replace(self, grouping=Grouping.one_each(len(self.counts)), class_covariances=self.covariances)

    def stored(self) -> Stored:
        arrays = {schema.LOG_SHARES.name: self.model.log_shares[0], schema.COUNTS.name: self.counts}
        arrays[schema.CLASSES.name] = self.grouping.classes
        for d in range(len(self.design.outcomes)):
            arrays |= {f"{d}/{entry.name}": np.asarray(values) for entry, values in self._entries(d).items()}
        outcomes = [
            schema.StoredOutcome(
                name=outcome.name,
                family=outcome.family.name,
                levels=list(outcome.family.levels),
                learned={key: value for key, value in asdict(outcome.family).items() if key != "levels"},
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
            schema.JOINT: self.design.joint and self.design.joint.to_json(),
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
            schema.OF_CLASSES: self.class_covariances[d],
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
        of_bands, of_classes = (
            tuple(read(d, entry) for d in range(len(outcomes))) for entry in (schema.CORRECTED, schema.OF_CLASSES)
        )
        grouping, joint = Grouping(arrays[schema.CLASSES.name].astype(int)), schema.JOINT.read(tree)
        design = Design(
            recipe, tuple(outcomes), Joint.from_json(joint, grouping.classes, model.log_shares[0]) if joint else None
        )
        return cls(design, model, arrays[schema.COUNTS.name], of_bands, tuple(strengths), grouping, of_classes)

    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Their means and standard deviations by (class, target, term), in the user's units."""
        means, variances = [], []
        for outcome, expected, inner in zip(
            self.design.outcomes, self.model.outcomes, self.class_covariances, strict=True
        ):
            to_user = outcome.units.scale * outcome.units.fixed.to_user
            means.append(self.weights @ expected[COEFFICIENTS].to_user(outcome.units)[0])
            variances.append(np.vecdot(to_user @ inner, to_user))
        return np.stack(means, axis=1), np.sqrt(np.maximum(np.stack(variances, axis=1), 0))

    def curves(self, values: dict[str, Any], count: int) -> np.ndarray:
        """Each class's mean and 95% interval at `count` settings of the predictors: (3, class, target, row).

        `values` has a number or an array for each numeric predictor, dates as time; a category left out is at
        its commonest level.
        """
        recipe, curves = self.design.recipe, []
        at = recipe.predictors(recipe.typical_rows(values, count))
        for outcome, expected, covariance in zip(
            self.design.outcomes, self.model.outcomes, self.class_covariances, strict=True
        ):
            inner = at.fixed.to_numpy() @ outcome.units.fixed.to_user
            sd = outcome.units.scale * np.sqrt(np.maximum(np.vecdot(inner @ covariance, inner), 0))
            shifts = np.array([0, -Z95, Z95])[:, None, None] * sd[self.grouping.classes]
            curves.append(self.weights @ mean_curves(outcome, expected, at, shifts))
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
        return Expectations(np.log(self.band_shares)[None], tuple(outcomes))
