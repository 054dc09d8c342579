"""Independent draws from the corrected posterior, in the user's units, laid out as one chain for ArviZ."""

from typing import Any

import numpy as np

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


def family_parameters(design: Design, model: Expectations) -> dict[tuple[str, str, str | None], np.ndarray]:
    """By target, name and term: (candidate, class)."""
    by_outcome = zip(design.outcomes, model.outcomes, strict=True)
    return {(o.name, *key): v for o, own in by_outcome for key, v in o.family.reported(o.noise(own)).items()}


def differs_by_class(values: np.ndarray) -> bool:
    return not np.allclose(values, values[:, :1], rtol=1e-7, atol=0)


def stored_draws(design: Design, draws: Expectations, ids: np.ndarray) -> Stored:
    coefficients, spreads, effects = (in_user_units(design, draws, name) for name in (COEFFICIENTS, RESIDUAL, EFFECTS))
    labels = (ids, design.recipe.targets, design.terms, [0], np.arange(len(draws)))
    stored: dict[Any, Any] = dict(zip(schema.DRAW_AXES, labels, strict=True))
    stored[schema.DRAWN_COEFFICIENTS] = np.stack(list(coefficients.values()), axis=2)[None]
    stored[schema.DRAWN_SHARES] = np.exp(draws.log_shares)[None]
    if spreads:
        stored[schema.DRAW_CONTINUOUS] = list(spreads)
        stored[schema.DRAWN_RESIDUAL_SD] = np.stack(list(spreads.values()), axis=2)[None]
    if shapes := family_parameters(design, draws):
        stored[schema.DRAW_SHAPE] = [" ".join(filter(None, key)) for key in shapes]
        stored[schema.DRAWN_SHAPES] = np.stack(list(shapes.values()), axis=2)[None]
    if not effects:
        return stored
    terms = max((outcome.units.random.terms for outcome in design.outcomes), key=len)
    stored |= dict.fromkeys((schema.DRAW_EFFECT, schema.DRAW_OTHER_EFFECT), terms)

    def side_by_side(targets: list[str]) -> np.ndarray:
        by_class = np.zeros((*draws.log_shares.shape, len(targets), len(terms), len(terms)))
        for target in set(targets) & set(effects):  # An effect that a target lacks has no variance.
            size = effects[target].shape[-1]
            by_class[:, :, targets.index(target), :size, :size] = effects[target]
        return by_class

    if set(spreads) & set(effects):
        by_class = side_by_side(list(spreads))
        stored[schema.DRAWN_EFFECTS] = np.einsum("dk,dk...->d...", np.exp(draws.log_shares), by_class)[None]
        if differs_by_class(by_class):
            stored[schema.DRAWN_CLASS_EFFECTS] = by_class[None]
    if discrete := [target for target in effects if target not in spreads]:
        stored |= {schema.DRAW_DISCRETE: discrete, schema.DRAWN_LINK_EFFECTS: side_by_side(discrete)[None]}
    return stored
