"""What a shard holds between sweeps: its cells, and each chain's strengths."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.cells import Cells, take_children
from bnp_dask.patterns.model.encoding import LOWEST, OCTAVES, CountEncoding, TaskTotals
from bnp_dask.patterns.model.ladder import log_densities
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.model.rate import cell_rates
from bnp_storage.stores.block import Block

MAX_HELD_HALVES = 20_000
"""More children's halves are not kept in memory, but taken anew for each sweep."""


def held_cells(resident: Resident, encoding: CountEncoding, block: Block | None = None) -> Cells:
    return resident.derive("cells", lambda: encoding.known_cells(encoding.read(resident) if block is None else block))


def count_task_holders(resident: Resident) -> Counter[str]:
    """A child has one cell for a task at most."""
    return resident.derive("holders", lambda: +Counter(resident.read(["task"]).rows["task"].value_counts().to_dict()))


def load_counts(resident: Resident, encoding: CountEncoding) -> TaskTotals:
    """Read the shard into memory afresh, and count what it holds."""
    resident.forget()
    block, n_tasks = encoding.read(resident), len(encoding.tasks)
    cells = held_cells(resident, encoding, block)
    weights = (None, cells.censored, cells.counts, np.log1p(cells.counts))
    observed, in_progress, total, total_log = (np.bincount(cells.tasks, w, n_tasks) for w in weights)
    below_floor = int(((block.rows["count"].to_numpy() < encoding.floor) & ~block.rows["in_progress"]).sum())
    octaves = np.bincount(cells.tasks * OCTAVES + np.frexp(cells.counts)[1], None, n_tasks * OCTAVES).reshape(
        n_tasks, -1
    )
    lowest = np.bincount(np.minimum(cells.counts, LOWEST), ~cells.censored, LOWEST + 1)[:LOWEST]
    return TaskTotals(observed, in_progress, total, total_log, octaves, lowest, below_floor, len(block))


@dataclass(frozen=True)
class Stage:
    """What stays the same through a stage."""

    encoding: CountEncoding
    seed: int
    poisson: bool
    paced: bool
    n_subjects: int
    n_shards: int
    first_shards: dict[str, int]
    sites: dict[str, slice]
    """The sites whose children a shard of each range can hold."""
    births: bool
    """Without births and deaths, the chains sample the posterior given their number of patterns."""
    folds: int
    """Above 1, each chain leaves out one of so many random folds of the children, by turns."""

    def cells(self, resident: Resident, chain: Chain, left_out: bool = False) -> Cells:
        cells = held_cells(resident, self.encoding)
        if self.folds == 1:
            return cells

        def part() -> Cells:
            division, fold = divmod(chain.number, self.folds)
            places = stream(self.seed, "folds", resident.shard.key, division).permutation(len(cells.sites))
            return take_children(cells, np.flatnonzero((places % self.folds == fold) == left_out))

        return (
            part() if left_out or self.n_subjects > MAX_HELD_HALVES else resident.derive(("half", chain.number), part)
        )

    def rank(self, resident: Resident, chain: Chain, sweep: int) -> int:
        """The shard's place in an order that turns without regard to the state. Rank 0 is the birthplace."""
        position = self.first_shards[resident.shard.site] + resident.shard.index
        return (position + chain.number + sweep * 2654435761 // 2**8) % self.n_shards


def state_key(stage: Stage, chain: Chain) -> str:
    return f"{'half' if stage.folds > 1 else 'chain'} {chain.number}"


@kernel
def mix_columns(strengths: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Their product, in which most strengths are 0. Patterns born in another shard have no column here yet."""
    mixed = np.zeros((len(strengths), mixing.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            for column in range(mixing.shape[1] if strengths[n, k] else 0):
                mixed[n, column] += strengths[n, k] * mixing[k, column]
    return mixed


def strengths_of(resident: Resident, stage: Stage, chain: Chain, cells: Cells) -> np.ndarray:
    if not chain.started:
        paces = chain.parameters.site_paces[cells.sites] * np.exp(cells.covariates @ chain.parameters.pace_slopes)
        return np.eye(1, len(chain.parameters.labels)) * paces[:, None]
    stored = resident.state[state_key(stage, chain)]
    return stored.copy() if chain.mixing is None else mix_columns(stored, np.ascontiguousarray(chain.mixing))


def cell_means(cells: Cells, parameters: Parameters, strengths: np.ndarray) -> np.ndarray:
    """s λ by cell."""
    rates = cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    if len(parameters.site_paces) > 1:
        rates *= parameters.site_scales[np.repeat(cells.sites, np.diff(cells.offsets)), cells.tasks]
    return rates


def cell_log_densities(cells: Cells, parameters: Parameters, means: np.ndarray, poisson: bool) -> np.ndarray:
    noise = parameters.dispersion[cells.tasks], parameters.struggle[cells.tasks]
    return log_densities(cells.counts, means, *noise, poisson)
