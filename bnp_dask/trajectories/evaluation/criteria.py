"""The evidence for the class count: information criteria of a mixture with each count."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from scipy.special import xlogy

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.streams import stream
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.classification import relative_entropy
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty, free_parameters
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.local_step import Statistics, evidence_by_tile, responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations, Fits, Prior

WAIC_WORK, QUADRATURE_COST = 2e6, 20
WAIC_DRAWS = (32, 400)
"""Fewer draws serve a large cohort, whose subjects average out their noise."""


class Criteria(TypedDict):
    """A row of `evidence.csv`. BIC counts subjects; WAIC, on the deviance scale, leaves out whole subjects."""

    classes: int
    log_evidence: float
    elbo: float | None
    """The same, where it is a lower bound."""
    log_likelihood: float
    parameters: int
    bic: float
    icl: float
    entropy: float
    smallest_class: float
    waic: NotRequired[float]
    waic_se: NotRequired[float]
    waic_penalty: NotRequired[float]


class Waic(NamedTuple):
    """By subject."""

    log_density: np.ndarray
    penalty: np.ndarray
    """How much of it the fit owes to having seen the subject."""


def waic_of(statistics: Statistics, design: Design, draws: Expectations) -> Waic:
    """The log of the mean density over the draws, and the variance of the log density."""
    batches = (draws[first : first + WAIC_DRAWS[0]] for first in range(0, len(draws), WAIC_DRAWS[0]))
    evidence = np.vstack(
        [np.hstack([np.zeros((len(b), 0)), *evidence_by_tile(statistics, design, b)]) for b in batches]
    )
    best = evidence.max(axis=0)
    return Waic(best + np.log(np.exp(evidence - best).mean(axis=0)), evidence.var(axis=0, ddof=1))


def measure_waic(resident: Resident, design: Design, draws: Expectations) -> np.ndarray:
    """Over subjects: the sums of the expected log predictive density, of its square, and of the penalty."""
    log_density, penalty = waic_of(statistics_of(resident, design), design, draws)
    each = log_density - penalty
    return np.array([each.sum(), each @ each, penalty.sum()])


def measure_likelihood(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """The log likelihood of a model at a point, and the entropy of its classification."""
    responsibilities, evidence = responsibilities_of(statistics_of(resident, design), design, model)
    return np.array([evidence.sum(), -xlogy(responsibilities, responsibilities).sum()])


def count_parameters(model: Expectations, prior: Prior) -> int:
    """The shares have one fewer than there are classes."""
    return int(free_parameters(model, prior)[0].any(axis=(0, 1)).sum()) - 1


def criteria(ascent: Ascent, fits: Fits, uncertainty: Uncertainty | None = None, seed: int = 0) -> Criteria:
    engine, design, n = ascent.engine, ascent.design, round(fits.totals.counts.sum())
    model = at_means(fits.expected, fits.factors.counts)
    log_likelihood, entropy = engine.total(measure_likelihood, ascent.shards, design, model)
    log_likelihood += design.log_jacobian
    parameters = count_parameters(model, ascent.prior)
    bic = parameters * np.log(n) - 2 * log_likelihood
    row = Criteria(
        classes=fits.n_classes,
        log_evidence=(evidence := float(fits.objective[0] + design.log_jacobian)),
        elbo=evidence if design.is_conjugate else None,
        log_likelihood=float(log_likelihood),
        parameters=parameters,
        bic=float(bic),
        icl=float(bic + 2 * entropy),
        entropy=relative_entropy(entropy, n, fits.n_classes),
        smallest_class=float(fits.totals.counts.min()),
    )
    if uncertainty is not None:
        work = WAIC_WORK / QUADRATURE_COST if design.takes_quadrature else WAIC_WORK
        draws = uncertainty.draw(int(np.clip(work / n, *WAIC_DRAWS)), stream(seed, "waic"))
        total, squares, penalty = engine.total(measure_waic, ascent.shards, design.rough, draws)
        shift = design.log_jacobian
        if design.takes_quadrature:  # The rough rule errs alike at every draw.
            shift = log_likelihood - engine.total(measure_likelihood, ascent.shards, design.rough, model)[0]
        row["waic"], row["waic_penalty"] = float(-2 * (total + shift)), float(penalty)
        row["waic_se"] = float(2 * np.sqrt(max(squares - total**2 / n, 0)))
    return row
