"""The variational factors and the summaries of a pass, for a batch of candidate models at once.

Axes are (candidate, class, target, term), as far as each applies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_storage.records import Record

EMPTY = 0.9
"""Expected subjects below which a class counts as empty."""


class Batched(Record):
    """Every field has the candidates on its first axis."""

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(**{name: values[chosen] for name, values in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(values: list[Any]) -> Any:
            return values[0].join(values) if isinstance(values[0], Batched) else np.concatenate(values)

        return cls(**{name: joined([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def overwritten(self, places: np.ndarray, by: Self) -> Self:
        count = len(self)
        order = np.arange(count)
        order[places] = count + np.arange(len(by))
        return self.join([self, by])[order]

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


@dataclass(frozen=True)
class Expectations(Batched):
    """All that a shard needs to know of a model."""

    log_shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    precision: np.ndarray
    log_precision: np.ndarray
    effect_precision: np.ndarray
    """(candidate, continuous target, effect, effect)"""
    effect_log_det: np.ndarray

    @classmethod
    def at_point(cls, shares: np.ndarray, means: np.ndarray, precision: np.ndarray, effects: np.ndarray) -> Self:
        """With no doubt about the parameters, a pass gives the exact log likelihood."""
        none = np.zeros((*means.shape, means.shape[-1]))
        log_det = -np.linalg.slogdet(effects)[1]
        return cls(np.log(shares), means, none, precision, np.log(precision), np.linalg.inv(effects), log_det)


@dataclass(frozen=True)
class Factors(Batched):
    counts: np.ndarray
    """The expected class sizes that give the sticks' beta factors."""
    whitened: np.ndarray
    """The coefficients' means, on the scale on which their prior is standard normal."""
    covariances: np.ndarray
    narrowing: np.ndarray
    """The part of the coefficients' divergence from their prior that the covariances make."""
    shapes: np.ndarray
    rates: np.ndarray
    effect_scale: np.ndarray
    effect_dof: np.ndarray


@dataclass(frozen=True)
class Totals(Batched, Summary):
    """Sums over subjects, weighted by their responsibilities."""

    evidence: np.ndarray
    """Each subject's part of the ELBO, entropy included."""
    counts: np.ndarray
    grams: np.ndarray
    """[X y]'[X y], less what the random effects explain; for a binary target, of its quadratic bound."""
    visits: np.ndarray
    effects: np.ndarray
    """The random effects' second moments."""


@dataclass(frozen=True)
class Fits(Batched):
    factors: Factors
    totals: Totals
    elbo: np.ndarray
    converged: np.ndarray

    @property
    def n_classes(self) -> int:
        return self.totals.counts.shape[1]
