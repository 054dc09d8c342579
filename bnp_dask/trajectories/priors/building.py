"""The prior of a fit, in inner units."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

import numpy as np

from bnp_dask.trajectories.allocation.sticks import StickBreaking
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.inference.state import Prior
from bnp_dask.trajectories.outcomes.base import Outcome, Priors
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, NormalPrior
from bnp_dask.trajectories.parameters.covariance import EFFECTS, EffectPrecision, WishartPrior
from bnp_dask.trajectories.parameters.precision import RESIDUAL, GammaPrior
from bnp_dask.trajectories.parameters.shape import SHAPE, ShapePrior
from bnp_dask.trajectories.priors.file import ClassTarget, Effects, Normal, PriorFile, Residual, Target
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column


def _position(name: str, names: list[str], what: str) -> int:
    found = match_column(name, names)
    if found is None:
        raise InputError(f"The prior names the {what} '{name}', and the formula has: {listed(names)}.")
    return names.index(found)


def _inner_normal(
    outcome: Outcome, mean: np.ndarray, root: np.ndarray, given: dict[int, Normal]
) -> tuple[np.ndarray, np.ndarray]:
    """The inner mean and root of a normal in the user's units, with some terms set by the user.

    The normal is written as a chain of conditionals, shared terms first and given ones next. A given term's
    conditional is replaced, and the others keep theirs, so that they stay weak whatever their units.
    """
    units, size = outcome.units, len(mean)
    order = np.lexsort((~np.isin(np.arange(size), list(given)), ~outcome.shared))
    lower = np.asarray(np.linalg.qr(root[order].T, mode="r")).T
    sds = np.diag(lower).copy()
    innovations = np.linalg.inv(lower / sds)
    offsets = innovations @ mean[order]
    for place, term in enumerate(order):
        if term in given:
            innovations[place], offsets[place], sds[place] = np.eye(size)[place], given[term].mean, given[term].sd
    back, to_inner = np.linalg.inv(innovations)[np.argsort(order)], np.linalg.inv(units.fixed.to_user) / units.scale
    inner_root = np.roll(to_inner @ (back * np.abs(sds)), -outcome.shared.sum(), axis=1)
    return to_inner @ (back @ offsets - units.centre), inner_root


def _normal_prior(outcome: Outcome, normals: list[tuple[np.ndarray, np.ndarray]]) -> NormalPrior:
    means, roots = map(np.array, zip(*normals, strict=True))
    return NormalPrior(means, roots, outcome.n_own)


def _coefficients(outcome: Outcome, common: Target, classes: list[ClassTarget]) -> NormalPrior:
    terms, normals = outcome.units.fixed.terms, []
    weak = outcome.units.fixed.to_user * outcome.units.scale * outcome.family.coefficient_sd
    for k, own in enumerate(classes):
        given, special = ({_position(t, terms, "term"): n for t, n in part.terms.items()} for part in (common, own))
        if clash := [terms[term] for term in special if outcome.shared[term]]:
            raise InputError(f"{clash[0]} is shared, so it cannot have a prior in class {k + 1} alone.")
        normals.append(_inner_normal(outcome, outcome.units.centre, weak, given | special))
    return _normal_prior(outcome, normals)


def _effects(outcome: Outcome, effects: Effects) -> WishartPrior:
    size, dof = outcome.n_effects, outcome.n_effects - 1 + effects.weight
    if [len(row) for row in effects.covariance] == [size] * size and size:
        matrix = np.array(effects.covariance)
        if np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0:
            inner = np.linalg.inv(EffectPrecision.from_user(matrix, outcome.units).mean)
            return WishartPrior(dof * inner[None], np.full(1, dof), effects.fixed)
    raise InputError(
        f"The prior's covariance for {outcome.name} must be symmetric and positive definite, with a row for each "
        f"term of --random: {listed(outcome.units.random.terms) or 'there is none'}."
    )


def _residual(outcome: Outcome, weak: GammaPrior, by_class: list[Residual | None]) -> GammaPrior:
    shapes = np.array([given.weight / 2 if given else weak.shapes[0] for given in by_class])
    rates = [given.weight / 2 * (given.sd / outcome.units.scale) ** 2 if given else weak.rates[0] for given in by_class]
    return replace(weak, shapes=shapes, rates=np.array(rates))


def _shape(outcome: Outcome, priors: Priors, by_class: list[dict[str, Normal]]) -> ShapePrior:
    names = outcome.family.shape_names
    if strangers := {name for given in by_class for name in given} - set(names):
        raise InputError(f"The {outcome.family.name} target {outcome.name} has no {min(strangers)} to set.")
    weak = priors[SHAPE]
    default = [Normal(mean=mean, sd=sd) for mean, sd in zip(weak.means[0], np.diag(weak.roots[0]), strict=True)]
    normals = [[given.get(name, other) for name, other in zip(names, default, strict=True)] for given in by_class]
    means, sds = (np.array([[getattr(one, key) for one in own] for own in normals]) for key in ("mean", "sd"))
    return replace(weak, means=means, roots=sds[..., None] * np.eye(len(names)))


def _of_outcome(outcome: Outcome, common: Target, classes: list[ClassTarget]) -> Priors:
    """The last of the `classes` stands for all those without a prior of their own."""
    priors: Priors = {COEFFICIENTS: _coefficients(outcome, common, classes), **outcome.default_priors()}
    residuals = [own.residual or common.residual for own in classes]
    if RESIDUAL in priors:
        priors[RESIDUAL] = _residual(outcome, priors[RESIDUAL], residuals)
    elif any(residuals):
        raise InputError(f"The {outcome.family.kind} target {outcome.name} has no residual to set.")
    if any(given := [common.shapes | own.shapes for own in classes]):
        priors[SHAPE] = _shape(outcome, priors, given)
    return priors | {EFFECTS: _effects(outcome, common.random)} if common.random else priors


def check_families(recipe: Recipe, file: PriorFile, named: Collection[str]) -> None:
    """A prior's numbers are on the scale of a link, which must not change unasked."""
    for described in chain(file.targets, *file.classes.values()):
        name = recipe.targets[_position(described, recipe.targets, "target")]
        if name not in named and (family := recipe.families[name]).name not in ("gaussian", "binary"):
            raise InputError(
                f"The prior describes {name}, which the data show to be {family.description}. Say what scale the "
                f"prior is on: --family {name}={family.name} for {family.coefficient_scale}, or --continuous {name}."
            )


