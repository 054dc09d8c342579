"""The search for the number of classes. It keeps the best fit of each count, and moves between neighbours.

Nothing in it is random, so every seed gives the same answer.
"""

from dataclasses import dataclass, replace

import numpy as np

from bnp_dask.privacy import is_few
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.information import measure_information
from bnp_dask.trajectories.inference.moves import Neighbourhood
from bnp_dask.trajectories.inference.state import EMPTY, Expectations, Fits
from bnp_storage.io.records import Record

SHARD_SIZES = (1000, 32768)
FIRST_SAMPLE = 3000
GROWTH = 8
OUTLIER_PRICE = 15.0
"""A class of a few subjects sets them aside, so it must gain this much more for each. Only gross outliers' does."""
MIN_GAIN = 0.3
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
    eliminations: tuple[tuple[int, int], ...]
    """Cycles to run, and candidates to keep after them."""
    tolerance: float


THOROUGH = Effort(reach=2, splits=36, removals=4, eliminations=((3, 12), (5, 3), (25, 1)), tolerance=0.005)
CONFIRMING = Effort(reach=1, splits=12, removals=1, eliminations=((1, 2), (2, 1)), tolerance=0.05)


@dataclass(frozen=True)
class SearchState(Record):
    """Everything that resuming needs."""

    size: int
    """The subjects that the fits were made on."""
    best_by_count: dict[int, Fits]
    tried: tuple[tuple[int, int], ...] = ()
    """Moves, as a count and a direction."""
    thorough: bool = True
    cycles: int = 0
    """Spent on the final climb."""
    finished: bool = False

    def with_fit(self, fits: Fits) -> "SearchState":
        return self.replace(best_by_count=self.best_by_count | {fits.n_classes: fits})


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

    def cold(self) -> SearchState:
        size = self._size(max(FIRST_SAMPLE, 30 * (self.wanted or 0)))
        ascent = self._on(size)
        return SearchState(size, {}).with_fit(ascent.climb(ascent.start(ascent.prior_start()), 30, THOROUGH.tolerance))

    def warm(self, start: Expectations) -> SearchState:
        ascent, thorough = self._on(self.everyone), self._size(FIRST_SAMPLE) == self.everyone
        fits = ascent.climb(ascent.start(start), 20, CONFIRMING.tolerance)
        return SearchState(self.everyone, {}, thorough=thorough).with_fit(fits)

    def _is_full(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, max(self.whole.prior.n_pinned, fits.n_classes == 1) :]
        return np.asarray((~is_few(free) if self.wanted else free >= EMPTY).all(axis=1))

    def _worth(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, self.whole.prior.n_pinned :]
        return fits.elbo - OUTLIER_PRICE * np.maximum(free, 1).sum(axis=1, where=is_few(free))

    def _merit(self, fits: Fits) -> tuple[bool, float]:
        return bool(self._is_full(fits)[0]), float(self._worth(fits)[0])

    def best(self, state: SearchState) -> Fits:
        if self.wanted:
            return min(state.best_by_count.values(), key=lambda fits: abs(fits.n_classes - (self.wanted or 0)))
        return max((fits for _, fits in sorted(state.best_by_count.items())), key=self._merit)

    def satisfied(self, state: SearchState) -> bool:
        """Whether the count that the user fixed was reached, with no class too small."""
        return self.wanted in state.best_by_count and bool(self._is_full(self.best(state))[0])

    def advance(self, state: SearchState) -> SearchState:
        ascent, best = self._on(state.size), self.best(state)
        effort = THOROUGH if state.thorough else CONFIRMING
        stage = f"searching on {ascent.n_subjects:,} subjects"
        if move := self._next_move(state, best.n_classes, effort):
            state = self._move(ascent, state, *move, effort)
        elif state.size < self.everyone:
            ascent.engine.release(ascent.shards)
            ascent = self._on(size := self._size(GROWTH * state.size))
            fits = ascent.climb(ascent.start(best.expected), 20, CONFIRMING.tolerance)
            state = SearchState(size, {}, thorough=False).with_fit(fits)
        else:
            fits, stage = ascent.climb(best, 10, FINAL_TOLERANCE), "converging"
            done = bool(fits.converged[0]) or state.cycles >= FINAL_CYCLES
            state = state.with_fit(fits).replace(cycles=state.cycles + 10)
            state = state.replace(finished=done and self.best(state) is fits)
        best = self.best(state)
        elbo = best.elbo[0] + ascent.design.log_jacobian * ascent.n_subjects / self.everyone
        ascent.engine.report(stage, classes=best.n_classes, ELBO=elbo)
        return state

    def _next_move(self, state: SearchState, best: int, effort: Effort) -> tuple[int, int] | None:
        aim = self.wanted or best
        lowest = min(aim - effort.reach + 1, best)
        ups = [(count, UP) for count in range(max(lowest, 1), aim + effort.reach)]
        downs = [(count, DOWN) for count in range(aim + effort.reach * state.thorough, max(aim - 1, 1), -1)]
        if not state.thorough and state.size < self.everyone:
            downs = []  # A class too many does no harm on the way, and goes at the end.
        return next((move for move in ups + downs if move[0] in state.best_by_count and move not in state.tried), None)

    def _move(self, ascent: Ascent, state: SearchState, count: int, direction: int, effort: Effort) -> SearchState:
        state, fits = state.replace(tried=(*state.tried, (count, direction))), state.best_by_count[count]
        model = at_means(fits.expected, fits.factors.counts)
        information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False)
        near = Neighbourhood(model, fits.totals.counts[0], information, ascent.prior)
        starts = near.splits(max(effort.splits, 2 * count)) if direction == UP else near.removals(effort.removals)
        if starts is None:
            return state
        found = ascent.start(starts)
        for cycles, keep in effort.eliminations:
            found = ascent.climb(found, cycles, effort.tolerance)
            found = found[np.lexsort((-self._worth(found), ~self._is_full(found)))[:keep]]
        found = _pursue(ascent, found, self.best(state).elbo[0], effort)
        held = state.best_by_count.get(found.n_classes)
        if held is not None and self._merit(found) <= self._merit(held):
            return state
        if held is None or abs(found.elbo[0] - held.elbo[0]) > MIN_GAIN:
            state = state.replace(tried=tuple(move for move in state.tried if move[0] != found.n_classes))
        return state.with_fit(found)


def _pursue(ascent: Ascent, fits: Fits, to_beat: float, effort: Effort) -> Fits:
    """Climb on while the present pace could still make this the best fit."""
    for _ in range(30):
        if fits.converged[0]:
            break
        before, fits = fits.elbo[0], ascent.climb(fits, 2, effort.tolerance)
        if fits.elbo[0] + 10 * (fits.elbo[0] - before) < to_beat:
            break
    return fits
