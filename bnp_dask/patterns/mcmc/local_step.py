"""The local step: one sweep of a shard's children, given the global parameters."""

from enum import Enum

import numpy as np
from numpy.random import Generator

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.elementary import log
from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.augmentation import allocate_counts, draw_uniforms
from bnp_dask.patterns.mcmc.censoring import complete_counts
from bnp_dask.patterns.mcmc.child_moves import move_children
from bnp_dask.patterns.mcmc.ownership import FREE, TAIL, rules_for
from bnp_dask.patterns.mcmc.shard import N_FOLDS, Stage, cell_log_densities, slot_key, strengths_of
from bnp_dask.patterns.mcmc.state import NO_HOLDER, Chain, ColumnSums, Sweep
from bnp_dask.patterns.mcmc.validation import score_validation
from bnp_dask.patterns.model.cells import NO_FOLD
from bnp_dask.patterns.model.parameters import Parameters


class SweepKind(Enum):
    SEARCH = "approximate, without the chain's validation cells"
    GIBBS = "exact; counts are split, for conjugate updates"
    METROPOLIS = "exact; a global proposal is scored, with the split summed out"


@kernel
def column_sums(strengths: np.ndarray) -> np.ndarray:
    """By column: the users, and the sums of their strengths and of the logarithms."""
    sums = np.zeros((3, strengths.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            present = strengths[n, k] > 0
            sums[0, k] += present
            sums[1, k] += strengths[n, k]
            sums[2, k] += log(strengths[n, k] if present else 1.0)
    return sums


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
    resident: Resident, stage: Stage, chain: Chain, kind: SweepKind, proposal: Parameters | None, scored: int
) -> Sweep:
    """One sweep of one chain. `scored` counts the sweeps so far whose validation score is to be kept."""
    cells, parameters, strengths = stage.cells(resident), chain.parameters, strengths_of(resident, chain)
    rng = stream(stage.seed, chain.number, resident.shard.key, chain.sweep)
    held = chain.number % N_FOLDS if kind is SweepKind.SEARCH else NO_FOLD
    rules, parents = np.full(len(parameters.labels), FREE), np.zeros(0, np.int64)
    if kind is not SweepKind.SEARCH:
        assert chain.holders is not None
        rank = stage.rank(resident, chain, chain.sweep)
        rules = rules_for(rank, chain.holders)
        if kind is SweepKind.GIBBS and rank == 0:
            parameters, strengths, rules, parents = _propose_births(parameters, strengths, rules, stage.n_subjects, rng)

    model, observed = parameters.for_kernels(stage.poisson), cells
    if cells.censored.any():
        cells = cells._replace(counts=cells.counts.copy())
        complete_counts(observed, model, strengths, cells.counts, rng)
    walk = kind is SweepKind.METROPOLIS
    move_children(cells, held, model, strengths, rules, stage.n_subjects, parents, walk, rng)
    allocated = exposure = np.zeros((0, strengths.shape[1]))
    if kind is not SweepKind.METROPOLIS:
        uniforms = draw_uniforms(cells.counts, rng) if kind is SweepKind.GIBBS else np.zeros(0, np.uint32)
        allocated, exposure = allocate_counts(cells, held, model, strengths, uniforms, rng)
    resident.state[slot_key(chain, chain.slot)] = strengths

    users, total, total_log = column_sums(strengths)
    next_rank = stage.rank(resident, chain, chain.sweep + 1)
    holders = np.where((users > 0) & (next_rank > 0), next_rank, NO_HOLDER)
    sums = ColumnSums(users, total, total_log, holders, allocated, exposure)
    if scored:
        score_validation(resident, stage, chain, strengths, scored)
    if proposal is None:
        return Sweep(sums)
    current = cell_log_densities(cells, parameters, strengths, stage.poisson)
    gains = (cell_log_densities(cells, proposal, strengths, stage.poisson) - current) * (cells.folds != held)
    return Sweep(sums, float(current.sum()), np.bincount(cells.tasks, gains, len(parameters.loadings)))
