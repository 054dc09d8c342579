"""The search for the number of bands. It keeps the best fit of each count, and moves between neighbours.

Nothing in it is random, so every seed gives the same answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.privacy import is_few
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.time_axis import LEVEL_AND_SLOPE
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.effects import Counts, add_curves, drop_needless
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.grouping import group
from bnp_dask.trajectories.inference.information import measure_information
from bnp_dask.trajectories.inference.moves import Neighbourhood
from bnp_dask.trajectories.inference.state import EMPTY, Expectations, Fits, Prior
from bnp_storage.io.records import Record

SHARD_SIZES = (1000, 32768)
FIRST_SAMPLE = 3000
GROWTH = 8
LEAST_SAMPLED = 30
OUTLIER_PRICE = 15.0
"""A class of a few subjects sets them aside, so it must gain this much more for each. Only gross outliers' does."""
MIN_GAIN = 0.3
"""A rise in the objective that makes a fit worth moving from again."""
REFINEMENT = 0.002
"""By subject, what a band must gain past the first sample unless it is a new class. Misfit alone would add no end."""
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
FRUGAL = {
    THOROUGH: Effort(reach=2, splits=12, removals=2, eliminations=((1, 5), (2, 2), (6, 1)), tolerance=0.02),
    CONFIRMING: Effort(reach=1, splits=6, removals=1, eliminations=((1, 2), (2, 1)), tolerance=0.1),
}
"""Where a pass takes quadrature, on at least `FRUGAL_FROM` subjects. So many point the way to a split well."""
FRUGAL_FROM = 250
MANY_TERMS = 40
"""A pass costs their square, so past this it is as dear as quadrature."""


@dataclass(frozen=True)
class SearchState(Record):
    """Everything that resuming needs."""

    size: int
    """The subjects that the fits were made on."""
    effects: Counts
    best_by_count: dict[int, Fits]
    choosing: tuple[int, ...] = ()
    """The outcomes whose random effects the evidence may still reduce."""
    ceiling: int | None = None
    """The count past which bands only refine the classes."""
    tried: tuple[tuple[int, int], ...] = ()
    """Moves, as a count and a direction."""
    thorough: bool = True
    cycles: int = 0
    """Spent on the final climb."""
    finished: bool = False

    def with_fit(self, fits: Fits) -> SearchState:
        return self.replace(best_by_count=self.best_by_count | {fits.n_classes: fits})


