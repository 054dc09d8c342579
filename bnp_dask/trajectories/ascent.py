"""Coordinate ascent for a batch of candidates, sped up by extrapolation. The ELBO never falls."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.trajectories import centre, local
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import Expectations, Factors, Fits, Totals

ROUNDING = 1e-11
LONGEST_LEAP = 200.0
STANDSTILL = 1e-3
"""A step that gains only this part of the tolerance ends its cycle."""


@dataclass(frozen=True)
class Ascent:
    engine: Engine
    shards: list[Shard]
    design: Design
    prior: Prior
    sites: dict[str, np.ndarray] | None = None
    """Which candidates see each site's subjects. By default all do."""

    @property
    def n_subjects(self) -> int:
        return sum(shard.n_subjects for shard in self.shards)

    def _for(self, candidates: np.ndarray) -> "Ascent":
        sites = self.sites and {site: seen[candidates] for site, seen in self.sites.items()}
        return Ascent(self.engine, self.shards, self.design, self.prior, sites)

    def weigh(self, model: Expectations) -> Totals:
        sums = self.engine.total(local.weigh_subjects, self.shards, self.design, local.weights_of(model), self.sites)
        return local.totals_of(sums, model)

    def start(self, model: Expectations) -> Fits:
        """From a guess at the parameters."""
        return self.evaluate(centre.global_step(self.weigh(model), model, self.prior))

    def evaluate(self, factors: Factors) -> Fits:
        model = centre.expectations(factors, self.prior)
        totals = self.weigh(model)
        elbo = totals.evidence - centre.divergence(factors, model, self.prior)
        return Fits(factors, totals, elbo, np.zeros(len(elbo), bool))

    def _update(self, fits: Fits) -> Factors:
        return centre.global_step(fits.totals, centre.expectations(fits.factors, self.prior), self.prior)

    def step(self, fits: Fits) -> Fits:
        """With random effects, moving the coefficients and the variances at once can overshoot, though seldom.

        Then they take turns, which is plain coordinate ascent.
        """
        moved = self.evaluate(self._update(fits))
        fallen = np.flatnonzero(moved.elbo < fits.elbo - ROUNDING * np.abs(fits.elbo))
        if not len(fallen):
            return moved
        careful, before = self._for(fallen), fits[fallen]
        coefficients = centre.update_coefficients(
            before.totals, before.factors.shapes / before.factors.rates, self.prior
        )
        half = careful.evaluate(before.factors.but(counts=before.totals.counts, **coefficients))
        variances = centre.update_variances(half.totals, centre.expectations(half.factors, self.prior), self.prior)
        return moved.overwritten(fallen, careful.evaluate(half.factors.but(**variances)))

    def cycle(self, fits: Fits, tolerance: float) -> Fits:
        """A step, a leap along the last two steps (SQUAREM), and a step. The leap is kept only if it gained."""
        first = self.step(fits)
        if (first.elbo - fits.elbo < tolerance * STANDSTILL).all():
            return first.but(converged=np.ones(len(first), bool))
        with np.errstate(all="ignore"):
            leap = self.evaluate(_extrapolate(fits.factors, first.factors, self._update(first)))
        lost = np.flatnonzero(~(leap.elbo >= first.elbo))
        last = self.step(leap.overwritten(lost, first[lost]))
        return last.but(converged=last.elbo - fits.elbo < tolerance)

    def climb(self, fits: Fits, cycles: int, tolerance: float) -> Fits:
        fits = fits.but(converged=np.zeros(len(fits), bool))
        for _ in range(cycles):
            moving = np.flatnonzero(~fits.converged)
            if not len(moving):
                break
            fits = fits.overwritten(moving, self._for(moving).cycle(fits[moving], tolerance))
        return fits


def _coordinates(factors: Factors) -> list[np.ndarray]:
    """Unconstrained, so that any point on a line through them is a valid set of factors."""
    root = np.linalg.cholesky(centre.effect_covariances(factors))
    diagonal = np.diagonal(root, axis1=-2, axis2=-1)
    logs = (factors.counts + 0.1, factors.rates / factors.shapes, diagonal)
    return [factors.whitened, *map(np.log, logs), root]


def _reach(steps: list[np.ndarray], bends: list[np.ndarray], longest: float) -> np.ndarray:
    step, bend = (np.hstack([part.reshape(len(part), -1) for part in parts]) for parts in (steps, bends))
    reach = np.minimum(np.linalg.norm(step, axis=1) / (np.linalg.norm(bend, axis=1) + 1e-300), longest)
    # A leap that changes a logarithm by more than a few is never right, and could overflow.
    return np.maximum(np.minimum(reach, 1 / np.abs(step).max(axis=1, initial=1e-300)), 1)


def _extrapolate(start: Factors, first: Factors, second: Factors) -> Factors:
    origin, one, two = _coordinates(start), _coordinates(first), _coordinates(second)
    steps = [b - a for a, b in zip(origin, one, strict=True)]
    bends = [c - b - step for b, c, step in zip(one, two, steps, strict=True)]
    reach = _reach(steps, bends, LONGEST_LEAP)
    # Each step moves a variance that is near 0 by next to nothing, so the effects may leap further than the rest.
    further = np.maximum(reach, _reach(steps[-2:], bends[-2:], np.inf))
    whitened, log_counts, log_variances, log_diagonal, root = (
        point + 2 * far * step + far**2 * bend
        for point, step, bend, length in zip(origin, steps, bends, [reach] * 3 + [further] * 2, strict=True)
        for far in [length.reshape(-1, *[1] * (point.ndim - 1))]
    )
    size = root.shape[-1]
    root = np.tril(root, -1) + np.exp(log_diagonal)[..., None] * np.eye(size)
    counts = np.maximum(np.exp(log_counts) - 0.1, 1e-12)
    return second.but(
        counts=counts * (second.counts.sum(axis=1) / counts.sum(axis=1))[:, None],
        whitened=whitened,
        rates=second.shapes * np.exp(log_variances),
        effect_scale=root @ root.mT * second.effect_dof[..., None, None],
    )
