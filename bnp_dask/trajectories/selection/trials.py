"""Quick fits of one target under one family, whose evidence is on a scale that all families share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.search import FIRST_SAMPLE, Search
from bnp_dask.trajectories.inference.state import Fits, Prior
from bnp_dask.trajectories.outcomes.column import Profile
from bnp_dask.trajectories.outcomes.family import Family

CYCLES, TOLERANCE = 20, 0.1
EVENTS = 300
LEAST_SPREAD = 0.5
"""In steps. With less, a normal density on the steps would add up to more than 1."""


class Trial(NamedTuple):
    family: Family
    ascent: Ascent
    fits: Fits
    evidence: float
    """A value that has a density counts as the chance of its step."""

    @property
    def n_values(self) -> int:
        return self.ascent.design.outcomes[0].n_observed


@dataclass(frozen=True)
class Trials:
    engine: Engine
    scan: Scan
    design: Design
    """Of all the targets."""
    name: str
    prior_for: Callable[[Design], Prior]
    wanted: int | None

    @property
    def has_effects(self) -> bool:
        return bool(self.design.outcomes[0].units.random.terms)

    @property
    def _profile(self) -> Profile:
        return self.scan.targets.profiles[self.name]

    @property
    def _sample(self) -> int:
        """Larger for a target that few rows have, or a count of rare events."""
        extent, everyone = self._profile.extent, self.engine.cohort.n_subjects
        for_events = EVENTS * everyone / max(extent.total, 1) if self._profile.is_natural else 0
        return int(max(FIRST_SAMPLE * self.scan.rows["used"] / extent.count, for_events))

    def _search(self, family: Family) -> Search:
        step, search = self._profile.step, Search(self.engine, self.design, self.prior_for, self.wanted, self._sample)
        design = self.scan.retargeted(self.design, self.name, family.on_steps(step), search.shards(search.first_size))
        (outcome,) = design.outcomes
        outcome = replace(outcome, resolution=max(outcome.resolution, LEAST_SPREAD * step / outcome.units.scale))
        if self.scan.chooses_effects:
            outcome = outcome.with_effects(LEVEL_AND_SLOPE)
        return replace(search, design=replace(design, outcomes=(outcome,)).rough)

    def _judged(self, family: Family, search: Search, fits: Fits) -> Trial:
        (outcome,), step = search.design.outcomes, self._profile.step
        evidence = fits.objective[0] + outcome.log_jacobian + outcome.n_densities * np.log(step)
        return Trial(family, search.on(search.first_size, (outcome.n_effects,)), fits, float(evidence))

    def fit(self, family: Family, near: Trial | None = None) -> Trial:
        """With one band, or from another trial's bands."""
        search = self._search(family)
        ascent = search.on(search.first_size, (search.design.outcomes[0].n_effects,))
        start = ascent.start(near.fits.expected if near else ascent.prior_start())
        return self._judged(family, search, ascent.climb(start, CYCLES, TOLERANCE))

    def mixture(self, family: Family) -> Trial:
        """With as many bands as a quick search finds."""
        search = self._search(family)
        return self._judged(family, search, search.sketch())
