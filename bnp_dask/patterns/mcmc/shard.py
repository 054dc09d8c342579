"""What a shard holds between sweeps: its cells, and each chain's strengths."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals, count_octaves
from bnp_dask.patterns.model.noise import log_densities
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.rate import cell_rates
from bnp_storage.stores.block import Block

N_FOLDS = 7


def held_cells(resident: Resident, encoding: CountEncoding, seed: int, block: Block | None = None) -> Cells:
    def code() -> Cells:
        cells = encoding.known_cells(resident.read() if block is None else block)
        rng = stream(seed, "folds", resident.shard.key)
        cells.folds[:] = rng.integers(N_FOLDS, size=len(cells.folds), dtype=np.int8)
        return cells

    return resident.derive("cells", code)


def count_task_holders(resident: Resident) -> Counter[str]:
    """A child has one cell for a task at most."""
    return resident.derive("holders", lambda: +Counter(resident.read(["task"]).rows["task"].value_counts().to_dict()))


def load_counts(resident: Resident, encoding: CountEncoding, seed: int) -> TaskTotals:
    """Read the shard into memory afresh, and count what it holds."""
    resident.forget()
    block, n_tasks = resident.read(), len(encoding.tasks)
    cells = held_cells(resident, encoding, seed, block)
    weights = (None, cells.censored, cells.counts, np.log1p(cells.counts))
    observed, in_progress, total, total_log = (np.bincount(cells.tasks, w, n_tasks) for w in weights)
    below_floor = int(((block.rows["count"].to_numpy() < encoding.floor) & ~block.rows["in_progress"]).sum())
    return TaskTotals(observed, in_progress, total, total_log, count_octaves(cells, n_tasks), below_floor, len(block))


@dataclass(frozen=True)
class Stage:
    """What stays the same through a stage."""

    encoding: CountEncoding
    seed: int
    poisson: bool
    n_subjects: int
    n_shards: int
    first_shards: dict[str, int]

    def cells(self, resident: Resident) -> Cells:
        return held_cells(resident, self.encoding, self.seed)

    def rank(self, resident: Resident, chain: Chain, sweep: int) -> int:
        """The shard's place in an order that turns without regard to the state. Rank 0 is the birthplace."""
        position = self.first_shards[resident.shard.site] + resident.shard.index
        return (position + chain.number + sweep * 2654435761 // 2**8) % self.n_shards


def slot_key(chain: Chain, slot: int | None, what: str = "strengths") -> str:
    return f"{what} {chain.number} {slot}"


@kernel
def mix_columns(strengths: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Their product, in which most strengths are 0. Patterns born in another shard have no column here yet."""
    mixed = np.zeros((len(strengths), mixing.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            for column in range(mixing.shape[1] if strengths[n, k] else 0):
                mixed[n, column] += strengths[n, k] * mixing[k, column]
    return mixed


def strengths_of(resident: Resident, chain: Chain) -> np.ndarray:
    if chain.source is None:
        return np.eye(1, len(chain.parameters.labels)).repeat(resident.shard.n_subjects, axis=0)
    stored = resident.state[slot_key(chain, chain.source)]
    return stored.copy() if chain.mixing is None else mix_columns(stored, np.ascontiguousarray(chain.mixing))


def cell_log_densities(cells: Cells, parameters: Parameters, strengths: np.ndarray, poisson: bool) -> np.ndarray:
    """log p(x | λ) by cell."""
    rates = cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    return log_densities(cells.counts, rates, parameters.dispersion[cells.tasks], poisson)
