"""The local step: one sweep of a shard's children, given the global parameters."""

from enum import Enum

import numpy as np
from numpy.random import Generator

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.augmentation import draw_uniforms
from bnp_dask.patterns.mcmc.censoring import complete_counts
from bnp_dask.patterns.mcmc.child_step import move_children
from bnp_dask.patterns.mcmc.ownership import FREE, FROZEN, NO_HOLDER, TAIL, rules_for
from bnp_dask.patterns.mcmc.scoring import Scores, score_loadings
from bnp_dask.patterns.mcmc.shard import Stage, cell_log_densities, cell_means, state_key, strengths_of
from bnp_dask.patterns.mcmc.state import Chain, ColumnSums, Sweep
from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.parameters import Parameters


class SweepKind(Enum):
    NOISE = "a proposal for the noise is scored"
    LOADINGS = "the loadings are scored, for a proposal in a second round"
    GIBBS = "counts are split, for conjugate updates, and patterns are born"
    CHILDREN = "nothing is learned"


@kernel
def sum_children(strengths: np.ndarray, paced: bool, cells: Cells, n_sites: int) -> tuple[np.ndarray, np.ndarray]:
    """By column: the users, and the sums of their f and of its logarithm. Then `Sweep.paces`."""
    terms = np.ones(2 + cells.covariates.shape[1])
    sums, paces = np.zeros((3, strengths.shape[1])), np.zeros((n_sites, len(terms), len(terms)))
    for n in range(len(strengths)):
        pace = strengths[n, 0] if paced else 1.0
        terms[1] = log(pace)
        for a in range(2, len(terms)):
            terms[a] = cells.covariates[n, a - 2]
        for a in range(len(terms)):
            for b in range(len(terms)):
                paces[cells.sites[n], a, b] += terms[a] * terms[b]
        for k in range(strengths.shape[1]):
            present = strengths[n, k] > 0
            sums[0, k] += present
            sums[1, k] += strengths[n, k] / pace
            sums[2, k] += log(strengths[n, k] / pace if present else 1.0)
    return sums, paces


def _propose_births(
    parameters: Parameters, strengths: np.ndarray, rules: np.ndarray, n_subjects: int, rng: Generator
) -> tuple[Parameters, np.ndarray, np.ndarray, np.ndarray]:
    """Poisson(α / N) patterns from the prior for each child. Returns the arguments widened, and the parents."""
    births = rng.poisson(parameters.hyper["concentration"] * len(strengths) / n_subjects)
    parents = np.append(np.full(len(rules), -1), rng.integers(len(strengths), size=births))
    return (
        parameters.extend(parameters.draw_loadings(births, rng)),
        np.hstack([strengths, np.zeros((len(strengths), births))]),
        np.append(rules, np.full(births, TAIL)),
        parents,
    )


def sweep_children(
    resident: Resident, stage: Stage, chain: Chain, kind: SweepKind, proposal: Parameters | None
) -> Sweep:
    """One sweep of one chain."""
    split, key = kind is SweepKind.GIBBS, state_key(stage, chain)
    cells, parameters = stage.cells(resident, chain), chain.parameters
    strengths, sites = strengths_of(resident, stage, chain, cells), stage.sites[resident.shard.site]
    rng = stream(stage.seed, key, resident.shard.key, chain.sweep)
    rules, parents = np.full(len(parameters.labels), FREE), np.zeros(0, np.int64)
    if chain.holders is not None:
        rank = stage.rank(resident, chain, chain.sweep)
        # With the patterns settled, who has them mixes far faster than the rest, so one sweep in three serves.
        rules = rules_for(rank, chain.holders) if split or stage.births else np.full(len(rules), FROZEN)
        if split and rank == 0 and stage.births:
            parameters, strengths, rules, parents = _propose_births(parameters, strengths, rules, stage.n_subjects, rng)

    model = parameters.for_kernels(stage.poisson, stage.paced, sites)
    local, so_far = cells._replace(sites=cells.sites - sites.start), cells.counts
    if cells.censored.any():
        cells = cells._replace(counts=cells.counts.copy())
        complete_counts(local, model, strengths, cells.counts, rng)
        local = local._replace(counts=cells.counts)
    uniforms = draw_uniforms(cells.counts, rng) if split else np.zeros(0, np.uint32)
    rungs, noises, allocated, exposure, totals = move_children(
        local, model, strengths, rules, stage.n_subjects, parents, uniforms, rng
    )
    resident.state[key] = strengths

    (users, total, total_log), paces = sum_children(strengths, stage.paced, local, len(model.site_paces))
    next_rank = stage.rank(resident, chain, chain.sweep + 1)
    holders = np.where((users > 0) & (next_rank > 0), next_rank, NO_HOLDER)
    sweep = Sweep(ColumnSums(users, total, total_log, holders, allocated, exposure), noises, paces, totals)
    if kind is SweepKind.LOADINGS:
        resident.state |= {f"{key} rungs": rungs, f"{key} counts": cells.counts}
        return sweep.replace(scores=Scores(*score_loadings(local, so_far, rungs, model, strengths)))
    if proposal is None:
        return sweep
    means = cell_means(cells, parameters, strengths)
    current, proposed = (cell_log_densities(cells, each, means, stage.poisson) for each in (parameters, proposal))
    gains = np.bincount(cells.tasks, proposed - current, len(parameters.loadings))
    return sweep.replace(log_density=float(current.sum()), gains=gains)


def score_proposal(resident: Resident, stage: Stage, chain: Chain) -> Scores:
    """The second round of a `LOADINGS` sweep, with the proposal as the chain's parameters."""
    cells, key, sites = stage.cells(resident, chain), state_key(stage, chain), stage.sites[resident.shard.site]
    local = cells._replace(sites=cells.sites - sites.start, counts=resident.state.pop(f"{key} counts"))
    model = chain.parameters.for_kernels(stage.poisson, stage.paced, sites)
    return Scores(*score_loadings(local, cells.counts, resident.state.pop(f"{key} rungs"), model, resident.state[key]))
