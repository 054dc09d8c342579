"""The search for the number of classes. It keeps the best fit of each count, and moves between neighbours.

Nothing in it is random, so every seed gives the same answer.
"""

from dataclasses import dataclass, replace

import numpy as np

from bnp_dask.privacy import is_few
from bnp_dask.trajectories import centre, moves
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.information import measure_information
from bnp_dask.trajectories.state import EMPTY, Expectations, Fits
from bnp_storage.records import Record

SHARD_SIZES = (1000, 32768)
FIRST_SAMPLE = 3000
GROWTH = 8
OUTLIER_PRICE = 15.0
"""A class of a few subjects sets them aside, so it must gain this much more for each. Only gross outliers' does."""
NEWS = 0.3
"""A rise in the ELBO that makes a fit worth moving from again."""
FINAL_TOLERANCE = 1e-4
FINAL_CYCLES = 600
UP, DOWN = 1, -1


@dataclass(frozen=True)
class Effort:
    reach: int
    """How many counts past the best one are tried."""
    splits: int
    removals: int
    heats: tuple[tuple[int, int], ...]
    """Cycles to run, and candidates to keep after them."""
    tolerance: float


THOROUGH = Effort(reach=2, splits=36, removals=4, heats=((3, 12), (5, 3), (25, 1)), tolerance=0.005)
CONFIRMING = Effort(reach=1, splits=12, removals=1, heats=((1, 2), (2, 1)), tolerance=0.05)


@dataclass(frozen=True)
class Ladder(Record):
    """Everything that resuming needs."""

    size: int
    """The subjects that the fits were made on."""
    rungs: dict[int, Fits]
    tried: tuple[tuple[int, int], ...] = ()
    thorough: bool = True
    cycles: int = 0
    """Spent on the final climb."""
    finished: bool = False


