"""Coordinate ascent for a batch of candidates, sped up by extrapolation. An ELBO never falls."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference import global_step as centre
from bnp_dask.trajectories.inference.extrapolation import extrapolate, mix
from bnp_dask.trajectories.inference.local_step import Scoring, View, sum_subjects
from bnp_dask.trajectories.inference.state import Expectations, Factors, Fits, Prior, Totals, map_parameters
from bnp_dask.trajectories.parameters.base import Factor

ROUNDING = 1e-11
STANDSTILL = 1e-3
"""A step that gains only this part of the tolerance ends its cycle."""
SLACK = 0.01
"""A fall that is no overshoot, but the error of an approximate objective near its peak."""
MAX_HALVINGS = 3
MIXED_STEPS, MAX_MIXES, PATIENCE = 10, 30, 5
"""The steps that a mix remembers, the passes that mixing may take, and how many of them in a row may fail."""


@dataclass(frozen=True)
class Ascent:
    engine: Engine
    shards: list[Shard]
    design: Design
    prior: Prior
    view: View = field(default_factory=View)

    @property
    def n_subjects(self) -> int:
        return sum(shard.n_subjects for shard in self.shards)

    @property
    def rough(self) -> Self:
        return replace(self, design=self.design.rough)

    def refined(self, fits: Fits) -> Fits:
        """From the rough ascent's."""
        return self.evaluate(fits.factors) if self.design.takes_quadrature else fits

    def _for(self, candidates: np.ndarray) -> Self:
        return replace(self, view=self.view[candidates])

    def local_step(self, model: Expectations) -> Totals:
        return self.engine.total(sum_subjects, self.shards, self.design, Scoring.of(self.design, model), self.view)

    def prior_start(self) -> Expectations:
        """The classes that have a prior of their own, at its centre; or else the pooled regression."""
        count = max(self.prior.n_pinned, 1)
        outcomes = map_parameters(lambda prior: prior.start(count), self.prior.outcomes)
        return Expectations(np.full((1, count), -np.log(count)), outcomes)

    def start(self, model: Expectations) -> Fits:
        """From a guess at the parameters."""
        return self.evaluate(centre.global_step(self.local_step(model), model, self.design, self.prior))

    def evaluate(self, factors: Factors) -> Fits:
        model = centre.expectations(factors, self.prior)
        totals = self.local_step(model)
        objective = totals.evidence - centre.divergence(factors, model, self.prior)
        return Fits(objective, np.zeros(len(objective), bool), factors, model, totals)

    def _update(self, fits: Fits) -> Factors:
        return centre.global_step(fits.totals, fits.expected, self.design, self.prior)

    def step(self, fits: Fits) -> Fits:
        """Moving every factor at once is quickest, but can overshoot. Then more careful steps stand in."""
        with np.errstate(all="ignore"):
            moved = self.evaluate(self._update(fits))
        careful, slack = (Ascent._in_turns, 0.0) if self.design.is_conjugate else (Ascent._shortened, SLACK)
        if len(
            fallen := np.flatnonzero(~(moved.objective >= fits.objective - slack - ROUNDING * np.abs(fits.objective)))
        ):
            moved = moved.overwritten(fallen, careful(self._for(fallen), fits[fallen]))
        return moved

    def _in_turns(self, fits: Fits) -> Fits:
        """The coefficients and then the rest, which cannot fall where each update is conjugate."""
        coefficients = centre.update_coefficients(fits.totals, fits.expected, self.design, self.prior)
        half = self.evaluate(Factors(fits.totals.counts, centre.merged(fits.factors.outcomes, coefficients)))
        others = centre.update_others(half.totals, half.expected, self.design, self.prior)
        return _better(fits, self.evaluate(half.factors.replace(outcomes=centre.merged(half.factors.outcomes, others))))

    def _shortened(self, fits: Fits) -> Fits:
        """Where an update is Newton's, halve it until it gains. A candidate that never does stays where it is."""

        def halfway(near: Factors, far: Factors) -> Factors:
            def middle(a: Factor, b: Factor) -> Factor:
                return b.at_coordinates(*((x + y) / 2 for x, y in zip(a.coordinates(), b.coordinates(), strict=True)))

            return Factors((near.counts + far.counts) / 2, map_parameters(middle, near.outcomes, far.outcomes))

        factors, best = self._update(fits), fits
        for _ in range(MAX_HALVINGS):
            with np.errstate(all="ignore"):
                tried = self.evaluate(factors := halfway(fits.factors, factors))
            if ((best := _better(best, tried)).objective > fits.objective).all():
                break
        return best

    def cycle(self, fits: Fits, tolerance: float) -> Fits:
        """A step, a leap along the last two steps, and a step. The leap is kept only if it gained."""
        first = self.step(fits)
        if (first.objective - fits.objective < tolerance * STANDSTILL).all():
            return first.replace(converged=np.ones(len(first), bool))
        with np.errstate(all="ignore"):
            leap = self.evaluate(extrapolate(fits.factors, first.factors, self._update(first)))
        lost = np.flatnonzero(~(leap.objective >= first.objective))
        last = self.step(leap.overwritten(lost, first[lost]) if len(lost) else leap)
        return last.replace(converged=last.objective - fits.objective < tolerance)

    def climb(self, fits: Fits, cycles: int, tolerance: float) -> Fits:
        fits = fits.replace(converged=np.zeros(len(fits), bool))
        for _ in range(cycles):
            if not len(moving := np.flatnonzero(~fits.converged)):
                break
            chosen = fits if len(moving) == len(fits) else fits[moving]
            fits = fits.overwritten(moving, self._for(moving).cycle(chosen, tolerance))
        return fits

    def approach(self, fits: Fits, tolerance: float) -> Fits:
        """The best that mixing reaches, for one candidate near its peak. There it takes half the passes of a climb."""
        best, steps, objectives = fits, [], [fits.objective[0]]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            for _ in range(MAX_MIXES):
                steps.append((fits.factors, self._update(fits)))
                best = _better(best, fits := self.evaluate(mix(steps[-MIXED_STEPS:])))
                objectives.append(fits.objective[0])
                is_still = len(steps) > 1 and np.ptp(objectives[-3:]) < tolerance
                if is_still or not np.isfinite(objectives[-1]) or max(objectives[-PATIENCE:]) < best.objective[0]:
                    break
        return best

    def finish(self, fits: Fits, cycles: int, tolerance: float) -> Fits:
        """Mixing can stall, so a climb has the last word."""
        return self.climb(self.approach(fits, tolerance), cycles, tolerance)

    def pursue(self, fits: Fits, to_beat: float, tolerance: float, margin: float = 0.0) -> Fits:
        """Climb with one candidate while its present pace could still take it past this objective.

        One that is past it, has made most of its gain and cannot lead by `margin` is left unfinished too.
        """
        for _ in range(30):
            if fits.converged[0]:
                break
            before, fits = fits.objective[0], self.climb(fits, 2, tolerance)
            lead, to_come = fits.objective[0] - to_beat, 10 * (fits.objective[0] - before)
            if lead + to_come < 0 or to_come < min(lead, margin - lead):
                break
        return fits


def _better(held: Fits, tried: Fits) -> Fits:
    gained = np.flatnonzero(tried.objective > held.objective)
    return held.overwritten(gained, tried[gained])