@dataclass(frozen=True)
class Search:
    engine: Engine
    design: Design
    """With all the random effects that there may be."""
    prior_for: Callable[[Design], Prior]
    wanted: int | None
    least: int = FIRST_SAMPLE
    """The subjects to start on."""
    _models: dict[Counts, tuple[Design, Prior]] = field(default_factory=dict, init=False)
    _nearby: dict[int, tuple[Fits, Neighbourhood]] = field(default_factory=dict, init=False)

    @property
    def everyone(self) -> int:
        return self.engine.cohort.n_subjects

    @property
    def first_size(self) -> int:
        return self.size_near(max(self.least, 30 * (self.wanted or 0)))

    @cached_property
    def _all_effects(self) -> Counts:
        return tuple(outcome.n_effects for outcome in self.design.outcomes)

    @cached_property
    def n_pinned(self) -> int:
        return self.on(self.everyone, self._all_effects).prior.n_pinned

    def on(self, size: int, effects: Counts, pack: bool = True) -> Ascent:
        if effects not in self._models:
            self._models[effects] = (design := self.design.with_effects(effects)), self.prior_for(design)
        return Ascent(self.engine, self.shards(size, pack), *self._models[effects])

    def shards(self, size: int, pack: bool = True) -> list[Shard]:
        return self.engine.cohort.shards(SHARD_SIZES, size, pack=pack)

    def size_near(self, size: int) -> int:
        return size if 2 * size <= self.everyone else self.everyone

    def density(self, fits: Fits, effects: Counts) -> Density:
        """Of a fit to everyone. A sample that has enough of each band shows how their subjects scatter."""
        sizes = fits.totals.counts[0]
        enough = int(LEAST_SAMPLED * self.everyone / sizes.min(initial=self.everyone, where=~is_few(sizes)))
        size = next(
            size
            for size in (self.first_size, self.size_near(GROWTH * self.first_size), self.everyone)
            if size >= min(enough, self.everyone)
        )
        return Density.measured(self.on(size, effects), fits)

    def first_effects(self, choosing: tuple[int, ...]) -> Counts:
        return tuple(min(n, LEVEL_AND_SLOPE) if d in choosing else n for d, n in enumerate(self._all_effects))

    def cold(self, choosing: tuple[int, ...] = (), effects: Counts | None = None) -> SearchState:
        ascent = self.on(self.first_size, effects := effects or self.first_effects(choosing))
        fits = ascent.climb(ascent.start(ascent.prior_start()), 30, THOROUGH.tolerance)
        return SearchState(self.first_size, effects, {}, choosing, thorough=not choosing).with_fit(fits)

    def sketch(self) -> Fits:
        """The best fit of a quick search on the first sample."""
        state = self.cold().replace(thorough=False)
        while move := self._next_move(state, self.best(state).n_classes, CONFIRMING):
            state = self.move(self.on(state.size, state.effects), state, *move, CONFIRMING)
        return self.best(state)

    def warm(self, start: Expectations) -> SearchState:
        ascent, thorough = self.on(self.everyone, self._all_effects), self.size_near(FIRST_SAMPLE) == self.everyone
        return SearchState(self.everyone, self._all_effects, {}, thorough=thorough).with_fit(self._carry(ascent, start))

    def _carry(self, ascent: Ascent, start: Expectations) -> Fits:
        """From a fit to other subjects. On everyone it goes right to the peak, since mixing learns as it goes."""
        tolerance = FINAL_TOLERANCE if ascent.n_subjects == self.everyone else THOROUGH.tolerance
        return ascent.climb(ascent.approach(ascent.start(start), tolerance), 20, CONFIRMING.tolerance)

    def _is_full(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, max(self.n_pinned, fits.n_classes == 1) :]
        is_spare = fits.n_classes > (self.wanted or 0)  # Past a fixed count, a class may hold outliers alone.
        return np.asarray((free >= EMPTY if is_spare else ~is_few(free)).all(axis=1))

    def _worth(self, fits: Fits) -> np.ndarray:
        free = fits.totals.counts[:, self.n_pinned :]
        return fits.objective - OUTLIER_PRICE * np.maximum(free, 1).sum(axis=1, where=is_few(free))

    def _merit(self, fits: Fits) -> tuple[bool, float]:
        return bool(self._is_full(fits)[0]), float(self._worth(fits)[0])

    def best(self, state: SearchState) -> Fits:
        if self.wanted:
            return min(state.best_by_count.values(), key=lambda fits: abs(fits.n_classes - (self.wanted or 0)))
        allowed = (fits for count, fits in sorted(state.best_by_count.items()) if count <= (state.ceiling or count))
        return max(allowed, key=self._merit)

    def with_outliers(self, state: SearchState) -> Fits:
        """The fit in which subjects who fit no class would show. A fixed count has no class to spare for them."""
        if not self.wanted:
            return self.best(state)
        # If the count was not filled, its small class may hold anyone, and must beat the smaller counts too.
        least = self.wanted if self.satisfied(state) else 1
        fitted = (fits for count, fits in sorted(state.best_by_count.items()) if count >= least)
        return max(fitted, key=lambda fits: self._worth(fits)[0])

    def satisfied(self, state: SearchState) -> bool:
        """Whether the count that the user fixed was reached, with no class too small."""
        return self.wanted in state.best_by_count and bool(self._is_full(self.best(state))[0])

    def advance(self, state: SearchState) -> SearchState:
        ascent, best = self.on(state.size, state.effects), self.best(state)
        effort = THOROUGH if state.thorough else CONFIRMING
        stage = f"searching on {ascent.n_subjects:,} subjects"
        if move := self._next_move(state, best.n_classes, effort):
            state = self._capped(ascent, self.move(ascent, state, *move, effort), best)
        elif state.choosing:
            state = self._choose_effects(state, best)
        elif state.size < self.everyone:
            self.engine.release(ascent.shards)
            ascent = self.on(size := self.size_near(GROWTH * state.size), state.effects)
            state = SearchState(size, state.effects, {}, thorough=False).with_fit(self._carry(ascent, best.expected))
        else:
            fits, stage = ascent.finish(best, 10, FINAL_TOLERANCE), "converging"
            done = bool(fits.converged[0]) or state.cycles >= FINAL_CYCLES
            state = state.with_fit(fits).replace(cycles=state.cycles + 10)
            state = state.replace(finished=done and self.best(state) is fits)
        best = self.best(state)
        objective = best.objective[0] + ascent.design.log_jacobian * ascent.n_subjects / self.everyone
        self.engine.report(stage, bands=best.n_classes, **{ascent.design.objective_name: objective})
        return state

    def _choose_effects(self, state: SearchState, best: Fits) -> SearchState:
        ascents = partial(self.on, state.size)
        if not state.thorough and state.effects == self.first_effects(state.choosing):
            effects = add_curves(ascents, state.effects, self._all_effects, state.choosing, best)
            if effects != state.effects:  # Most of the bands may have stood in for them.
                return self.cold(state.choosing, effects)
        effects, fits = drop_needless(ascents, state.effects, state.choosing, best)
        if effects == state.effects and state.thorough:
            return state.replace(choosing=())
        # After the first, quick search, a thorough one may find more bands, and so need fewer effects.
        return SearchState(state.size, effects, {}, state.choosing).with_fit(fits)

    def _margin(self, ascent: Ascent, state: SearchState) -> float:
        """What one more band must gain, unless it is a new class."""
        return 0.0 if state.thorough or state.choosing or self.wanted else REFINEMENT * ascent.n_subjects

    def _capped(self, ascent: Ascent, state: SearchState, before: Fits) -> SearchState:
        after = self.best(state)
        if after.n_classes <= before.n_classes or not (margin := self._margin(ascent, state)):
            return state
        if after.objective[0] - before.objective[0] > margin or is_few(after.totals.counts.min()):
            return state
        old, new = (group(Density.measured(ascent, fits), ascent.prior.anchors) for fits in (before, after))
        return state if new.n_classes > old.n_classes else state.replace(ceiling=before.n_classes)

    def _next_move(self, state: SearchState, best: int, effort: Effort) -> tuple[int, int] | None:
        aim = self.wanted or best
        lowest = min(aim - effort.reach + 1, best)
        ups = [(count, UP) for count in range(max(lowest, 1), aim + effort.reach)]
        downs = [(count, DOWN) for count in range(aim + effort.reach * state.thorough, max(aim - 1, 1), -1)]
        if not state.thorough and state.size < self.everyone:
            downs = []  # A class too many does no harm on the way, and goes at the end.
            ups = [] if best == self.wanted and not state.choosing else ups  # Only the chosen fit is carried on.
        return next((move for move in ups + downs if move[0] in state.best_by_count and move not in state.tried), None)

    def _around(self, ascent: Ascent, fits: Fits) -> Neighbourhood:
        """The moves up and down from a fit share one pass."""
        if fits.n_classes not in self._nearby or self._nearby[fits.n_classes][0] is not fits:
            model = at_means(fits.expected, fits.factors.counts)
            information = ascent.engine.total(measure_information, ascent.shards, ascent.design.rough, model, False)
            self._nearby[fits.n_classes] = fits, Neighbourhood(model, fits.totals.counts[0], information, ascent.prior)
        return self._nearby[fits.n_classes][1]

    def move(self, ascent: Ascent, state: SearchState, count: int, direction: int, effort: Effort) -> SearchState:
        state, fits = state.replace(tried=(*state.tried, (count, direction))), state.best_by_count[count]
        if (ascent.design.takes_quadrature and ascent.n_subjects >= FRUGAL_FROM) or len(self.design.terms) > MANY_TERMS:
            effort = FRUGAL[effort]
        near, rough = self._around(ascent, fits), ascent.rough
        starts = near.splits(max(effort.splits, 2 * count)) if direction == UP else near.removals(effort.removals)
        if starts is None:
            return state
        found = rough.start(starts)
        for cycles, keep in effort.eliminations:
            found = rough.climb(found, cycles, effort.tolerance)
            found = found[np.lexsort((-self._worth(found), ~self._is_full(found)))[:keep]]
        best = self.best(state)
        margin = self._margin(ascent, state) * (found.n_classes > best.n_classes)
        found = ascent.pursue(ascent.refined(found), best.objective[0], effort.tolerance, margin)
        held = state.best_by_count.get(found.n_classes)
        if held is not None and self._merit(found) <= self._merit(held):
            return state
        if held is None or abs(found.objective[0] - held.objective[0]) > MIN_GAIN:
            state = state.replace(tried=tuple(move for move in state.tried if move[0] != found.n_classes))
        return state.with_fit(found)
