"""Priors in the user's units, from a file or from an earlier run, turned into the inner ones."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from bnp_dask.toml import Table
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.posterior import Posterior
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column

CONTINUOUS_SD, BINARY_SD = 2.0, 3.0
"""Of an inner coefficient: in pooled residual standard deviations, and in log odds."""
PRECISION_SHAPE, PRECISION_RATE = 0.25, 1e-4
EFFECT_SCALE = 0.01

Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Normal(Table):
    """`{mean = 1, sd = 0.5}`, or `{fixed = 0}`."""

    mean: Number
    sd: Annotated[float, Field(ge=0, allow_inf_nan=False)]

    @model_validator(mode="before")
    @classmethod
    def _fixed(cls, given: Any) -> Any:
        return {"mean": given["fixed"], "sd": 0} if isinstance(given, dict) and list(given) == ["fixed"] else given


class Residual(Table):
    """A guess at the residual standard deviation, worth this many visits."""

    sd: Positive
    weight: Positive = 2


class Effects(Table):
    """A guess at the random effects' covariance, worth this many subjects, or its fixed value."""

    covariance: list[list[Number]]
    weight: Positive = 2
    fixed: bool = False


class ClassTarget(Table):
    terms: dict[str, Normal] = Field(default_factory=dict)
    residual: Residual | None = None


class Target(ClassTarget):
    random: Effects | None = None


class PriorFile(Table):
    alpha: Positive = 1.0
    targets: dict[str, Target] = Field(default_factory=dict)
    classes: dict[int, dict[str, ClassTarget]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _numbered_from_one(self) -> "PriorFile":
        if sorted(self.classes) != list(range(1, len(self.classes) + 1)):
            raise ValueError("classes must be numbered 1, 2, 3 and so on, with no gap")
        return self


def _position(name: str, names: list[str], what: str) -> int:
    found = match_column(name, names)
    if found is None:
        raise InputError(f"The prior names the {what} '{name}', and the formula has: {listed(names)}.")
    return names.index(found)


def _root(
    spread: np.ndarray, design: Design, d: int, given: dict[int, Normal], mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inner mean and root of a normal on one target's coefficients, with some terms set by the user.

    `spread` is a root of its covariance in the user's units. The other terms keep their distribution given those,
    so that they stay weak whatever their units.
    """
    order = np.lexsort((~np.isin(np.arange(len(mean)), list(given)), ~design.shared))
    lower = np.asarray(np.linalg.qr(spread[order].T, mode="r")).T
    own_sd = np.diag(lower).copy()
    innovations = np.linalg.inv(lower / own_sd)
    offsets = innovations @ mean[order]
    for place, term in enumerate(order):
        if term in given:
            innovations[place], offsets[place], own_sd[place] = (
                np.eye(len(mean))[place],
                given[term].mean,
                given[term].sd,
            )
    back = np.linalg.inv(innovations)[np.argsort(order)]
    to_inner = np.linalg.inv(design.to_user) / design.scales[d]
    return to_inner @ (back @ offsets - design.centres[d]), np.roll(
        to_inner @ (back * np.abs(own_sd)), -design.shared.sum(), axis=1
    )


def build_prior(design: Design, file: PriorFile, alpha: float | None = None) -> Prior:
    targets, split, size = design.recipe.targets, design.recipe.n_continuous, len(design.random_terms)
    general = {_position(name, targets, "target"): given for name, given in file.targets.items()}
    classes = [
        {_position(name, targets, "target"): given for name, given in file.classes[k].items()}
        for k in sorted(file.classes)
    ]
    shape = (len(classes) + 1, len(targets), len(design.terms))
    means, roots = np.zeros(shape), np.zeros((*shape, shape[-1]))
    shapes, rates = np.full((shape[0], split), PRECISION_SHAPE), np.full((shape[0], split), PRECISION_RATE)
    for k, own in enumerate([*classes, {}]):
        for d, name in enumerate(targets):
            common, mine = general.get(d, Target()), own.get(d, ClassTarget())
            given, special = (
                {_position(t, design.terms, "term"): n for t, n in part.terms.items()} for part in (common, mine)
            )
            if clash := [design.terms[term] for term in special if design.shared[term]]:
                raise InputError(f"{clash[0]} is shared, so it cannot have a prior in class {k + 1} alone.")
            weak = design.to_user * design.scales[d] * (CONTINUOUS_SD if d < split else BINARY_SD)
            means[k, d], roots[k, d] = _root(weak, design, d, given | special, design.centres[d])
            residual = mine.residual or common.residual
            if d >= split and (residual or common.random):
                raise InputError(f"The binary target {name} has neither a residual nor random effects to set.")
            if residual:
                shapes[k, d] = residual.weight / 2
                rates[k, d] = shapes[k, d] * (residual.sd / design.scales[d]) ** 2
    scale, dof = np.tile(EFFECT_SCALE * np.eye(size), (split, 1, 1)), np.full(split, max(size, 1.0))
    fixed = np.zeros(split, bool)
    for d, target in general.items():
        if target.random:
            dof[d], fixed[d] = size - 1 + target.random.weight, target.random.fixed
            scale[d] = dof[d] * design.inner_effects(_covariance(target.random, targets[d], design))[d]
    return Prior(means, roots, shapes, rates, scale, dof, fixed, alpha or file.alpha, design.n_own)


def _covariance(effects: Effects, target: str, design: Design) -> np.ndarray:
    size = len(design.random_terms)
    if [len(row) for row in effects.covariance] == [size] * size and size:
        matrix = np.array(effects.covariance)
        if np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0:
            return matrix
    raise InputError(
        f"The prior's covariance for {target} must be symmetric and positive definite, with a row for each "
        f"term of --random: {listed(design.random_terms) or 'there is none'}."
    )


def prior_from_run(design: Design, run: Posterior, alpha: float | None) -> Prior:
    """Each of an earlier run's classes becomes a class whose prior is that run's posterior."""
    weak, split = build_prior(design, PriorFile(), alpha), design.recipe.n_continuous
    earlier, factors, covariances = run.design, run.factors[0], run.covariances
    user = earlier.user_coefficients(run.model.means[0])
    means, roots = np.zeros_like(user), np.zeros_like(covariances)
    for k, d in np.ndindex(user.shape[:2]):
        spread = np.linalg.cholesky(covariances[k, d] + 1e-14 * np.eye(user.shape[-1]))
        means[k, d], roots[k, d] = _root(earlier.scales[d] * earlier.to_user @ spread, design, d, {}, user[k, d])
    # A new class is free, but for the shared coefficients, which it has in common with the others.
    own, free_means, free_roots = design.n_own, weak.means.copy(), weak.roots.copy()
    free_means[0, :, own:], free_roots[0, :, own:] = means[0, :, own:], roots[0, :, own:]
    return Prior(
        means=np.concatenate([means, free_means]),
        roots=np.concatenate([roots, free_roots]),
        shapes=np.vstack([factors.shapes, weak.shapes]),
        rates=np.vstack([factors.rates * (earlier.scales / design.scales)[:split] ** 2, weak.rates]),
        effect_scale=design.inner_effects(earlier.user_effects(factors.effect_scale)),
        effect_dof=factors.effect_dof,
        effect_fixed=run.effect_fixed,
        alpha=weak.alpha,
        n_own=own,
    )
