"""The steps that run on a shard."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.sparse import csr_array

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import stream
from bnp_dask.engine.summary import Summary
from bnp_dask.patterns.mcmc import split_kernels
from bnp_dask.patterns.model import count_kernels, kernels
from bnp_dask.patterns.model.encoding import Coding, count_octaves, select_cells
from bnp_dask.patterns.model.kernels import Cells
from bnp_dask.patterns.model.state import NOBODY, Chain, Parameters, Sweep, Tasks, Usage
from bnp_storage.stores.block import Block

FOLDS = 7
NO_FOLD = -1
SURPRISE = 2.5
"""Standard deviations above its rate at which a count hints at a missing pattern."""


def held_cells(resident: Resident, coding: Coding, seed: int, block: Block | None = None) -> Cells:
    def code() -> Cells:
        cells = coding.known_cells(resident.read() if block is None else block)
        cells.folds[:] = stream(seed, "folds", resident.shard.key).integers(FOLDS, size=len(cells.folds), dtype=np.int8)
        return cells

    return resident.derive("cells", code)


def count_task_holders(resident: Resident) -> Counter[str]:
    """A child has one cell for a task at most."""
    return resident.derive("holders", lambda: +Counter(resident.read(["task"]).rows["task"].value_counts().to_dict()))


def load_counts(resident: Resident, coding: Coding, seed: int) -> Tasks:
    """Read the shard into memory afresh, and count what it holds."""
    resident.forget()
    block, n_tasks = resident.read(), len(coding.tasks)
    cells = held_cells(resident, coding, seed, block)
    weights = (None, cells.censored, cells.counts, np.log1p(cells.counts))
    observed, in_progress, total, total_log = (np.bincount(cells.tasks, w, n_tasks) for w in weights)
    below_floor = int(((block.rows["count"].to_numpy() < coding.floor) & ~block.rows["in_progress"]).sum())
    return Tasks(observed, in_progress, total, total_log, count_octaves(cells, n_tasks), below_floor, len(block))


@dataclass(frozen=True)
class Setting:
    """What stays the same through a stage."""

    coding: Coding
    seed: int
    poisson: bool
    n_subjects: int
    n_shards: int
    first_shards: dict[str, int]

    def cells(self, resident: Resident) -> Cells:
        return held_cells(resident, self.coding, self.seed)

    def rank(self, resident: Resident, chain: Chain, sweep: int) -> int:
        """The shard's place in an order that turns without regard to the state. Rank 0 is the birthplace."""
        position = self.first_shards[resident.shard.site] + resident.shard.index
        return (position + chain.number + sweep * 2654435761 // 2**8) % self.n_shards


class Kind(Enum):
    SEARCH = "approximate, without the chain's validation cells"
    GIBBS = "exact; counts are split, for conjugate updates"
    METROPOLIS = "exact; a proposal of the centre is weighed, with the split summed out"


def rules_for(rank: int, holders: np.ndarray) -> np.ndarray:
    """Rules under which shards can move at once and stay exact.

    A pattern may die only by the reverse of a birth. So its first holder keeps a user and the shards before
    that one stay without; a pattern that only the birthplace holds is that shard's alone.
    """
    if rank == 0:
        rules = np.where(holders == NOBODY, kernels.TAIL, kernels.FREE)
    else:
        rules = np.where(rank < holders, kernels.FROZEN, np.where(rank == holders, kernels.KEPT, kernels.FREE))
    rules[0] = kernels.FROZEN
    return rules


def _slot(chain: Chain, slot: int | None, what: str = "strengths") -> str:
    return f"{what} {chain.number} {slot}"


def strengths_of(resident: Resident, chain: Chain) -> np.ndarray:
    if chain.source is None:
        return np.eye(1, len(chain.parameters.labels)).repeat(resident.shard.n_subjects, axis=0)
    stored = resident.state[_slot(chain, chain.source)]
    return stored.copy() if chain.mixing is None else kernels.mix_columns(stored, np.ascontiguousarray(chain.mixing))


def _log_densities(cells: Cells, parameters: Parameters, strengths: np.ndarray, poisson: bool) -> np.ndarray:
    rates = count_kernels.cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    return count_kernels.log_densities(cells.counts, rates, parameters.dispersion[cells.tasks], poisson)


def sweep_children(
    resident: Resident, setting: Setting, chain: Chain, kind: Kind, proposal: Parameters | None, scored: int
) -> Sweep:
    """One sweep of one chain. `scored` counts the sweeps so far whose validation score is to be kept."""
    cells, parameters, strengths = setting.cells(resident), chain.parameters, strengths_of(resident, chain)
    rng = stream(setting.seed, chain.number, resident.shard.key, chain.sweep)
    held = chain.number % FOLDS if kind is Kind.SEARCH else NO_FOLD
    rules, parents = np.full(len(parameters.labels), kernels.FREE), np.zeros(0, np.int64)
    if kind is not Kind.SEARCH:
        assert chain.holders is not None
        rank = setting.rank(resident, chain, chain.sweep)
        rules = rules_for(rank, chain.holders)
        if kind is Kind.GIBBS and rank == 0:
            births = rng.poisson(parameters.hyper["concentration"] * len(strengths) / setting.n_subjects)
            parents = np.append(np.full(len(rules), -1), rng.integers(len(strengths), size=births))
            rules = np.append(rules, np.full(births, kernels.TAIL))
            parameters = parameters.extend(parameters.draw_loadings(births, rng))
            strengths = np.hstack([strengths, np.zeros((len(strengths), births))])

    model, observed = parameters.for_kernels(setting.poisson), cells
    if cells.censored.any():
        cells = cells._replace(counts=cells.counts.copy())
        count_kernels.complete_counts(observed, 0, len(strengths), model, strengths, cells.counts, rng)
    walk = kind is Kind.METROPOLIS
    kernels.move_children(cells, held, model, strengths, rules, setting.n_subjects, parents, walk, rng)
    allocated = exposure = np.zeros((0, strengths.shape[1]))
    if kind is not Kind.METROPOLIS:
        darts = split_kernels.draw_darts(cells.counts, rng) if kind is Kind.GIBBS else np.zeros(0, np.uint32)
        allocated, exposure = split_kernels.allocate_counts(cells, held, model, strengths, darts, rng)
    resident.state[_slot(chain, chain.slot)] = strengths

    users, total, total_log = split_kernels.column_sums(strengths)
    next_rank = setting.rank(resident, chain, chain.sweep + 1)
    holders = np.where((users > 0) & (next_rank > 0), next_rank, NOBODY)
    usage = Usage(users, total, total_log, holders, allocated, exposure)
    if scored:
        _score(resident, setting, chain, strengths, scored)
    if proposal is None:
        return Sweep(usage)
    current = _log_densities(cells, parameters, strengths, setting.poisson)
    gains = (_log_densities(cells, proposal, strengths, setting.poisson) - current) * (cells.folds != held)
    return Sweep(usage, float(current.sum()), np.bincount(cells.tasks, gains, len(parameters.loadings)))


def _validation_cells(resident: Resident, setting: Setting, chain: Chain) -> Cells:
    def select() -> Cells:
        cells = setting.cells(resident)
        return select_cells(cells, (cells.folds == chain.number % FOLDS) & ~cells.censored)

    return resident.derive(("validation", chain.number % FOLDS), select)


def _score(resident: Resident, setting: Setting, chain: Chain, strengths: np.ndarray, scored: int) -> None:
    """Keep the running mean of each validation cell's density."""
    cells, key = _validation_cells(resident, setting, chain), _slot(chain, chain.slot, "density")
    density = np.exp(np.maximum(_log_densities(cells, chain.parameters, strengths, setting.poisson), -40))
    before = resident.state[key] if scored > 1 else density
    resident.state[key] = before + (density - before) / scored


@dataclass(frozen=True)
class Review(Summary):
    """What the search needs to judge its last change and choose the next."""

    gain: float
    gain_squares: float
    """Of each child's validation log density, in the chain's slot over the other."""
    overlap: np.ndarray
    surprises: np.ndarray
    excess: np.ndarray
    misfit: np.ndarray
    """By task and column, squared residuals less their expectation, shared out like the counts."""


def review_chain(resident: Resident, setting: Setting, chain: Chain) -> Review:
    cells, parameters, strengths = setting.cells(resident), chain.parameters, strengths_of(resident, chain)
    mine = resident.state[_slot(chain, chain.slot, "density")]
    other = resident.state.get(_slot(chain, 1 - chain.slot, "density"), mine)
    running = np.append(0, np.cumsum(np.log(mine / other)))
    gains = np.diff(running[_validation_cells(resident, setting, chain).offsets])

    rates = count_kernels.cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    variances = rates if setting.poisson else rates + rates**2 / parameters.dispersion[cells.tasks]
    high = np.flatnonzero(cells.counts > rates + 1 + SURPRISE * np.sqrt(variances))
    tasks, n_tasks = cells.tasks[high], len(parameters.loadings)
    excess = np.bincount(tasks, np.log(cells.counts[high] - rates[high]), n_tasks)
    # A task's own dispersion has already widened to hide any misfit, so the median one is the measure.
    usual = rates if setting.poisson else rates + rates**2 / parameters.hyper["dispersion_median"]
    squares = (np.minimum((cells.counts - rates) ** 2 / usual, 9) - 0.8) / rates * ~cells.censored
    by_task = csr_array((squares, cells.tasks, cells.offsets), shape=(len(strengths), n_tasks)).T
    misfit = by_task @ strengths * parameters.loadings
    surprises = np.bincount(tasks, None, n_tasks)
    return Review(gains.sum(), gains @ gains, strengths.T @ strengths, surprises, excess, misfit)
