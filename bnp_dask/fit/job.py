"""What a model must offer to be fitted, and what it hands back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.models import MODELS
from bnp_dask.runs.members import Labeller
from bnp_dask.runs.per_subject import Extras
from bnp_dask.runs.run import Run, is_run
from bnp_dask.runs.summary import FitSummary
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged

if TYPE_CHECKING:
    import xarray as xr

MAX_GROWTH = 0.25
"""A cohort that has changed by more than this since its last full search gets a cold fit."""


def fitted_share(new: Run, old: Run) -> float:
    """About how much of the `new` run's data the `old` one was fitted to."""
    return min(old.summary["n_observations"] / new.summary["n_observations"], 1)


@dataclass(frozen=True)
class FitResult:
    """`shards` have each kept their subjects' membership, with columns in the order of `ids`, and the `extras`."""

    tree: xr.DataTree
    summary: FitSummary
    tables: dict[str, pd.DataFrame]
    ids: np.ndarray
    shards: list[Shard]
    label: Labeller
    extras: Extras = field(default_factory=Extras)


class Job(ABC):
    """A model with its settings. `earlier` is a run to start from, whose component ids carry over."""

    model: ClassVar[str]
    stages: ClassVar[tuple[str, ...]]
    """Those that it reports to the engine, in their order."""
    traits: list[str]
    """The subjects' own variables that it needs."""

    def __init__(self, settings: Any, earlier: Run | None = None) -> None:
        self.settings = settings
        self.earlier = earlier
        self.prior_run = Run(settings.prior) if settings.prior and is_run(settings.prior) else None
        for run in filter(None, (self.earlier, self.prior_run)):
            run.require(self.model, f"Starting a fit of {self.model} from an earlier one")
        self.prior_fingerprint = self._fingerprint_prior()
        self.earlier_identity = earlier.summary["identity"] if earlier else None
        self.last_id = max((run.summary["last_component_id"] for run in (earlier, self.prior_run) if run), default=0)

    def _fingerprint_prior(self) -> str | None:
        if self.prior_run or not self.settings.prior:
            return self.prior_run.summary["identity"] if self.prior_run else None
        try:
            return files.read_bytes(self.settings.prior).hex()
        except FileNotFoundError, IsADirectoryError:
            raise InputError(f"--prior {self.settings.prior} is neither a file nor a finished run.") from None

    def ingest(self, source: Any, cohort: str, layout: Layout, kind: str | None = None, **options: Any) -> Ragged:
        """Make a cohort of exactly what this fit needs from a table. `options` are those of `ingest`."""
        kind = kind or MODELS[self.model].kind
        return ingest(kind, source, cohort, layout, traits=self.traits, replace=True, **self.reading | options)

    @property
    @abstractmethod
    def reading(self) -> dict[str, Any]:
        """What else `ingest` must know of this fit."""

    @abstractmethod
    def memory(self, cohort: Cohort) -> int:
        """Bytes that the shards will need in all."""

    @abstractmethod
    def fit(self, engine: Engine, identity: str, checkpoint_seconds: float, layout: Layout) -> FitResult: ...

    @abstractmethod
    def compare(self, engine: Engine, new: Run, old: Run) -> np.ndarray | None:
        """Two runs on a sample of the engine's cohort, or None if they predict different things.

        Returns the subjects, their observations, and the sum and the sum of squares of each subject's log
        density under `new` less that under `old`. A model flatters the data that it was fitted to, so each density
        is WAIC's estimate of what it would be had they been left out.
        """
