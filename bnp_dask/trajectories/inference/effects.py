"""Choosing each outcome's random effects by the evidence: none, a level, a level and a slope, or a whole curve.

The search starts with a level and a slope. Without them bands would soak up the subjects' differences, and hide the
need. They do that to differences in curvature too, so if there are several bands a whole curve is tried.
"""

from collections.abc import Callable

import numpy as np

from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.state import Fits
from bnp_dask.trajectories.parameters.covariance import EFFECTS, EffectPrecision
from bnp_dask.trajectories.parameters.precision import RESIDUAL

TOLERANCE = 0.02
NEW_VARIANCE = 0.1
"""With which an added effect starts, as a part of any residual variance."""

Counts = tuple[int, ...]
"""Of each outcome's random effects."""
Ascents = Callable[[Counts], Ascent]


def _tried(ascents: Ascents, counts: Counts, fits: Fits, d: int, count: int) -> tuple[Counts, Fits]:
    """With so many effects for outcome `d`, if that raises the objective."""
    outcomes, other = [dict(own) for own in fits.expected.outcomes], (*counts[:d], count, *counts[d + 1 :])
    kept, before = min(count, counts[d]), np.linalg.inv(outcomes[d].pop(EFFECTS).mean)
    if count:
        noise = 1 / outcomes[d][RESIDUAL].mean if RESIDUAL in outcomes[d] else np.ones(before.shape[:2])
        covariance = NEW_VARIANCE * noise[..., None, None] * np.eye(count)
        covariance[..., :kept, :kept] = before[..., :kept, :kept]
        outcomes[d][EFFECTS] = EffectPrecision.at(np.linalg.inv(covariance))
    ascent = ascents(other)
    found = ascent.pursue(ascent.start(fits.expected.replace(outcomes=tuple(outcomes))), fits.objective[0], TOLERANCE)
    return (other, found) if found.objective[0] > fits.objective[0] else (counts, fits)


def add_curves(ascents: Ascents, counts: Counts, most: Counts, free: tuple[int, ...], fits: Fits) -> Counts:
    for d in free:
        if counts[d] < most[d] and fits.n_classes > 1:
            counts, fits = _tried(ascents, counts, fits, d, most[d])
    return counts


def drop_needless(ascents: Ascents, counts: Counts, free: tuple[int, ...], fits: Fits) -> tuple[Counts, Fits]:
    """Take each `free` outcome's effects away, a step at a time, for as long as that raises the objective."""
    for d in free:
        before = None
        while counts[d] and counts != before:
            before = counts
            counts, fits = _tried(ascents, counts, fits, d, min(counts[d] - 1, LEVEL_AND_SLOPE))
    return counts, fits
