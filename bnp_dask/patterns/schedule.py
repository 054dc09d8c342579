"""The stages of a fit: search halves of the children, sample from what recurs, then take a large cohort whole."""

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.patterns.evaluation.alignment import averaged, reportable, same_patterns
from bnp_dask.patterns.evaluation.confirmation import z_scores
from bnp_dask.patterns.evaluation.diagnostics import diagnose, has_converged, r_hat_and_ess, trace_of
from bnp_dask.patterns.evaluation.recurrence import (
    Consensus,
    Half,
    find_consensus,
    has_surplus,
    is_clear,
    is_near_the_bar,
    recurring,
    task_sets,
)
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.intake import Intake
from bnp_dask.patterns.mcmc.sampler import CYCLE, Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.search.loop import Effort, Search, advance_searches, settle
from bnp_dask.settings import PatternSettings

SHARD_SIZES = (768, 8192)
CHAIN_CELLS = 320_000
CHAIN_SUBJECTS = (3000, 8000)
"""A large cohort is first searched on a sample with about this many cells, and this many children at least and most."""
JUDGED_CELLS, JUDGED_USERS, JUDGED_SUBJECTS = 80_000, 60, 1000
"""Chains mix no faster on more children, so a large cohort's are judged on the least sample that has this
many cells, this many children with each pattern, and this many in all."""
FIRST_HALVES, MOST_HALVES, WHOLE_HALVES = {2: 6, 4: 8}, 16, 4
"""How many are searched, by the number of folds; how many in all if those disagree, which a close call doubles; and
how many of a large cohort."""
FEW_SUBJECTS = 400
"""Half of fewer children would show little, so a "half" of them leaves out only a quarter."""
OF_A_HALF = Effort(sweeps=9, births=4, rounds=15, setbacks=2, least_loss=25.0)
OF_A_CHAIN = Effort(sweeps=18, births=0, rounds=1, setbacks=1, least_loss=25.0)
FOR_FORECASTS = Effort(sweeps=9, births=8, rounds=10, setbacks=2, least_loss=0.0)
OF_THE_WHOLE = Effort(sweeps=6, births=4, rounds=3, setbacks=1, least_loss=50.0)
OF_A_WHOLE_HALF = Effort(sweeps=6, births=6, rounds=4, setbacks=2, least_loss=25.0)
WORK = 50e6
"""Cells times sweeps, after which a chain that has not converged stops."""
PATIENCE, HOPELESS_R_HAT = 300, 1.5
"""Chains with a surplus that are still this far apart after this many sweeps would not meet in many thousands."""
JUDGED_SWEEPS = 180
"""The least for chains on a sample, whose draws are only judged and not kept."""
WARM_UP, MAX_DRAWS = 0.25, 160
"""The share of the sweeps so far that is left out, and the most draws that a chain keeps of the rest."""
WHOLE_WARM_UP, WHOLE_DRAWS = 3, 12


def _searches(starts: list[Parameters], effort: Effort, first: int = 0) -> list[Search]:
    return [Search(Chain(number, start), effort) for number, start in enumerate(starts, first)]