def given_effects(design: Design, file: PriorFile) -> dict[int, int]:
    """By outcome, the random effects whose covariance the prior describes. The evidence has no say in those."""
    sizes = {_position(name, design.recipe.targets, "target"): own.random for name, own in file.targets.items()}
    return {d: min(len(effects.covariance), design.outcomes[d].n_effects) for d, effects in sizes.items() if effects}


def build_prior(design: Design, file: PriorFile, alpha: float | None = None) -> Prior:
    def by_position(targets: dict) -> dict:
        return {_position(name, design.recipe.targets, "target"): given for name, given in targets.items()}

    common, classes = by_position(file.targets), [by_position(file.classes[k]) for k in sorted(file.classes)]
    outcomes = tuple(
        _of_outcome(outcome, common.get(d, Target()), [own.get(d, ClassTarget()) for own in [*classes, {}]])
        for d, outcome in enumerate(design.outcomes)
    )
    return Prior(StickBreaking(alpha or file.alpha), outcomes, tuple(range(len(classes))))


def with_variances(prior: Prior, residual: str, random: str) -> Prior:
    """Each is "common" or "class". A covariance that the prior fixes is common anyway."""
    outcomes = []
    for priors in map(dict, prior.outcomes):
        if (gamma := priors.get(RESIDUAL)) and residual == "common":
            priors[RESIDUAL] = replace(gamma, common=True)
        if (shape := priors.get(SHAPE)) and residual == "common":
            priors[SHAPE] = replace(shape, means=shape.means[:1], roots=shape.roots[:1], n_own=0)
        if (wishart := priors.get(EFFECTS)) and random == "class" and not wishart.fixed:
            priors[EFFECTS] = replace(wishart, common=False)
        outcomes.append(priors)
    return replace(prior, outcomes=tuple(outcomes))


def prior_from_run(design: Design, run: Posterior, alpha: float | None) -> Prior:
    """Each of an earlier run's bands becomes a band whose prior is that run's posterior."""
    weak, carried, outcomes = build_prior(design, PriorFile(), alpha), run.carried_to(design), []
    for outcome, free, expected in zip(design.outcomes, weak.outcomes, carried.outcomes, strict=True):
        d = run.design.recipe.targets.index(outcome.name)
        priors: Priors = {COEFFICIENTS: _coefficients_from_run(outcome, run, d, free[COEFFICIENTS])}
        if RESIDUAL in free:
            shapes, default = run.strengths[d][RESIDUAL], free[RESIDUAL]
            rates = shapes / expected[RESIDUAL].mean[0]
            priors[RESIDUAL] = replace(
                default, shapes=np.append(shapes, default.shapes), rates=np.append(rates, default.rates)
            )
        if SHAPE in free:
            stored, default = run.model.outcomes[d][SHAPE], free[SHAPE]
            roots = np.linalg.cholesky(stored.covariance[0] + 1e-14 * np.eye(stored.size))
            means, roots = np.vstack([stored.mean[0], default.means]), np.vstack([roots, default.roots])
            kept = slice(1 if default.common else None)
            priors[SHAPE] = replace(default, means=means[kept], roots=roots[kept])
        if EFFECTS in free:
            default, fixed = free[EFFECTS], bool(np.isinf(dofs := run.strengths[d][EFFECTS]).any())
            dofs = np.where(fixed, default.dofs, dofs)
            scales = dofs[:, None, None] * np.linalg.inv(expected[EFFECTS].mean[0])
            priors[EFFECTS] = WishartPrior(np.vstack([scales, default.scales]), np.append(dofs, default.dofs), fixed)
        outcomes.append(priors)
    return replace(weak, outcomes=tuple(outcomes), anchors=tuple(run.grouping.classes.tolist()))


def _coefficients_from_run(outcome: Outcome, run: Posterior, d: int, weak: NormalPrior) -> NormalPrior:
    units = run.design.outcomes[d].units
    means, jitter = run.model.outcomes[d][COEFFICIENTS].to_user(units)[0], 1e-14 * np.eye(outcome.n_terms)
    roots = units.scale * units.fixed.to_user @ np.linalg.cholesky(run.covariances[d] + jitter)
    normals = [_inner_normal(outcome, mean, root, {}) for mean, root in zip(means, roots, strict=True)]
    # A new class is free, but for the shared coefficients, which it has in common with the others.
    own, free = outcome.n_own, (weak.means[0], weak.roots[0])
    mean, root = (np.concatenate([new[:own], old[own:]]) for new, old in zip(free, normals[0], strict=True))
    return _normal_prior(outcome, [*normals, (mean, root)])
