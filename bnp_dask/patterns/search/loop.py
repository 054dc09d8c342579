"""The search for the patterns: try a change, sweep, and keep it if the validation cells agree.

Its draws are thrown away, so it is free to use heuristics.
"""

from dataclasses import dataclass

import numpy as np

from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.search.moves import SPLIT, Change, deletions, merges, split_worst, swaps, with_births
from bnp_dask.patterns.search.residuals import Residuals, summarise_residuals
from bnp_storage.io.records import Record

INITIAL_SWEEPS = 4
TRIAL_SWEEPS, WHOLE_TRIAL_SWEEPS = 12, 6
"""Sweeps for a change to settle, and as many again to score it. A whole large cohort needs fewer."""
STANDARD_ERRORS = 0.7
"""A deletion may lower the validation log density by this much; a split must raise it by as much.

A wider margin prunes patterns that real data need, and exact sampling is slow to bring them back.
"""
NEGLIGIBLE = 8.0
OBVIOUS = 600.0
"""Estimated losses of log likelihood: below the first a pattern just goes, and above the second it stays."""
MAX_REFUSALS = 3


@dataclass(frozen=True)
class Search(Record):
    chain: Chain
    """The state that is swept next."""
    births: int
    retries_left: int
    """Rounds of births that may still come to nothing before the search ends."""
    splits: int
    """Splits that may still be refused."""
    began_with: int = 0
    incumbent: Chain | None = None
    """What to return to if the change on trial fails."""
    on_trial: tuple[int, int] = (0, 0)
    refused: tuple[tuple[int, int], ...] = ()
    streak: int = 0
    most_patterns: int = -1
    residuals: Residuals | None = None
    finished: bool = False


def initialise_children(sampler: Sampler, chains: list[Chain]) -> list[Chain]:
    """Let children who are new to the chains find their patterns, while the parameters stand still."""
    for _ in range(INITIAL_SWEEPS if chains[0].source is None else 0):
        chains = sampler.sweep(chains, exact=False, learn=False)
    return chains


def advance_searches(sampler: Sampler, searches: list[Search], trial_sweeps: int) -> list[Search]:
    """Sweep each unfinished chain for a while, then let it decide on its next change."""
    running = [search for search in searches if not search.finished]
    chains = initialise_children(sampler, [search.chain for search in running])
    # A search opens with births, for which a glance at the residuals is enough.
    opening = running[0].residuals is None
    for sweep in range(1 - trial_sweeps // 4, 2) if opening else range(1 - trial_sweeps, 1 + trial_sweeps):
        chains = sampler.sweep(chains, exact=False, scored=max(sweep, 0))
    sampler.report("searching", chains)
    summaries = sampler.engine.totals(summarise_residuals, sampler.shards, [(sampler.stage, chain) for chain in chains])
    decided = {
        chain.number: _decide(sampler, search.replace(chain=chain), residuals)
        for search, chain, residuals in zip(running, chains, summaries, strict=True)
    }
    return [decided.get(search.chain.number, search) for search in searches]


def _decide(sampler: Sampler, search: Search, residuals: Residuals) -> Search:
    """Settle the change on trial. Then try a smaller model, or else a larger one."""
    opening = search.residuals is None
    search = _settle_trial(search, residuals)
    assert search.residuals is not None
    pruned, options = _prune(sampler, search.chain, search.residuals.overlap)
    options = [option for option in options if option.key not in search.refused]
    if options and search.streak < MAX_REFUSALS and not opening:
        return _put_on_trial(search, pruned.mixed(options[0].parameters, options[0].mixing), options[0].key)
    return _grow(sampler, search, pruned, search.residuals)


def _put_on_trial(search: Search, changed: Chain, key: tuple[int, int]) -> Search:
    return search.replace(chain=changed.replace(slot=1 - search.chain.slot), incumbent=search.chain, on_trial=key)


def _settle_trial(search: Search, residuals: Residuals) -> Search:
    splitting, margin = search.on_trial[0] == SPLIT, STANDARD_ERRORS * np.sqrt(residuals.gain_squares)
    if search.incumbent is None or residuals.gain >= (margin if splitting else -margin):
        return search.replace(residuals=residuals, streak=0, incumbent=None)
    return search.replace(
        chain=search.incumbent.replace(sweep=search.chain.sweep),
        incumbent=None,
        refused=(*search.refused, search.on_trial),
        streak=search.streak + (not splitting),
        splits=search.splits - splitting,
    )


def _prune(sampler: Sampler, chain: Chain, overlap: np.ndarray) -> tuple[Chain, list[Change]]:
    """The chain without its negligible patterns, and the further changes that are worth a trial."""
    while (options := deletions(sampler, chain.parameters)) and options[0].loss < NEGLIGIBLE:
        overlap = options[0].mixing.T @ overlap @ options[0].mixing
        chain = chain.mixed(options[0].parameters, options[0].mixing)
    doubtful = [option for option in options if option.loss < OBVIOUS]
    swapped = swaps(chain.parameters, overlap) if sampler.priors.background else []
    return chain, swapped + merges(chain.parameters, overlap) + doubtful


def _grow(sampler: Sampler, search: Search, pruned: Chain, residuals: Residuals) -> Search:
    """Births while they add patterns, then splits, and then the search is finished."""
    count = pruned.parameters.n_patterns
    retries_left = search.retries_left - (count <= search.most_patterns)
    if retries_left == 0:
        if search.splits > 0 and (split := split_worst(search.chain, residuals, search.refused)):
            return _put_on_trial(search, *split)
        return search.replace(chain=pruned, finished=True)
    # Labels are reused once they are free, so what was refused of the dead must not bind the newborn.
    refused = tuple(key for key in search.refused if set(key) <= {SPLIT, *pruned.parameters.labels})
    return search.replace(
        chain=with_births(sampler, pruned, residuals, search.births),
        retries_left=retries_left,
        most_patterns=max(count, search.most_patterns),
        refused=refused,
    )
