"""The global parameters: the paper's W and the buffet's prevalences, with the background and the dispersions."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bnp_dask.patterns.model.noise import POISSON_DISPERSION, variance
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY, mean_rates
from bnp_storage.io.records import Record

NO_BACKGROUND = 1e-9
"""Stands in for a rate of zero, so that a child with counts and no pattern is unlikely, not impossible."""


class Model(NamedTuple):
    """One draw of the parameters, as the kernels take it."""

    loadings: np.ndarray
    dispersion: np.ndarray
    """`POISSON_DISPERSION` under the Poisson likelihood."""
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    """About a log strength, per observed cell. It sets the size of Metropolis steps."""
    poisson: bool


@dataclass(frozen=True)
class Parameters(Record):
    """One draw. Columns are the background and then the patterns."""

    loadings: np.ndarray
    """(task, column): b, and then the paper's w."""
    prevalence: np.ndarray
    """π, by column: the probability that z = 1."""
    users: np.ndarray
    """m = Σ_n z, by column."""
    labels: np.ndarray
    """Follow a pattern from sweep to sweep."""
    dispersion: np.ndarray
    """r, by task."""
    task_rates: np.ndarray
    """The reciprocal of each task's mean loading."""
    hyper: dict[str, float]
    log_density: float = np.nan
    """Per cell, when it was last measured."""

    @property
    def n_patterns(self) -> int:
        return len(self.labels) - 1

    @property
    def mean_rates(self) -> np.ndarray:
        return mean_rates(self.loadings, self.prevalence)

    @property
    def strength_shapes(self) -> np.ndarray:
        shapes = np.full(len(self.labels), self.hyper["strength_shape"])
        shapes[0] = self.hyper["level_shape"]
        return shapes

    def select(self, columns: np.ndarray) -> Self:
        kept = {name: getattr(self, name)[columns] for name in ("prevalence", "users", "labels")}
        return self.replace(loadings=np.ascontiguousarray(self.loadings[:, columns]), **kept)

    def extend(self, loadings: np.ndarray, prevalence: float = 0.5) -> Self:
        """With further patterns, which nobody has yet."""
        count = loadings.shape[1]
        return self.replace(
            loadings=np.hstack([self.loadings, loadings]),
            prevalence=np.append(self.prevalence, np.full(count, prevalence)),
            users=np.append(self.users, np.zeros(count)),
            labels=np.append(self.labels, self.labels.max() + 1 + np.arange(count)),
        )

    def draw_loadings(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(task, count): w ~ Gamma(α₀, α₀ / the task's mean loading), the prior."""
        shape = self.hyper["loading_shape"]
        drawn = rng.standard_gamma(shape, (len(self.task_rates), count)) / (shape * self.task_rates[:, None])
        return np.maximum(drawn, TINY)

    def information(self, poisson: bool = False) -> np.ndarray:
        """What a cell of each task tells about each column's log strength, in a typical child."""
        rates = self.loadings + self.mean_rates[:, None]
        return self.loadings**2 / variance(rates, self.dispersion[:, None], poisson)

    def for_kernels(self, poisson: bool) -> Model:
        prevalence = np.clip(self.prevalence, 1e-12, 1 - 1e-12)
        information = self.information(poisson).mean(axis=0)
        log_odds = np.log(prevalence / (1 - prevalence))
        dispersion = np.full_like(self.dispersion, POISSON_DISPERSION) if poisson else self.dispersion
        return Model(self.loadings, dispersion, log_odds, self.strength_shapes, information, poisson)


def initial_parameters(priors: Priors, task_means: np.ndarray) -> Parameters:
    """The background alone."""
    hyper, ones = priors.medians, np.ones(len(task_means))
    return Parameters(
        loadings=(task_means if priors.background else NO_BACKGROUND * ones)[:, None].copy(),
        prevalence=np.ones(1),
        users=np.ones(1),
        labels=np.zeros(1, np.int64),
        dispersion=2 * hyper["dispersion_median"] * ones,
        task_rates=ones / hyper["loading_mean"],
        hyper=hyper,
    )
