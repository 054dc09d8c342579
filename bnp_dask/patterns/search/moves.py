"""The search for the patterns: births from the residuals; deletions and splits judged on validation cells.

Its draws are thrown away, so it is free to use heuristics.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from bnp_dask.engine.shards import stream
from bnp_dask.patterns.mcmc.local_step import Review
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.model.state import Chain, Parameters
from bnp_storage.io.records import Record

ARRIVAL_SWEEPS = 4
PACE, WHOLE_PACE = 12, 6
"""Sweeps for a change to settle, and as many again to score it. A whole large cohort needs fewer."""
STANDARD_ERRORS = 0.7
"""A deletion may lower the validation log density by this much; a split must raise it by as much.

A wider margin prunes patterns that real data need, and exact sampling is slow to bring them back.
"""
NEGLIGIBLE = 8.0
OBVIOUS = 600.0
"""Estimated losses of log likelihood: below the first a pattern just goes, and above the second it stays."""
REFUSALS = 3
SPLIT = -1
MERGE_OVERLAP = 0.7
NEWBORN_PREVALENCE = 0.03
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


@dataclass(frozen=True)
class Search(Record):
    chain: Chain
    """The state that is swept next."""
    births: int
    chances: int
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
    review: Review | None = None
    finished: bool = False


@dataclass(frozen=True)
class Change:
    loss: float
    key: tuple[int, int]
    parameters: Parameters
    mixing: np.ndarray


def arrive(sampler: Sampler, chains: list[Chain]) -> list[Chain]:
    """Let children who are new to the chains find their patterns, while the parameters stand still."""
    for _ in range(ARRIVAL_SWEEPS if chains[0].source is None else 0):
        chains = sampler.sweep(chains, exact=False, learn=False)
    return chains


def advance(sampler: Sampler, searches: list[Search], pace: int) -> list[Search]:
    """Sweep each unfinished chain for a while, then let it decide on its next change."""
    running = [search for search in searches if not search.finished]
    chains = arrive(sampler, [search.chain for search in running])
    # A search opens with births, for which a glance at the residuals is enough.
    opening = running[0].review is None
    for sweep in range(1 - pace // 4, 2) if opening else range(1 - pace, 1 + pace):
        chains = sampler.sweep(chains, exact=False, scored=max(sweep, 0))
    sampler.report("searching", chains)
    decided = {
        chain.number: _decide(sampler, search.replace(chain=chain), review)
        for search, chain, review in zip(running, chains, sampler.review(chains), strict=True)
    }
    return [decided.get(search.chain.number, search) for search in searches]


def _decide(sampler: Sampler, search: Search, review: Review) -> Search:
    opening = search.review is None
    splitting, margin = search.on_trial[0] == SPLIT, STANDARD_ERRORS * np.sqrt(review.gain_squares)
    if search.incumbent is None or review.gain >= (margin if splitting else -margin):
        search = search.replace(review=review, streak=0, incumbent=None)
    else:
        search = search.replace(
            chain=search.incumbent.replace(sweep=search.chain.sweep),
            incumbent=None,
            refused=(*search.refused, search.on_trial),
            streak=search.streak + (not splitting),
            splits=search.splits - splitting,
        )
    assert search.review is not None
    chain, overlap = search.chain, search.review.overlap

    tidied = chain
    while (options := _folds(sampler, tidied.parameters)) and options[0].loss < NEGLIGIBLE:
        overlap = options[0].mixing.T @ overlap @ options[0].mixing
        tidied = tidied.mixed(options[0].parameters, options[0].mixing)
    doubtful = [option for option in options if option.loss < OBVIOUS]
    swaps = _swaps(tidied.parameters, overlap) if sampler.priors.background else []
    options = swaps + _merges(tidied.parameters, overlap) + doubtful
    options = [option for option in options if option.key not in search.refused]
    if options and search.streak < REFUSALS and not opening:
        trial = tidied.mixed(options[0].parameters, options[0].mixing).replace(slot=1 - chain.slot)
        return search.replace(chain=trial, incumbent=chain, on_trial=options[0].key)

    count = tidied.parameters.n_patterns
    chances = search.chances - (count <= search.most_patterns)
    if chances == 0:
        if search.splits > 0 and (split := _split(chain, search.review, search.refused)):
            return search.replace(chain=split[0].replace(slot=1 - chain.slot), incumbent=chain, on_trial=split[1])
        return search.replace(chain=tidied, finished=True)
    # Labels are reused once they are free, so what was refused of the dead must not bind the newborn.
    refused = tuple(key for key in search.refused if set(key) <= {SPLIT, *tidied.parameters.labels})
    grown = _with_births(sampler, tidied, search.review, search.births)
    return search.replace(chain=grown, chances=chances, most_patterns=max(count, search.most_patterns), refused=refused)


def _without(parameters: Parameters, k: int, heirs: np.ndarray, loadings: np.ndarray) -> tuple[Parameters, np.ndarray]:
    """Drop column k, and pass its strengths on to other columns in these proportions."""
    mixing, kept = np.eye(len(heirs)), np.delete(np.arange(len(heirs)), k)
    mixing[k] = heirs
    users = np.minimum(parameters.users + (heirs > 0) * parameters.users[k], parameters.users[0])
    changed = parameters.replace(loadings=loadings, users=users, prevalence=np.append(1, users[1:] / (users[0] + 1)))
    return changed.select(kept), mixing[:, kept]


def _folds(sampler: Sampler, parameters: Parameters) -> list[Change]:
    """For each pattern, its replacement by the closest non-negative mix of the others. Cheapest first."""
    loadings, seen = parameters.loadings, sampler.observed / sampler.n_subjects
    dispersion = 1e9 if sampler.priors.poisson else parameters.dispersion
    folds = []
    for k in range(1, len(parameters.labels)):
        own, users = loadings[:, k], parameters.users[k]
        base = loadings @ parameters.prevalence - parameters.prevalence[k] * own + 1e-3
        weights = np.sqrt(seen / (base + own / 2 + (base + own / 2) ** 2 / dispersion))
        others = loadings * (np.arange(loadings.shape[1]) != k)
        heirs = nnls(others * weights[:, None], own * weights, maxiter=100 * len(parameters.labels))[0]
        heirs[heirs < 0.2] = 0
        true, folded = base + own, base + others @ heirs
        divergence = true * np.log(true / folded) - (true + dispersion) * np.log1p(
            (true - folded) / (folded + dispersion)
        )
        loss = _evidence(float(seen @ divergence), users, parameters.users[0]) if users >= 3 else 0.0
        label = int(parameters.labels[k])
        folds.append(Change(loss, (label, label), *_without(parameters, k, heirs, loadings)))
    return sorted(folds, key=lambda fold: fold.loss)


def _evidence(divergence: float, users: float, everyone: float) -> float:
    """What the log likelihood owes to a pattern, given that nobody is known beforehand to have it.

    A user's log likelihood ratio is taken to be normal, with this mean and twice that variance.
    """
    share, noise = users / (everyone + 1), np.sqrt(2 * max(divergence, 0)) * _NODES
    have, lack = (np.logaddexp(np.log1p(-share), np.log(share) + side * divergence + noise) for side in (1, -1))
    return float(_WEIGHTS @ (users * have + (everyone - users) * lack) / _WEIGHTS.sum())


def _merges(parameters: Parameters, overlap: np.ndarray) -> list[Change]:
    """Patterns that much the same children have, added into one. The background can take one too."""
    sizes = np.sqrt(np.diag(overlap))
    cosines = np.triu(overlap / np.outer(sizes, sizes), 1)
    merges = []
    for j, k in np.argwhere(cosines > MERGE_OVERLAP):
        loadings = parameters.loadings.copy()
        loadings[:, j] += loadings[:, k] * overlap[j, k] / overlap[j, j]
        key = (int(parameters.labels[j]), int(parameters.labels[k]))
        merges.append(Change(-cosines[j, k], key, *_without(parameters, k, np.zeros(len(sizes)), loadings)))
    return sorted(merges, key=lambda merge: merge.loss)


def _swaps(parameters: Parameters, overlap: np.ndarray) -> list[Change]:
    """A pattern that everyone has, and more evenly than the background, has changed places with it."""
    swaps = []
    for k in np.flatnonzero((parameters.prevalence > 0.9) & (np.diag(overlap) < overlap[0, 0])):
        order = np.arange(len(overlap))
        order[0], order[k] = k, 0
        mixing = np.eye(len(order))[:, order]
        mixing[0, 0], mixing[0, k] = 1e-3, 0
        swapped = parameters.replace(
            loadings=np.ascontiguousarray(parameters.loadings[:, order]),
            prevalence=np.where(order == 0, 0.3, parameters.prevalence),
        )
        swaps.append(Change(0.0, (int(parameters.labels[k]), 0), swapped, mixing))
    return swaps


def _split(chain: Chain, review: Review, refused: tuple[tuple[int, int], ...]) -> tuple[Chain, tuple[int, int]] | None:
    """The worst-fitting pattern as two, which differ at first in its worst-fitting task."""
    parameters = chain.parameters
    misfit = review.misfit.sum(axis=0) / np.sqrt(parameters.users)
    for k in 1 + np.argsort(-misfit[1:]):
        key = (SPLIT, int(parameters.labels[k]))
        if key in refused or parameters.users[k] < 20:
            continue
        halves = np.tile(parameters.loadings[:, [k]], 2)
        halves[np.argmax(review.misfit[:, k])] *= [2, 0.02]
        split = parameters.extend(halves[:, 1:], parameters.prevalence[k] / 2)
        split.loadings[:, k], split.prevalence[k] = halves[:, 0], split.prevalence[-1]
        # Its users start with neither half, and so choose between them.
        mixing = np.eye(len(misfit), len(misfit) + 1)
        mixing[k, k] = 0
        return chain.mixed(split, mixing), key
    return None


def _with_births(sampler: Sampler, chain: Chain, review: Review, count: int) -> Chain:
    """New patterns, each a spike on a task with surprisingly high counts. Sweeps fill in its other tasks."""
    rng = stream(sampler.seed, "births", chain.number, chain.sweep)
    usual = np.median(review.surprises / (sampler.observed + 1)) * sampler.observed
    standing_out = (review.surprises - usual) / np.sqrt(usual + 1) + rng.gumbel(size=len(usual))
    tasks = [task for task in np.argsort(-standing_out) if review.surprises[task]][:count]
    spikes = 0.2 * sampler.tasks.typical[:, None] * rng.gamma(2, 0.5, (len(usual), len(tasks)))
    spikes[tasks, range(len(tasks))] = np.exp(review.excess[tasks] / review.surprises[tasks])
    return chain.extended(spikes, NEWBORN_PREVALENCE)
