"""A fit of every count from 1 to past the chosen one, for the table that a paper shows."""

from dataclasses import replace

from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.search import DOWN, FINAL_TOLERANCE, THOROUGH, Search, SearchState
from bnp_dask.trajectories.inference.state import Fits

CYCLES, TOLERANCE = 4, 0.5


def one_band(whole: Ascent, sample: Ascent, chosen: Fits) -> tuple[Ascent, Fits]:
    """The model that has nothing to find, under the prior that a new class gets."""
    if chosen.n_classes == 1:
        return whole, chosen
    single, rough = (replace(ascent, prior=ascent.prior.of_a_new_class()) for ascent in (whole, sample))
    start = rough.climb(rough.start(rough.prior_start()), 50, 100 * FINAL_TOLERANCE).expected
    return single, single.finish(single.start(start), 50, 100 * FINAL_TOLERANCE)


def several_bands(search: Search, state: SearchState) -> dict[int, Fits]:
    """A count that the search did not leave on the whole cohort is reached from the next, on a sample."""
    whole, sample = (search.on(size, state.effects) for size in (search.everyone, search.first_size))
    fits, rough = dict(state.best_by_count), SearchState(search.first_size, state.effects, {})
    for count in range(search.best(state).n_classes - 1, max(search.n_pinned - 1, 1), -1):
        if count not in fits:
            rough = rough.with_fit(sample.start(fits[count + 1].expected))
            rough = search.move(sample, rough, count + 1, DOWN, THOROUGH)
            fits[count] = whole.climb(whole.start(rough.best_by_count[count].expected), CYCLES, TOLERANCE)
    return {count: fits[count] for count in sorted(fits) if count > 1}