@dataclass(frozen=True)
class Search:
    whole: Ascent
    wanted: int | None

    @property
    def everyone(self) -> int:
        return self.whole.engine.cohort.n_subjects

    def _on(self, size: int) -> Ascent:
        return replace(self.whole, shards=self.whole.engine.cohort.shards(SHARD_SIZES, size, pack=True))

    def _size(self, size: int) -> int:
        return size if 2 * size <= self.everyone else self.everyone

    def cold(self) -> Ladder:
        size = self._size(max(FIRST_SAMPLE, 30 * (self.wanted or 0)))
        ascent = self._on(size)
        fits = ascent.climb(ascent.start(prior_start(ascent)), 30, THOROUGH.tolerance)
        return Ladder(size, {fits.n_classes: fits})

    def warm(self, start: Expectations) -> Ladder:
        ascent = self._on(self.everyone)
        fits = ascent.climb(ascent.start(start), 20, CONFIRMING.tolerance)
        return Ladder(self.everyone, {fits.n_classes: fits}, thorough=self._size(FIRST_SAMPLE) == self.everyone)

    def full(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, max(self.whole.prior.n_pinned, fits.n_classes == 1) :]
        return np.asarray((~is_few(free) if self.wanted else free >= EMPTY).all(axis=1))

    def _worth(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, self.whole.prior.n_pinned :]
        return fits.elbo - OUTLIER_PRICE * np.maximum(free, 1).sum(axis=1, where=is_few(free))

    def best(self, ladder: Ladder) -> int:
        if self.wanted:
            return min(ladder.rungs, key=lambda count: abs(count - (self.wanted or 0)))
        return max(sorted(ladder.rungs), key=lambda count: self._merit(ladder.rungs[count]))

    def satisfied(self, ladder: Ladder) -> bool:
        """Whether the count that the user fixed was reached, with no class empty."""
        return self.wanted in ladder.rungs and bool(self.full(ladder.rungs[self.best(ladder)])[0])

    def _merit(self, fits: Fits) -> tuple[bool, float]:
        return bool(self.full(fits)[0]), float(self._worth(fits)[0])

    def advance(self, ladder: Ladder) -> Ladder:
        ascent, best = self._on(ladder.size), self.best(ladder)
        effort = THOROUGH if ladder.thorough else CONFIRMING
        stage = f"searching on {ascent.n_subjects:,} subjects"
        if move := self._next_move(ladder, best, effort):
            ladder = self._move(ascent, ladder, *move, effort)
        elif ladder.size < self.everyone:
            ascent.engine.release(ascent.shards)
            ascent = self._on(size := self._size(GROWTH * ladder.size))
            fits = ascent.start(centre.expectations(ladder.rungs[best].factors, ascent.prior))
            ladder = Ladder(size, {best: ascent.climb(fits, 20, CONFIRMING.tolerance)}, thorough=False)
        else:
            fits, stage = ascent.climb(ladder.rungs[best], 10, FINAL_TOLERANCE), "converging"
            done = bool(fits.converged[0]) or ladder.cycles >= FINAL_CYCLES
            ladder = ladder.but(rungs=ladder.rungs | {best: fits}, cycles=ladder.cycles + 10)
            ladder = ladder.but(finished=done and self.best(ladder) == best)
        best = self.best(ladder)
        elbo = ladder.rungs[best].elbo[0] + ascent.design.log_jacobian * ascent.n_subjects / self.everyone
        ascent.engine.report(stage, classes=best, ELBO=elbo)
        return ladder

    def _next_move(self, ladder: Ladder, best: int, effort: Effort) -> tuple[int, int] | None:
        aim = self.wanted or best
        lowest = min(aim - effort.reach + 1, best)
        ups = [(count, UP) for count in range(max(lowest, 1), aim + effort.reach)]
        downs = [(count, DOWN) for count in range(aim + effort.reach * ladder.thorough, max(aim - 1, 1), -1)]
        if not ladder.thorough and ladder.size < self.everyone:
            downs = []  # A class too many does no harm on the way, and goes at the end.
        return next((move for move in ups + downs if move[0] in ladder.rungs and move not in ladder.tried), None)

    def _move(self, ascent: Ascent, ladder: Ladder, count: int, direction: int, effort: Effort) -> Ladder:
        ladder, fits = ladder.but(tried=(*ladder.tried, (count, direction))), ladder.rungs[count]
        model = centre.at_means(fits.factors, ascent.prior)
        information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False)
        assert information is not None
        propose, most = (
            (moves.splits, max(effort.splits, 2 * count)) if direction == UP else (moves.removals, effort.removals)
        )
        starts = propose(model, fits.totals.counts[0], information, ascent.prior, most)
        if starts is None:
            return ladder
        found = ascent.start(starts)
        for cycles, keep in effort.heats:
            found = ascent.climb(found, cycles, effort.tolerance)
            found = found[np.lexsort((-self._worth(found), ~self.full(found)))[:keep]]
        found = self._pursue(ascent, found, ladder.rungs[self.best(ladder)].elbo[0], effort)
        held = ladder.rungs.get(found.n_classes)
        if held is not None and self._merit(found) <= self._merit(held):
            return ladder
        if held is None or abs(found.elbo[0] - held.elbo[0]) > NEWS:
            ladder = ladder.but(tried=tuple(move for move in ladder.tried if move[0] != found.n_classes))
        return ladder.but(rungs=ladder.rungs | {found.n_classes: found})

    @staticmethod
    def _pursue(ascent: Ascent, fits: Fits, to_beat: float, effort: Effort) -> Fits:
        """Climb on while the present pace could still make this the best fit."""
        for _ in range(30):
            if fits.converged[0]:
                break
            before, fits = fits.elbo[0], ascent.climb(fits, 2, effort.tolerance)
            if fits.elbo[0] + 10 * (fits.elbo[0] - before) < to_beat:
                break
        return fits


def prior_start(ascent: Ascent) -> Expectations:
    """The classes that have a prior of their own, at its centre; or else the pooled regression."""
    prior = ascent.prior
    count, size = max(prior.n_pinned, 1), prior.effect_scale.shape[-1]
    shapes, rates = prior.shapes[None, :count], prior.rates[None, :count]
    effects = np.where(
        prior.effect_fixed[:, None, None], prior.effect_scale / prior.effect_dof[:, None, None], np.eye(size) / 2
    )
    precision = (shapes + 1) / (rates + 1)
    return Expectations.at_point(np.full((1, count), 1 / count), prior.means[None, :count], precision, effects[None])
