"""Groups' means, corrected for misclassification: Bolck, Croon and Hagenaars's method, with proportional assignment.

With c the unseen group, y = c'μ + z'δ + noise. A subject's signal h is a function of their data, so Σ h c' is
estimated by Σ h p', and Σ z c' by Σ z (D^-1 h)', where D = E[h | c]. Two rounds of sums give μ and its sandwich.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bnp_dask.privacy import is_few


class Sample(NamedTuple):
    """By subject first. Those with a NaN anywhere are left out."""

    signals: np.ndarray
    """h: each group's probability, from data that are independent of z and y within a group."""
    probabilities: np.ndarray
    """p: the same from all that the fit knows."""
    weights: np.ndarray
    adjusters: np.ndarray
    values: np.ndarray

    def complete(self) -> Sample:
        known = np.isfinite(np.column_stack(self)).all(axis=1) & (self.weights > 0)
        return Sample(*(values[known] for values in self))


class Moments(NamedTuple):
    """Sums over subjects."""

    sizes: np.ndarray
    """Of p, unweighted."""
    products: np.ndarray
    """Of w [1, h, z] [1, p, z, y]'"""
    crossed: np.ndarray
    """Of w z h'"""

    @classmethod
    def of(cls, sample: Sample) -> Self:
        h, p, w, z, y = sample
        left = np.column_stack([np.ones(len(w)), h, z]) * w[:, None]
        return cls(p.sum(axis=0), left.T @ np.column_stack([np.ones(len(w)), p, z, y]), (z.T * w) @ h)


@dataclass(frozen=True)
class Regression:
    shown: np.ndarray
    """The groups that have enough subjects."""
    centre: np.ndarray
    unmixing: np.ndarray
    """D^-1"""
    inverse: np.ndarray
    coefficients: np.ndarray
    """([μ, δ], value)"""

    @classmethod
    def solve(cls, sums: Moments) -> Self:
        n_groups, n_adjusters, shown = len(sums.sizes), len(sums.crossed), np.flatnonzero(~is_few(sums.sizes))
        g, z, y = 1 + shown, 1 + n_groups + np.arange(n_adjusters), slice(1 + n_groups + n_adjusters, None)
        weight = max(sums.products[0, 0], 1e-300)
        products = sums.products / weight
        centre, signals = products[0, z], products[g, 0]
        products[z] -= np.outer(centre, products[0])
        products[:, z] -= np.outer(products[:, 0], centre)
        unmixing = np.linalg.pinv(products[np.ix_(g, g)] / products[0, g])
        crossed = sums.crossed[:, shown] / weight - np.outer(centre, signals)
        both = np.append(g, z)
        matrix = products[np.ix_(both, both)]
        matrix[len(g) :, : len(g)] = crossed @ unmixing.T
        inverse = np.linalg.pinv(matrix, rtol=1e-10)
        return cls(shown, centre, unmixing, inverse / weight, inverse @ products[both, y])

    def scatter(self, sample: Sample) -> np.ndarray:
        """The sum of the subjects' squared influences on μ, by (group and value, group and value)."""
        h, p, z = sample.signals[:, self.shown], sample.probabilities[:, self.shown], sample.adjusters - self.centre
        means, slopes = np.split(self.coefficients, [len(self.shown)])
        left, of_groups, of_adjusters = sample.values - z @ slopes, *np.hsplit(self.inverse[: len(means)], [len(means)])
        influence = (h @ of_groups.T)[..., None] * (left - p @ means)[:, None]
        influence += (z @ of_adjusters.T)[..., None] * (left - h @ self.unmixing.T @ means)[:, None]
        flat = influence.reshape(len(h), means.size) * sample.weights[:, None]
        return flat.T @ flat


class Means(NamedTuple):
    shown: np.ndarray
    means: np.ndarray
    """(shown group, value)"""
    covariance: np.ndarray
    """Of those, flattened."""
    subjects: int


type Regressions = Mapping[Hashable, Regression] | None


def sum_samples(samples: Mapping[Hashable, Sample], regressions: Regressions, least: int) -> dict:
    """One round of `corrected_means`. A sample of under `least` subjects is withheld."""
    used = {key: rest for key, sample in samples.items() if len((rest := sample.complete()).weights) >= least}
    return {key: regressions[key].scatter(one) if regressions else Moments.of(one) for key, one in used.items()}


def corrected_means(total: Callable[[Regressions], dict]) -> dict[Hashable, Means]:
    """`total` adds `sum_samples` over everyone."""
    moments: dict[Hashable, Moments] = total(None)
    regressions = {key: Regression.solve(sums) for key, sums in moments.items()}
    scatters, found = total(regressions), {}
    for key, fit in regressions.items():
        sizes, means = moments[key].sizes, fit.coefficients[: len(fit.shown)]
        # Each group's mean has used up one of its subjects.
        inflation = np.repeat(np.sqrt(sizes[fit.shown] / (sizes[fit.shown] - 1)), means.shape[1])
        found[key] = Means(fit.shown, means, scatters[key] * np.outer(inflation, inflation), round(sizes.sum()))
    return found
