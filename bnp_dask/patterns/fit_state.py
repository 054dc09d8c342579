"""Where a fit stands."""

from dataclasses import dataclass
from typing import Literal, Self

from bnp_dask.patterns.evaluation.diagnostics import Diagnostics
from bnp_dask.patterns.evaluation.recurrence import (
    Consensus,
    Half,
)
from bnp_dask.patterns.mcmc.sampler import CYCLE
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.search.loop import Search
from bnp_storage.io.records import Record


@dataclass(frozen=True)
class FitState(Record):
    """Everything that resuming needs."""

    size: int
    phase: Literal["resample", "search", "sample", "finished"]
    consensus: Consensus
    """The patterns that recur."""
    searches: list[Search]
    halves: tuple[Search, ...] = ()
    found: tuple[Half, ...] = ()
    n_halves: int = 0
    """Behind the consensus of the first search."""
    surplus: bool = False
    """The chains then look for every pattern that helps the forecasts. Otherwise they hold those that recur."""
    sweeps: int = 0
    thinning: int = CYCLE
    draws: tuple[tuple[Parameters, ...], ...] = ()
    diagnostics: Diagnostics | None = None
    known: Parameters | None = None
    """Once the chains have run on a sample, what the few sweeps of the whole cohort start from."""

    @property
    def finished(self) -> bool:
        return self.phase == "finished"

    @property
    def whole(self) -> bool:
        return self.known is not None

    @property
    def chains(self) -> list[Chain]:
        return [search.chain for search in self.searches]

    def with_chains(self, chains: list[Chain]) -> Self:
        return self.replace(
            searches=[old.replace(chain=chain) for old, chain in zip(self.searches, chains, strict=True)]
        )
