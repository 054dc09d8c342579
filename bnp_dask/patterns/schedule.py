"""The stages of a fit: search on growing samples, sample exactly, then take a large cohort whole."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.patterns.evaluation.alignment import find_consensus, reportable, same_patterns
from bnp_dask.patterns.evaluation.diagnostics import (
    Diagnostics,
    diagnose,
    has_converged,
    is_growing,
    r_hat_and_ess,
    trace_of,
)
from bnp_dask.patterns.mcmc.sampler import CYCLE, Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.parameters import Parameters, initial_parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.search.loop import (
    TRIAL_SWEEPS,
    WHOLE_TRIAL_SWEEPS,
    Search,
    advance_searches,
    initialise_children,
)
from bnp_dask.settings import PatternSettings
from bnp_storage.io.records import Record

SHARD_SIZES = (768, 8192)
FIRST_SAMPLE = 500
CHAIN_CELLS = 320_000
CHAIN_SUBJECTS = (3000, 8000)
"""The chains run on a sample with about this many cells, and this many children at least and at most."""
WORK = 50e6
"""Cells times sweeps, after which a chain that has not converged stops."""
PATIENCE, HOPELESS_R_HAT = 900, 1.5
"""Chains still this far apart after this many sweeps sit in different modes, which more sweeps seldom join."""
MAX_DRAWS = 128
WHOLE_WARM_UP, WHOLE_DRAWS = 3, 21
JUDGED_CELLS, JUDGED_USERS = 80_000, 60
"""Chains mix no faster on more children, so a large cohort's are judged on the least sample that has this
many cells, and this many children with each pattern."""


@dataclass(frozen=True)
class FitState(Record):
    """Everything that resuming needs."""

    size: int
    searches: list[Search]
    phase: Literal["search", "sample", "finished"] = "search"
    sweeps: int = 0
    thinning: int = CYCLE
    draws: tuple[tuple[Parameters, ...], ...] = ()
    diagnostics: Diagnostics | None = None
    whole: bool = False
    """The chains ran on a sample, and these are the few sweeps of the whole cohort that follow."""

    @property
    def finished(self) -> bool:
        return self.phase == "finished"

    @property
    def chains(self) -> list[Chain]:
        return [search.chain for search in self.searches]

    def with_chains(self, chains: list[Chain]) -> FitState:
        return self.replace(
            searches=[old.replace(chain=chain) for old, chain in zip(self.searches, chains, strict=True)]
        )


class Schedule:
    def __init__(
        self, engine: Engine, encoding: CountEncoding, tasks: TaskTotals, priors: Priors, settings: PatternSettings
    ) -> None:
        self._engine, self._tasks, self._priors, self._settings = engine, tasks, priors, settings
        self._encoding = encoding
        self._everyone = engine.cohort.n_subjects
        self._cells_each = engine.cohort.n_rows / self._everyone
        chain_size = int(np.clip(CHAIN_CELLS / self._cells_each, *CHAIN_SUBJECTS))
        self._chain_size = chain_size if 1.5 * chain_size < self._everyone else self._everyone

    def _sampler(self, size: int) -> Sampler:
        shards = self._engine.cohort.shards(SHARD_SIZES, size, self._settings.seed, pack=True)
        return Sampler(self._engine, shards, self._encoding, self._tasks, self._priors, self._settings.seed)

    def _next_size(self, size: int) -> int:
        return size if 2 * size <= self._chain_size else self._chain_size

    def cold(self) -> FitState:
        start = initial_parameters(self._priors, self._tasks.typical)
        searches = [
            Search(Chain(number, start), births=8, retries_left=2, splits=3) for number in range(self._settings.chains)
        ]
        return FitState(self._next_size(FIRST_SAMPLE), searches)

    def warm(self, starts: list[Parameters], diagnostics: Diagnostics) -> FitState:
        """From an earlier run's chains. In a large cohort its diagnostics stand in for chains on a sample."""
        if self._chain_size < self._everyone:
            return self._whole(Chain(0, starts[0]), diagnostics, 1)
        chains = [Chain(number, starts[number % len(starts)]) for number in range(self._settings.chains)]
        return FitState(self._everyone, [self._search_on(chain, births=6, splits=1) for chain in chains])

    def _whole(self, start: Chain, diagnostics: Diagnostics, count: int) -> FitState:
        searches = [self._search_on(start.replace(number=number), births=4, splits=0) for number in range(count)]
        return FitState(self._everyone, searches, diagnostics=diagnostics, whole=True)

    def advance(self, state: FitState) -> FitState:
        sampler = self._sampler(state.size)
        if state.phase == "sample":
            return self._sample_whole(sampler, state) if state.whole else self._sample(sampler, state)
        if not all(search.finished for search in state.searches):
            trial_sweeps = WHOLE_TRIAL_SWEEPS if state.whole else TRIAL_SWEEPS
            return state.replace(searches=advance_searches(sampler, state.searches, trial_sweeps))
        if state.size < self._chain_size:
            self._engine.release(sampler.shards)
            searches = [self._search_on(chain, births=6, splits=1) for chain in state.chains]
            return FitState(self._next_size(4 * state.size), searches)
        if state.diagnostics and len(state.searches) < self._settings.chains and self._found_more(state):
            # What only the whole cohort shows must recur too, so every chain searches it.
            earlier = state.chains[0].parameters
            known = same_patterns(earlier.loadings[:, 1:], state.diagnostics.consensus.loadings, self._tasks) >= 0
            start = state.chains[0].replace(parameters=earlier.select(np.flatnonzero(np.append(True, known))))
            return self._whole(start, state.diagnostics, self._settings.chains)
        if state.size < self._everyone and (size := self._judged_size(state)) < state.size:
            self._engine.release(sampler.shards)
            state = FitState(size, [self._search_on(chain, births=0, splits=0) for chain in state.chains])
            sampler = self._sampler(size)
        # One more sweep tells each chain which shards hold its patterns, as exact sweeps must know.
        state = state.with_chains(sampler.sweep(initialise_children(sampler, state.chains), exact=False))
        return state.replace(phase="sample", draws=((),) * len(state.searches))

    def _judged_size(self, state: FitState) -> int:
        draws = [chain.parameters for chain in state.chains]
        rarest = np.median([draw.prevalence[reportable(draw, self._tasks)].min(initial=1) for draw in draws])
        cells = max(JUDGED_CELLS, 100 * len(self._encoding.tasks))
        return int(max(cells / self._cells_each, JUDGED_USERS / rarest, 2 * FIRST_SAMPLE))

    def _found_more(self, state: FitState) -> bool:
        """Whether the search of the whole cohort has ended with more patterns than it began with."""
        (scout,) = state.searches
        return len(reportable(scout.chain.parameters, self._tasks)) > scout.began_with

    def _sample(self, sampler: Sampler, state: FitState) -> FitState:
        limit = self._settings.max_sweeps or int(np.clip(WORK / (state.size * self._cells_each), 300, 2400))
        warm_up = min(limit // 5, 150)
        state = self._sweeps(sampler, state, 30, warm_up)
        if len(state.draws[0]) >= MAX_DRAWS:
            state = state.replace(draws=tuple(chain[1::2] for chain in state.draws), thinning=2 * state.thinning)
        if state.sweeps < limit and (state.sweeps % 150 or state.sweeps < warm_up + 200):
            return state
        trace = trace_of(state.draws)
        patient = is_growing(trace) or state.sweeps < (self._settings.max_sweeps or PATIENCE)
        if state.sweeps < limit and patient and not has_converged(*r_hat_and_ess(trace[..., 0])):
            return state  # Aligning the patterns is slow, and could not change this.
        diagnostics = diagnose(state.draws, find_consensus(state.draws, self._tasks), self._tasks, state.sweeps)
        if state.sweeps < limit and not diagnostics.converged and (patient or diagnostics.worst[0] <= HOPELESS_R_HAT):
            return state
        if state.size == self._everyone:
            return state.replace(phase="finished", diagnostics=diagnostics)
        self._engine.release(sampler.shards)
        return self._whole(state.chains[int(diagnostics.trace[..., 0].mean(axis=1).argmax())], diagnostics, 1)

    def _sample_whole(self, sampler: Sampler, state: FitState) -> FitState:
        state = self._sweeps(sampler, state.replace(thinning=1), CYCLE, WHOLE_WARM_UP)
        return state.replace(phase="finished") if len(state.draws[0]) >= WHOLE_DRAWS else state

    def _sweeps(self, sampler: Sampler, state: FitState, count: int, warm_up: int) -> FitState:
        chains, draws = state.chains, state.draws
        for sweeps in range(state.sweeps + 1, state.sweeps + count + 1):
            chains = sampler.sweep(chains, exact=True)
            if sweeps > warm_up and sweeps % state.thinning == 0:
                draws = tuple((*kept, chain.parameters) for kept, chain in zip(draws, chains, strict=True))
        sampler.report("sampling", chains)
        return state.with_chains(chains).replace(sweeps=state.sweeps + count, draws=draws)

    def _search_on(self, chain: Chain, births: int, splits: int) -> Search:
        """A further search from this chain's parameters, on children whose strengths are yet to be found."""
        fresh = Chain(chain.number, chain.parameters, chain.sweep)
        count = len(reportable(chain.parameters, self._tasks))
        return Search(fresh, births, retries_left=1, splits=splits, began_with=count)
