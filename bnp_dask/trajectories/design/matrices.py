"""From the user's units to each outcome's inner ones, in which a change of units changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.outcomes.base import Outcome, Visits
from bnp_dask.trajectories.parameters.base import Basis
from bnp_dask.trajectories.submodels.follow_up import Refusal
from bnp_dask.trajectories.submodels.model import Joint, Subjects
from bnp_storage.io.digests import digest
from bnp_storage.stores.block import Block


class Rows(NamedTuple):
    outcomes: list[Visits]
    usable: np.ndarray
    """Which rows have all their predictors. The others have no targets."""
    values: np.ndarray
    """(row, target), encoded."""
    subjects: Subjects | None = None
    """If the design has submodels."""

    @property
    def observed(self) -> np.ndarray:
        """(subject, outcome): the visits with a value."""
        seen = np.column_stack([~np.isnan(visits.y) for visits in self.outcomes])
        return np.diff(np.pad(seen, ((1, 0), (0, 0))).cumsum(axis=0)[self.outcomes[0].offsets], axis=0)


@dataclass(frozen=True)
class Design:
    recipe: Recipe
    outcomes: tuple[Outcome, ...]
    joint: Joint | None = None

    @cached_property
    def plain(self) -> Self:
        """Of the visits alone, with every subject counting once."""
        return replace(self, joint=None) if self.joint else self

    def subjects(self, block: Block, refusal: Refusal) -> Subjects:
        assert self.joint is not None
        submodels = self.joint.submodels
        return submodels.subjects(block, self.recipe.timeline(block, submodels.time, refusal))

    def informed(self, block: Block, rows: Rows) -> np.ndarray:
        """Which subjects have a usable visit, or else the predictors of their class."""
        seen, membership = np.asarray(rows.observed.any(axis=1)), self.joint and self.joint.submodels.membership
        return seen | membership.complete(block) if membership and membership.names else seen

    @cached_property
    def version(self) -> int:
        """The same for two designs that give a shard the same statistics."""
        units = [outcome.units for outcome in self.outcomes]
        arrays = [part for u in units for part in (u.fixed.to_user, u.random.to_user, u.centre, np.float64(u.scale))]
        text = b"".join(part.tobytes() for part in arrays) + repr(self.recipe.families).encode()
        return int(digest(text), 16) + len(self.recipe.screens)

    @property
    def is_conjugate(self) -> bool:
        """Whether the objective is a lower bound on the evidence, which no step can lower."""
        return all(outcome.is_conjugate for outcome in self.outcomes)

    @property
    def takes_quadrature(self) -> bool:
        return any(outcome.n_effects and not outcome.is_conjugate for outcome in self.outcomes)

    @property
    def objective_name(self) -> str:
        return "ELBO" if self.is_conjugate else "log evidence"

    @cached_property
    def rough(self) -> Self:
        return (
            self if self.is_conjugate else replace(self, outcomes=tuple(replace(o, rough=True) for o in self.outcomes))
        )

    @property
    def unscreened(self) -> Self:
        return replace(self, recipe=replace(self.recipe, screens=()))

    def with_effects(self, counts: Sequence[int]) -> Self:
        """With so many of each outcome's random effects."""
        return replace(self, outcomes=tuple(o.with_effects(n) for o, n in zip(self.outcomes, counts, strict=True)))

    @property
    def terms(self) -> list[str]:
        """The fixed effects', which the one formula gives every outcome."""
        return self.outcomes[0].units.fixed.terms

    @property
    def log_jacobian(self) -> float:
        """What takes a log density of the whole cohort from the inner units to the data's."""
        return sum(outcome.log_jacobian for outcome in self.outcomes)

    def rows(self, block: Block, first_visits: pd.DataFrame | None = None) -> Rows:
        frame = self.recipe.frame(block, first_visits)
        predictors, targets = self.recipe.predictors(frame), self.recipe.target_values(frame)
        (fixed, _, random, _), usable = predictors, self.recipe.complete(frame) & predictors.are_finite
        made: dict[tuple, np.ndarray] = {}

        def inner(matrix: pd.DataFrame, basis: Basis) -> np.ndarray:
            if (key := (*basis.terms, basis.to_user.tobytes())) not in made:  # Outcomes often share one.
                made[key] = np.where(usable[:, None], matrix[basis.terms].to_numpy(), 0) @ basis.to_user
            return made[key]

        outcomes = []
        for outcome, values in zip(self.outcomes, targets.T, strict=True):
            units = outcome.units
            with np.errstate(invalid="ignore"):
                offset = np.where(usable, predictors.linear(units.centre, outcome.family), 0)
            y = outcome.inner(np.where(usable & np.isfinite(values), values, np.nan), offset)
            outcomes.append(Visits(block.offsets, inner(fixed, units.fixed), inner(random, units.random), y, offset))
        return Rows(outcomes, usable, targets, self.subjects(block, block.error) if self.joint else None)
