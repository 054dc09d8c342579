"""The course of a fit: search on growing samples, sample exactly, then take a large cohort whole."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.patterns.evaluation.alignment import find_consensus, reportable, same_patterns
from bnp_dask.patterns.evaluation.diagnostics import Verdict, is_growing, is_settled, judge, r_hat_and_ess, trace_of
from bnp_dask.patterns.mcmc import global_step as centre
from bnp_dask.patterns.mcmc.sampler import CYCLE, Sampler
from bnp_dask.patterns.model.encoding import Coding
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.state import Chain, Parameters, Tasks
from bnp_dask.patterns.search import moves as search
from bnp_dask.patterns.search.moves import Search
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
class Course(Record):
    """Everything that resuming needs."""

    size: int
    searches: list[Search]
    phase: Literal["search", "sample", "finished"] = "search"
    sweeps: int = 0
    thinning: int = CYCLE
    draws: tuple[tuple[Parameters, ...], ...] = ()
    verdict: Verdict | None = None
    whole: bool = False
    """The chains ran on a sample, and these are the few sweeps of the whole cohort that follow."""

    @property
    def finished(self) -> bool:
        return self.phase == "finished"

    @property
    def chains(self) -> list[Chain]:
        return [search.chain for search in self.searches]

    def with_chains(self, chains: list[Chain]) -> "Course":
        return self.replace(
            searches=[old.replace(chain=chain) for old, chain in zip(self.searches, chains, strict=True)]
        )


class Schedule:
    def __init__(self, engine: Engine, coding: Coding, tasks: Tasks, priors: Priors, settings: PatternSettings) -> None:
        self._engine, self._tasks, self._priors, self._settings = engine, tasks, priors, settings
        self._coding = coding
        self._everyone = engine.cohort.n_subjects
        self._cells_each = engine.cohort.n_rows / self._everyone
        chain_size = int(np.clip(CHAIN_CELLS / self._cells_each, *CHAIN_SUBJECTS))
        self._chain_size = chain_size if 1.5 * chain_size < self._everyone else self._everyone

    def _sampler(self, size: int) -> Sampler:
        shards = self._engine.cohort.shards(SHARD_SIZES, size, self._settings.seed, pack=True)
        return Sampler(self._engine, shards, self._coding, self._tasks, self._priors, self._settings.seed)

    def _next_size(self, size: int) -> int:
        return size if 2 * size <= self._chain_size else self._chain_size

    def cold(self) -> Course:
        start = centre.initial_parameters(self._priors, self._tasks.typical)
        searches = [
            Search(Chain(number, start), births=8, chances=2, splits=3) for number in range(self._settings.chains)
        ]
        return Course(self._next_size(FIRST_SAMPLE), searches)

    def warm(self, starts: list[Parameters], verdict: Verdict) -> Course:
        """From an earlier run's chains. In a large cohort its verdict stands in for chains on a sample."""
        if self._chain_size < self._everyone:
            return self._whole(Chain(0, starts[0]), verdict, 1)
        chains = [Chain(number, starts[number % len(starts)]) for number in range(self._settings.chains)]
        return Course(self._everyone, [self._search_on(chain, births=6, splits=1) for chain in chains])

    def _whole(self, start: Chain, verdict: Verdict, count: int) -> Course:
        searches = [self._search_on(start.replace(number=number), births=4, splits=0) for number in range(count)]
        return Course(self._everyone, searches, verdict=verdict, whole=True)

    def advance(self, course: Course) -> Course:
        sampler = self._sampler(course.size)
        if course.phase == "sample":
            return self._sample_whole(sampler, course) if course.whole else self._sample(sampler, course)
        if not all(search.finished for search in course.searches):
            pace = search.WHOLE_PACE if course.whole else search.PACE
            return course.replace(searches=search.advance(sampler, course.searches, pace))
        if course.size < self._chain_size:
            self._engine.release(sampler.shards)
            searches = [self._search_on(chain, births=6, splits=1) for chain in course.chains]
            return Course(self._next_size(4 * course.size), searches)
        if course.verdict and len(course.searches) < self._settings.chains and self._found_more(course):
            # What only the whole cohort shows must recur too, so every chain searches it.
            earlier = course.chains[0].parameters
            known = same_patterns(earlier.loadings[:, 1:], course.verdict.consensus.loadings, self._tasks) >= 0
            start = course.chains[0].replace(parameters=earlier.select(np.flatnonzero(np.append(True, known))))
            return self._whole(start, course.verdict, self._settings.chains)
        if course.size < self._everyone and (size := self._judged_size(course)) < course.size:
            self._engine.release(sampler.shards)
            course = Course(size, [self._search_on(chain, births=0, splits=0) for chain in course.chains])
            sampler = self._sampler(size)
        # One more sweep tells each chain which shards hold its patterns, as exact sweeps must know.
        course = course.with_chains(sampler.sweep(search.arrive(sampler, course.chains), exact=False))
        return course.replace(phase="sample", draws=((),) * len(course.searches))

    def _judged_size(self, course: Course) -> int:
        draws = [chain.parameters for chain in course.chains]
        rarest = np.median([draw.prevalence[reportable(draw, self._tasks)].min(initial=1) for draw in draws])
        cells = max(JUDGED_CELLS, 100 * len(self._coding.tasks))
        return int(max(cells / self._cells_each, JUDGED_USERS / rarest, 2 * FIRST_SAMPLE))

    def _found_more(self, course: Course) -> bool:
        """Whether the search of the whole cohort has ended with more patterns than it began with."""
        (scout,) = course.searches
        return len(reportable(scout.chain.parameters, self._tasks)) > scout.began_with

    def _sample(self, sampler: Sampler, course: Course) -> Course:
        limit = self._settings.max_sweeps or int(np.clip(WORK / (course.size * self._cells_each), 300, 2400))
        warm_up = min(limit // 5, 150)
        course = self._sweeps(sampler, course, 30, warm_up)
        if len(course.draws[0]) >= MAX_DRAWS:
            course = course.replace(draws=tuple(chain[1::2] for chain in course.draws), thinning=2 * course.thinning)
        if course.sweeps < limit and (course.sweeps % 150 or course.sweeps < warm_up + 200):
            return course
        trace = trace_of(course.draws)
        patient = is_growing(trace) or course.sweeps < (self._settings.max_sweeps or PATIENCE)
        if course.sweeps < limit and patient and not is_settled(*r_hat_and_ess(trace[..., 0])):
            return course  # Aligning the patterns is slow, and could not change this.
        verdict = judge(course.draws, find_consensus(course.draws, self._tasks), self._tasks, course.sweeps)
        if course.sweeps < limit and not verdict.converged and (patient or verdict.worst[0] <= HOPELESS_R_HAT):
            return course
        if course.size == self._everyone:
            return course.replace(phase="finished", verdict=verdict)
        self._engine.release(sampler.shards)
        return self._whole(course.chains[int(verdict.trace[..., 0].mean(axis=1).argmax())], verdict, 1)

    def _sample_whole(self, sampler: Sampler, course: Course) -> Course:
        course = self._sweeps(sampler, course.replace(thinning=1), CYCLE, WHOLE_WARM_UP)
        return course.replace(phase="finished") if len(course.draws[0]) >= WHOLE_DRAWS else course

    def _sweeps(self, sampler: Sampler, course: Course, count: int, warm_up: int) -> Course:
        chains, draws = course.chains, course.draws
        for sweeps in range(course.sweeps + 1, course.sweeps + count + 1):
            chains = sampler.sweep(chains, exact=True)
            if sweeps > warm_up and sweeps % course.thinning == 0:
                draws = tuple((*kept, chain.parameters) for kept, chain in zip(draws, chains, strict=True))
        sampler.report("sampling", chains)
        return course.with_chains(chains).replace(sweeps=course.sweeps + count, draws=draws)

    def _search_on(self, chain: Chain, births: int, splits: int) -> Search:
        """A further search from this chain's parameters, on children whose strengths are yet to be found."""
        fresh = Chain(chain.number, chain.parameters, chain.sweep)
        count = len(reportable(chain.parameters, self._tasks))
        return Search(fresh, births, chances=1, splits=splits, began_with=count)
