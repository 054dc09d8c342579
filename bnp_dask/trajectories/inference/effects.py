"""Choosing each outcome's random effects by the evidence: a level and a slope, a level, or none.

The search starts with both. Without them classes would soak up the subjects' differences, and hide the need.
"""

from collections.abc import Callable

import numpy as np

from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.state import Expectations, Fits
from bnp_dask.trajectories.parameters.covariance import EFFECTS, EffectPrecision

TOLERANCE = 0.02

Counts = tuple[int, ...]
"""Of each outcome's random effects."""


def _without_last(model: Expectations, d: int) -> Expectations:
    own = dict(model.outcomes[d])
    covariance = np.linalg.inv(own.pop(EFFECTS).mean)[..., :-1, :-1]
    if covariance.size:
        own[EFFECTS] = EffectPrecision.at(np.linalg.inv(covariance))
    return model.replace(outcomes=(*model.outcomes[:d], own, *model.outcomes[d + 1 :]))


def drop_needless(
    with_effects: Callable[[Counts], Ascent], counts: Counts, free: tuple[int, ...], fits: Fits
) -> tuple[Counts, Fits]:
    """Take away each `free` outcome's last effect for as long as that raises the ELBO."""
    for d in free:
        while counts[d]:
            ascent = with_effects(fewer := (*counts[:d], counts[d] - 1, *counts[d + 1 :]))
            found = ascent.pursue(ascent.start(_without_last(fits.expected, d)), fits.elbo[0], TOLERANCE)
            if found.elbo[0] <= fits.elbo[0]:
                break
            counts, fits = fewer, found
    return counts, fits
