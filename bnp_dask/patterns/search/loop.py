"""The search for the patterns: add some, sweep, and prune, for as long as that gains any.

The exact sampler's own births come from the prior, and take thousands of sweeps to grow. The search's draws are
thrown away, so it is free to use heuristics.
"""

from dataclasses import dataclass

from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.search.moves import pruned, with_births
from bnp_dask.patterns.search.seeds import Seeds, find_seeds
from bnp_storage.io.records import Record

INITIAL_SWEEPS = 4


@dataclass(frozen=True)
class Effort(Record):
    sweeps: int
    """In a round."""
    births: int
    rounds: int
    setbacks: int
    """The rounds that may gain no pattern."""
    least_loss: float
    """A pattern stays if the log likelihood owes it this much."""


@dataclass(frozen=True)
class Search(Record):
    chain: Chain
    left: Effort
    most_patterns: int | None = None
    finished: bool = False


def _start_children(sampler: Sampler, chains: list[Chain]) -> list[Chain]:
    started = [chain.replace(parameters=chain.parameters.softened()) for chain in chains]
    for _ in range(INITIAL_SWEEPS):
        started = sampler.sweep(started, learn=False)
    return [new.replace(parameters=old.parameters) for old, new in zip(chains, started, strict=True)]


def advance_searches(sampler: Sampler, searches: list[Search]) -> list[Search]:
    """A round of each unfinished search."""
    running = [search for search in searches if not search.finished]
    chains = [search.chain for search in running]
    if not chains[0].started:
        chains = _start_children(sampler, chains)
    for _ in range(running[0].left.sweeps // (2 if running[0].most_patterns is None else 1)):
        chains = sampler.sweep(chains)
    sampler.report("searching", chains)
    found = sampler.engine.totals(find_seeds, sampler.shards, [(sampler.stage, chain) for chain in chains])
    decided = {
        chain.number: _decide(sampler, search, chain, seeds)
        for search, chain, seeds in zip(running, chains, found, strict=True)
    }
    return [decided.get(search.chain.number, search) for search in searches]


def settle(sampler: Sampler, chains: list[Chain], sweeps: int) -> list[tuple[Parameters, ...]]:
    """Each chain's draws, in the second of two more rounds."""
    draws = []
    for _ in range(2 * sweeps):
        chains = sampler.sweep(chains)
        draws.append([chain.parameters for chain in chains])
    return list(zip(*draws[sweeps:], strict=True))


def _decide(sampler: Sampler, search: Search, chain: Chain, seeds: Seeds) -> Search:
    left, most = search.left, search.most_patterns
    if most is not None:
        chain = pruned(sampler, chain, seeds.overlap, left.least_loss)
        left = left.replace(rounds=left.rounds - 1, setbacks=left.setbacks - (chain.parameters.n_patterns <= most))
    most = max(chain.parameters.n_patterns, most or 0)
    if min(left.rounds, left.setbacks) <= 0:
        return Search(chain, left, most, finished=True)
    return Search(with_births(sampler, chain, seeds, left.births), left, most)