class Schedule:
    """`earlier` holds the patterns that an earlier run reported, by (task, pattern)."""

    def __init__(
        self, engine: Engine, intake: Intake, priors: Priors, settings: PatternSettings, earlier: np.ndarray
    ) -> None:
        self._engine, self._tasks, self._priors, self._settings = engine, intake.tasks, priors, settings
        self._encoding, self._blank, self._earlier = intake.encoding, intake.start(priors), earlier
        self._sizes = intake.site_sizes
        self._everyone = engine.cohort.n_subjects
        self._cells_each = engine.cohort.n_rows / self._everyone
        chain_size = int(np.clip(CHAIN_CELLS / self._cells_each, *CHAIN_SUBJECTS))
        self.is_large = 1.5 * chain_size < self._everyone
        self.folds = 4 if self._everyone < FEW_SUBJECTS else 2
        self._first_size = chain_size if self.is_large else self._everyone

    def _sampler(self, state: FitState) -> Sampler:
        seed = self._settings.seed
        shards = self._engine.cohort.shards(SHARD_SIZES, state.size, seed, pack=True)
        # In a search, uneven strengths or frequent struggles would stand in for the patterns still to be found.
        priors = self._priors if state.phase == "sample" else self._priors.fixing("strength_shape", "struggle_median")
        resampled = state.phase == "resample"
        births, folds = resampled or state.surplus or state.whole, self.folds if resampled else 1
        return Sampler(self._engine, shards, self._encoding, self._tasks, priors, seed, births, folds)

    def _halves(self, first: int, last: int) -> tuple[Search, ...]:
        return tuple(_searches([self._blank] * (last - first), self._scaled(OF_A_HALF), first))

    def _scaled(self, effort: Effort) -> Effort:
        """In a small cohort even a true pattern adds little log likelihood."""
        return effort.replace(least_loss=min(effort.least_loss, self._everyone / 20))

    def start(self, starts: list[Parameters]) -> FitState:
        """The chains will go on from these draws of an earlier run, if there are any. The halves know nothing of it."""
        halves = self._halves(0, FIRST_HALVES[self.folds])
        nothing = Consensus.empty(len(self._encoding.tasks))
        return FitState(self._first_size, "resample", nothing, _searches(starts, OF_A_CHAIN), halves)

    def take_whole(self, starts: list[Parameters], judged: FitState) -> FitState:
        """Go on from what was `judged` on a sample. Without a surplus, one chain stands for all."""
        searches = _searches(starts if judged.surplus else starts[:1], OF_THE_WHOLE)
        return judged.replace(
            size=self._everyone, phase="search", searches=searches, sweeps=0, draws=(), known=starts[0]
        )

    def advance(self, state: FitState) -> FitState:
        sampler = self._sampler(state)
        if state.phase == "resample":
            return self._resample(sampler, state)
        if state.phase == "sample":
            return self._sample_whole(sampler, state) if state.whole else self._sample(sampler, state)
        if not all(search.finished for search in state.searches):
            return state.replace(searches=advance_searches(sampler, state.searches))
        if state.known and not state.found and self._found_more(state.known, state.chains[0].parameters):
            # What only the whole cohort shows must recur in its halves.
            return state.replace(
                phase="resample", halves=tuple(_searches([state.known] * WHOLE_HALVES, OF_A_WHOLE_HALF))
            )
        return state.replace(phase="sample", draws=((),) * len(state.searches))

    def _found_more(self, before: Parameters, after: Parameters) -> bool:
        sets = after.loadings[:, task_sets(after, self._tasks)]
        return bool((same_patterns(sets, before.loadings, self._tasks) < 0).any())

    def _resample(self, sampler: Sampler, state: FitState) -> FitState:
        if not all(search.finished for search in state.halves):
            return state.replace(halves=tuple(advance_searches(sampler, list(state.halves))))
        chains = [search.chain for search in state.halves]
        halves = list(map(averaged, settle(sampler, chains, state.halves[0].left.sweeps)))
        done = map(Half, halves, z_scores(sampler, chains, halves), strict=True)
        state = state.replace(found=(*state.found, *done), halves=())
        found, most = find_consensus(state.found, self._tasks), WHOLE_HALVES if state.whole else MOST_HALVES
        if len(state.found) < most and not is_clear(found):
            return state.replace(halves=self._halves(len(state.found), most))
        if len(state.found) == MOST_HALVES and is_near_the_bar(found, MOST_HALVES):
            return state.replace(halves=self._halves(MOST_HALVES, 2 * MOST_HALVES))
        self._engine.release(sampler.shards)
        consensus = recurring(found, self._earlier, self._tasks)
        return (
            self._with_rare(state, state.known, consensus)
            if state.known
            else self._start_chains(state, found, consensus)
        )

    def _start_chains(self, state: FitState, found: Consensus, consensus: Consensus) -> FitState:
        """Each from another half's estimates, which lie further apart than the posterior's draws."""
        surplus = has_surplus(state.found, consensus, self._tasks)
        likely = found.select((found.stability > 0.5) | found.among(consensus.loadings, self._tasks))
        starts = [chain.parameters for chain in state.chains] or [half.estimates for half in state.found]
        starts = [starts[number % len(starts)] for number in range(self._settings.chains)]
        starts = [self._holding(start if surplus else self._keeping(start, likely), likely) for start in starts]
        size = self._judged_size(starts[0]) if self.is_large else state.size
        searches = _searches(starts, FOR_FORECASTS if surplus else self._scaled(OF_A_CHAIN))
        return FitState(
            min(size, state.size), "search", consensus, searches, n_halves=len(state.found), surplus=surplus
        )

    def _with_rare(self, state: FitState, known: Parameters, consensus: Consensus) -> FitState:
        """Every chain takes the patterns that only the whole cohort shows, so that their intervals rest on several."""
        rare = consensus.select(~consensus.among(known.loadings, self._tasks))
        starts = [chain.parameters for chain in state.chains]
        starts *= self._settings.chains if len(starts) == 1 and len(rare.stability) else 1
        searches = _searches([self._holding(start, rare) for start in starts], OF_THE_WHOLE.replace(rounds=0))
        return state.replace(phase="search", consensus=state.consensus.joined(rare), searches=searches)

    def _keeping(self, draw: Parameters, consensus: Consensus) -> Parameters:
        """The other patterns go into the background."""
        columns = same_patterns(consensus.loadings, draw.loadings[:, 1:], self._tasks)
        kept = np.append(0, 1 + columns[columns >= 0])
        loadings = draw.loadings.copy()
        loadings[:, 0] += self._priors.background * np.delete(draw.loadings * draw.prevalence, kept, axis=1).sum(axis=1)
        return draw.replace(loadings=loadings).select(kept)

    def _holding(self, draw: Parameters, consensus: Consensus) -> Parameters:
        return draw.extend(consensus.loadings[:, ~consensus.among(draw.loadings[:, 1:], self._tasks)], 0.05)

    def _judged_size(self, start: Parameters) -> int:
        cells = max(JUDGED_CELLS, 100 * len(self._encoding.tasks))
        rarest = start.prevalence[reportable(start, self._tasks)].min(initial=1)
        return int(max(cells / self._cells_each, JUDGED_USERS / rarest, JUDGED_SUBJECTS))

    def _sample(self, sampler: Sampler, state: FitState) -> FitState:
        limit = self._settings.max_sweeps or int(np.clip(WORK / (state.size * self._cells_each), 300, 2400))
        state = self._sweeps(sampler, state, 30, 0, limit)
        kept = int((1 - WARM_UP) * state.sweeps) // state.thinning
        state = state.replace(draws=tuple(chain[-kept:] for chain in state.draws))
        if kept >= MAX_DRAWS:
            state = state.replace(draws=tuple(chain[::-2][::-1] for chain in state.draws), thinning=2 * state.thinning)
        if state.sweeps < limit and (
            state.sweeps % 60 or state.sweeps < (JUDGED_SWEEPS if self.is_large else PATIENCE)
        ):
            return state
        r_hat, ess = r_hat_and_ess(trace_of(state.draws)[..., 0])
        hopeless = (
            state.surplus and state.sweeps >= PATIENCE and r_hat > HOPELESS_R_HAT and not self._settings.max_sweeps
        )
        last = hopeless or state.sweeps >= limit
        if not last and not has_converged(r_hat, ess):
            return state  # Aligning the patterns is slow, and could not change this.
        consensus, diagnostics = diagnose(state.draws, state.consensus, self._tasks, state.sweeps)
        if not last and not diagnostics.converged:
            return state
        state = state.replace(consensus=consensus, diagnostics=diagnostics)
        if not self.is_large:
            return state.replace(phase="finished")
        self._engine.release(sampler.shards)
        return self.take_whole([chain.parameters for chain in state.chains], state)

    def _sample_whole(self, sampler: Sampler, state: FitState) -> FitState:
        state = self._sweeps(sampler, state.replace(thinning=1), CYCLE, WHOLE_WARM_UP, WHOLE_WARM_UP + WHOLE_DRAWS)
        return state.replace(phase="finished") if len(state.draws[0]) >= WHOLE_DRAWS else state

    def _sweeps(self, sampler: Sampler, state: FitState, count: int, warm_up: int, limit: int) -> FitState:
        chains, draws = state.chains, state.draws
        for sweeps in range(state.sweeps + 1, state.sweeps + count + 1):
            chains = sampler.sweep(chains)
            if sweeps > warm_up and sweeps % state.thinning == 0:
                drawn = (
                    chain.parameters.for_the_average_child(self._sizes, self._priors.background) for chain in chains
                )
                draws = tuple((*kept, draw) for kept, draw in zip(draws, drawn, strict=True))
        sampler.report("sampling", chains, min((state.sweeps + count) / limit, 1))
        return state.with_chains(chains).replace(sweeps=state.sweeps + count, draws=draws)
