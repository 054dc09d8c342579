"""One sweep of every chain, in one round: the local step on the shards, then the global step."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Shard
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.global_moves import LoadingsMove, NoiseMove
from bnp_dask.patterns.mcmc.global_step import global_step
from bnp_dask.patterns.mcmc.local_step import SweepKind, score_proposal, sweep_children
from bnp_dask.patterns.mcmc.shard import Stage, state_key
from bnp_dask.patterns.mcmc.state import Chain, Sweep, join_sites
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.priors import Priors

KINDS = (SweepKind.NOISE, SweepKind.LOADINGS, SweepKind.GIBBS)
CYCLE = len(KINDS)


class Sampler:
    """Chains on one set of shards: the whole cohort, or a sample of it."""

    def __init__(
        self,
        engine: Engine,
        shards: list[Shard],
        encoding: CountEncoding,
        tasks: TaskTotals,
        priors: Priors,
        seed: int,
        births: bool = True,
        folds: int = 1,
    ) -> None:
        self.engine, self.shards, self.priors, self.tasks, self.seed = engine, shards, priors, tasks, seed
        self.n_subjects = sum(shard.n_subjects for shard in shards) * max(folds - 1, 1) // folds
        self.observed = tasks.observed * self.n_subjects / engine.cohort.n_subjects
        first_shards = {shard.site: place for place, shard in enumerate(shards) if shard.index == 0}
        places = {name: slice(place, place + 1) for place, name in enumerate(encoding.sites)}
        sites = {name: places.get(name, slice(0, len(places))) for name in first_shards}
        self.stage = Stage(
            encoding,
            seed,
            priors.poisson,
            priors.background,
            self.n_subjects,
            len(shards),
            first_shards,
            sites,
            births,
            folds,
        )

    def sweep(self, chains: Sequence[Chain], learn: bool = True) -> list[Chain]:
        """The chains must be in step. Without `learn` the global parameters stand still, for new children."""
        streams = [stream(self.seed, state_key(self.stage, chain), chain.sweep) for chain in chains]
        turn, phase = divmod(chains[0].sweep, CYCLE)
        kind = KINDS[phase] if learn else SweepKind.CHILDREN
        moves = [
            NoiseMove(chain.parameters, turn, self.observed, self.priors, rng) if kind is SweepKind.NOISE else None
            for chain, rng in zip(chains, streams, strict=True)
        ]
        jobs = [
            (self.stage, chain if learn else chain.replace(holders=None), kind, move and move.proposal)
            for chain, move in zip(chains, moves, strict=True)
        ]
        totals = [
            join_sites([(self.stage.sites[name], part) for name, part in parts.items()], len(self.stage.encoding.sites))
            for parts in self.engine.by_site(sweep_children, self.shards, jobs)
        ]
        chains = [Chain(chain.number, chain.parameters, chain.sweep + 1, started=True) for chain in chains]
        if not learn:
            return chains
        if kind is SweepKind.LOADINGS:
            chains = self._move_loadings(chains, totals, streams)
        moved = []
        for chain, move, total, rng in zip(chains, moves, totals, streams, strict=True):
            parameters = chain.parameters
            if move and total.gains is not None and total.log_density is not None:
                parameters = move.decide(total.gains).replace(log_density=total.log_density / self.observed.sum())
            moved.append(global_step(chain, parameters, total, self.priors, rng))
        return moved

    def _move_loadings(self, chains: list[Chain], totals: list[Sweep], streams: list[Generator]) -> list[Chain]:
        moves = [
            LoadingsMove(chain.parameters, total.scores, self.priors, rng)
            for chain, total, rng in zip(chains, totals, streams, strict=True)
            if total.scores
        ]
        jobs = [
            (self.stage, chain.replace(parameters=move.proposal)) for chain, move in zip(chains, moves, strict=True)
        ]
        scored = zip(chains, moves, self.engine.totals(score_proposal, self.shards, jobs), strict=True)
        return [chain.replace(parameters=move.decide(scores)) for chain, move, scores in scored]

    def report(self, stage: str, chains: Sequence[Chain], done: float = 0.0) -> None:
        patterns = np.median([chain.parameters.n_patterns for chain in chains])
        density = float(np.mean([chain.parameters.log_density for chain in chains]))
        self.engine.report(f"{stage} on {self.n_subjects:,} children", done, patterns=patterns, log_density=density)
