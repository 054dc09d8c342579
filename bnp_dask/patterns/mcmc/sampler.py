"""One sweep of every chain, in one round: the local step on the shards, then the global step."""

from collections.abc import Sequence

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.global_moves import accept_proposal, propose
from bnp_dask.patterns.mcmc.global_step import global_step
from bnp_dask.patterns.mcmc.local_step import SweepKind, sweep_children
from bnp_dask.patterns.mcmc.shard import Stage
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.priors import Priors

CYCLE = 3
"""Every third sweep scores a global proposal."""
NARROW_SWEEPS = 45
"""A search's first sweeps keep the noise narrow, or it would widen to hide the patterns still to be found."""


class Sampler:
    """Chains on one set of shards: the whole cohort, or a sample of it."""

    def __init__(
        self, engine: Engine, shards: list[Shard], encoding: CountEncoding, tasks: TaskTotals, priors: Priors, seed: int
    ) -> None:
        self.engine, self.shards, self.priors, self.tasks, self.seed = engine, shards, priors, tasks, seed
        self.n_subjects = sum(shard.n_subjects for shard in shards)
        self.observed = tasks.observed * self.n_subjects / engine.cohort.n_subjects
        first_shards = {shard.site: place for place, shard in enumerate(shards) if shard.index == 0}
        self.stage = Stage(encoding, seed, priors.poisson, self.n_subjects, len(shards), first_shards)

    def sweep(self, chains: Sequence[Chain], exact: bool, scored: int = 0, learn: bool = True) -> list[Chain]:
        """Without `learn` the global parameters stand still, while new children find their patterns."""
        # A stream's key decides its draws, so a new word here would change every seed's answer.
        jobs, streams = [], [stream(self.seed, "centre", chain.number, chain.sweep) for chain in chains]
        for chain, rng in zip(chains, streams, strict=True):
            turn, phase = divmod(chain.sweep, CYCLE)
            kind = SweepKind.SEARCH if not exact else SweepKind.GIBBS if phase else SweepKind.METROPOLIS
            proposal = None
            if learn and phase == 0:
                proposal = propose(chain.parameters, turn, self.observed, self.priors, rng)
            jobs.append((self.stage, chain, kind, proposal, scored))
        totals = self.engine.totals(sweep_children, self.shards, jobs)

        moved = []
        for (_, chain, _, proposal, _), total, rng in zip(jobs, totals, streams, strict=True):
            parameters = chain.parameters
            chain = chain.replace(sweep=chain.sweep + 1, source=chain.slot, mixing=None, holders=total.sums.holders)
            if proposal and total.gains is not None and total.log_density is not None:
                if exact or chain.sweep > NARROW_SWEEPS:
                    parameters = accept_proposal(parameters, proposal, total.gains, self.priors, rng)
                parameters = parameters.replace(log_density=total.log_density / self.observed.sum())
            moved.append(global_step(chain, parameters, total.sums, self.priors, rng) if learn else chain)
        return moved

    def report(self, stage: str, chains: Sequence[Chain]) -> None:
        patterns = np.median([chain.parameters.n_patterns for chain in chains])
        density = float(np.mean([chain.parameters.log_density for chain in chains]))
        self.engine.report(f"{stage} on {self.n_subjects:,} children", patterns=patterns, log_density=density)
