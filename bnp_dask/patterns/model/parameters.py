"""The global parameters: the paper's W and the buffet's prevalences, the background, the noise and the sites."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bnp_dask.patterns.model.ladder import mean_rung
from bnp_dask.patterns.model.noise import POISSON_DISPERSION, variance
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import TINY, mean_rates
from bnp_storage.io.records import Record

NO_BACKGROUND = 1e-9
"""Stands in for a rate of zero, so that a child with counts and no pattern is unlikely, not impossible."""


class Model(NamedTuple):
    """One draw of the parameters, as the kernels take it."""

    loadings: np.ndarray
    noise: np.ndarray
    """(task, [dispersion, log odds of a struggle]). The first is `POISSON_DISPERSION` under the Poisson likelihood."""
    factors: np.ndarray
    """(site, task): the site's scale, times the ladder's lowest rung."""
    site_paces: np.ndarray
    pace_slopes: np.ndarray
    paced: bool
    """Whether column 0's strength is the child's pace. If not, it scales the background alone, and is gamma."""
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
    struggle: np.ndarray
    """The odds of a struggle, by task. They are 0 under the Poisson likelihood."""
    site_paces: np.ndarray
    """By site, the median pace of its children with average covariates."""
    pace_slopes: np.ndarray
    """β, by inner column of the covariates: what it adds to a log pace."""
    site_scales: np.ndarray
    """s, by (site, task)."""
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
            loadings=np.ascontiguousarray(np.hstack([self.loadings, loadings])),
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

    def noise(self, poisson: bool) -> np.ndarray:
        """`Model.noise`"""
        dispersion = np.full_like(self.dispersion, POISSON_DISPERSION) if poisson else self.dispersion
        return np.column_stack([dispersion, np.log(self.struggle + TINY)])

    def for_kernels(self, poisson: bool, paced: bool, sites: slice = slice(None)) -> Model:
        prevalence = np.clip(self.prevalence, 1e-12, 1 - 1e-12)
        information = self.information(poisson).mean(axis=0)
        log_odds = np.log(prevalence / (1 - prevalence))
        noise = self.noise(poisson)
        factors = self.site_scales[sites] / mean_rung.py_func(self.struggle)
        paces = self.site_paces[sites], self.pace_slopes, paced
        # Another layout would compile every kernel again.
        loadings, factors = np.ascontiguousarray(self.loadings), np.ascontiguousarray(factors)
        return Model(loadings, noise, factors, *paces, log_odds, self.strength_shapes, information, poisson)

    def mean_pace(self, paced: bool) -> np.ndarray:
        """By site, were the covariates normal, and alike at all sites."""
        return self.site_paces * np.exp((paced / self.hyper["level_shape"] + self.pace_slopes @ self.pace_slopes) / 2)

    def for_the_average_child(self, site_sizes: np.ndarray, paced: bool) -> Self:
        """The same model, with paces and sites' scales that average 1, so that loadings are in learn units."""
        shares = site_sizes * self.site_paces / (site_sizes @ self.site_paces)
        pace = site_sizes @ self.mean_pace(paced) / site_sizes.sum()
        scales = shares @ self.site_scales
        scaled = self.rescaled(pace * scales)
        return scaled.replace(site_paces=self.site_paces / pace, site_scales=self.site_scales / scales)

    def softened(self) -> Self:
        """Broad noise and no struggles, under which a new child finds their patterns, and no first guess traps them."""
        return self.replace(dispersion=np.minimum(self.dispersion, 4), struggle=self.struggle * 1e-3)

    def rescaled(self, by_task: np.ndarray | float) -> Self:
        """With each task's loadings multiplied, and their prior mean with them."""
        loadings = self.loadings * np.reshape(by_task, (-1, 1))
        return self.replace(loadings=loadings, task_rates=self.task_rates / by_task)


def initial_parameters(priors: Priors, task_means: np.ndarray, n_sites: int, n_covariates: int = 0) -> Parameters:
    """The background alone."""
    hyper, ones = priors.medians, np.ones(len(task_means))
    return Parameters(
        loadings=(task_means if priors.background else NO_BACKGROUND * ones)[:, None].copy(),
        prevalence=np.ones(1),
        users=np.ones(1),
        labels=np.zeros(1, np.int64),
        dispersion=2 * hyper["dispersion_median"] * ones,
        struggle=hyper["struggle_median"] * ones * (not priors.poisson),
        site_paces=np.ones(n_sites),
        pace_slopes=np.zeros(n_covariates),
        site_scales=np.ones((n_sites, len(ones))),
        task_rates=ones / hyper["loading_mean"],
        hyper=hyper,
    )
