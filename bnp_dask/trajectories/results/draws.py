"""Independent draws from the corrected posterior, in the user's units, laid out as one chain for ArviZ."""

from typing import Any

import numpy as np
import xarray as xr

from bnp_dask.runs.schema import Stored
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.results import schema

N_DRAWS = 1000


def in_user_units(design: Design, model: Expectations, parameter: str) -> dict[str, np.ndarray]:
    """By target that has such a parameter: (candidate, class, ...)."""
    by_outcome = zip(design.outcomes, model.outcomes, strict=True)
    return {outcome.name: own[parameter].to_user(outcome.units) for outcome, own in by_outcome if parameter in own}


def stored_draws(design: Design, draws: Expectations, ids: np.ndarray) -> Stored:
    coefficients, spreads, effects = (in_user_units(design, draws, name) for name in (COEFFICIENTS, RESIDUAL, EFFECTS))
    labels = (ids, design.recipe.targets, design.terms, [0], np.arange(len(draws)))
    stored: dict[Any, Any] = dict(zip(schema.DRAW_AXES, labels, strict=True))
    stored[schema.DRAWN_COEFFICIENTS] = np.stack(list(coefficients.values()), axis=2)[None]
    stored[schema.DRAWN_SHARES] = np.exp(draws.log_shares)[None]
    if spreads:
        stored[schema.DRAW_CONTINUOUS] = list(spreads)
        stored[schema.DRAWN_RESIDUAL_SD] = np.stack(list(spreads.values()), axis=2)[None]
    if effects:
        terms = max((outcome.units.random.terms for outcome in design.outcomes), key=len)
        stored |= dict.fromkeys((schema.DRAW_EFFECT, schema.DRAW_OTHER_EFFECT), terms)
        stored[schema.DRAWN_EFFECTS] = np.stack([values[:, 0] for values in effects.values()], axis=1)[None]
    return stored


def read_draws(tree: xr.DataTree, design: Design, count: int) -> Expectations:
    """The first of them, in inner units."""
    shares, outcomes = schema.DRAWN_SHARES.read(tree)[0, :count], []

    def read(parameter: str, target: str) -> np.ndarray:
        if parameter == COEFFICIENTS:
            return schema.DRAWN_COEFFICIENTS.labelled(tree).sel(target=target).to_numpy()[0, :count]
        variable = schema.DRAWN_RESIDUAL_SD if parameter == RESIDUAL else schema.DRAWN_EFFECTS
        values = variable.labelled(tree).sel(continuous=target).to_numpy()[0, :count]
        return values if parameter == RESIDUAL else values[:, None].repeat(shares.shape[1], axis=1)

    for outcome in design.outcomes:
        kinds = outcome.parameters.items()
        outcomes.append({name: kind.from_user(read(name, outcome.name), outcome.units) for name, kind in kinds})
    return Expectations(np.log(shares), tuple(outcomes))
