"""The prior, the variational factors and the sums of a pass, for a batch of candidate models at once.

Arrays are (candidate, class, ...). Until `grouping` joins them, each of the mixture's bands counts as a class.
Parameters are found by their outcome's position, and then by name.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_dask.numerics.batches import Batch, map_arrays
from bnp_dask.trajectories.allocation.base import Allocation
from bnp_dask.trajectories.outcomes.base import Arrays, Expected, Priors
from bnp_dask.trajectories.parameters.base import Moments
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS

EMPTY = 0.9
"""Expected subjects below which a class counts as empty."""

ByParameter = tuple[dict[str, Any], ...]


def each(*trees: ByParameter) -> Iterator[list]:
    """Every parameter's entries in these trees, side by side."""
    for outcome in zip(*trees, strict=True):
        yield from ([entries[name] for entries in outcome] for name in outcome[0])


def map_parameters(function: Callable[..., Any], *trees: ByParameter) -> ByParameter:
    return tuple(
        {name: function(*[entries[name] for entries in outcome]) for name in outcome[0]}
        for outcome in zip(*trees, strict=True)
    )


@dataclass(frozen=True)
class Prior:
    allocation: Allocation
    outcomes: tuple[Priors, ...]
    anchors: tuple[int, ...] = ()
    """For each band with a prior of its own, its class as a position. Two such classes are never joined."""

    @property
    def n_pinned(self) -> int:
        """The classes that have a prior of their own. They come first."""
        return len(self.outcomes[0][COEFFICIENTS].means) - 1

    def of_a_new_class(self) -> Self:
        return replace(self, outcomes=map_parameters(lambda prior: prior.of_a_new_class(), self.outcomes), anchors=())


@dataclass(frozen=True)
class ParameterLayout:
    """Where each parameter lies among a class's entries, on the unconstrained scale. The last is its log share."""

    places: ByParameter
    size: int

    def of(self, name: str) -> list[np.ndarray]:
        """In each outcome that has such a parameter."""
        return [places[name] for places in self.places if name in places]


@dataclass(frozen=True)
class Expectations(Batch):
    """All that a shard needs to know of a model."""

    log_shares: np.ndarray
    outcomes: tuple[Expected, ...]

    @property
    def n_classes(self) -> int:
        return self.log_shares.shape[1]

    @property
    def layout(self) -> ParameterLayout:
        size = 0

        def next_places(moments: Moments) -> np.ndarray:
            nonlocal size
            size += moments.size
            return np.arange(size - moments.size, size)

        return ParameterLayout(map_parameters(next_places, self.outcomes), size + 1)

    def with_classes(self, classes: Sequence[int] | np.ndarray) -> Self:
        return map_arrays(lambda values: values[:, classes], self)

    def moved(self, change: np.ndarray) -> Self:
        """A model at a point, after a change (candidate, class, entry). It may be one candidate moved many ways."""
        start = map_arrays(lambda values: np.broadcast_to(values, (len(change), *values.shape[1:])), self)
        logits = start.log_shares + change[..., -1]
        shares = np.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-300

        def move(moments: Moments, places: np.ndarray) -> Moments:
            return moments.moved(change[..., places]) if change[..., places].any() else moments

        outcomes = map_parameters(move, start.outcomes, self.layout.places)
        return type(self)(np.log(shares / shares.sum(axis=1, keepdims=True)), outcomes)

    def change_to(self, other: Self) -> np.ndarray:
        """What `moved` would need to give nearby models."""
        parts = [start.change_to(end) for start, end in each(self.outcomes, other.outcomes)]
        return np.concatenate([*parts, (other.log_shares - self.log_shares)[..., None]], axis=-1)


@dataclass(frozen=True)
class Factors(Batch):
    counts: np.ndarray
    """The expected class sizes, which give the allocation's factor."""
    outcomes: ByParameter


@dataclass(frozen=True)
class Totals(Batch, Summary):
    """Sums over subjects, weighted by their responsibilities."""

    evidence: np.ndarray
    """By candidate: the subjects' part of the objective, entropy included."""
    counts: np.ndarray
    outcomes: tuple[Arrays, ...]


@dataclass(frozen=True)
class Fits(Batch):
    objective: np.ndarray
    """The ELBO, or with a row-wise outcome an approximation to the log evidence."""
    converged: np.ndarray
    factors: Factors
    expected: Expectations
    totals: Totals

    @property
    def n_classes(self) -> int:
        return self.expected.n_classes
