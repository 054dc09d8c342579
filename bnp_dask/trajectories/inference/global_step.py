"""The global step: every variational factor from the sums of a pass, and the complete objective."""

import numpy as np

from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.state import (
    ByParameter,
    Expectations,
    Factors,
    Prior,
    Totals,
    each,
    map_parameters,
)
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS


def expectations(factors: Factors, prior: Prior) -> Expectations:
    n_classes = factors.counts.shape[1]
    outcomes = map_parameters(lambda p, factor: p.moments(factor, n_classes), prior.outcomes, factors.outcomes)
    return Expectations(prior.allocation.log_shares(factors.counts), outcomes)


def at_means(model: Expectations, counts: np.ndarray) -> Expectations:
    """With no doubt about the parameters, a pass gives the exact log likelihood."""
    return Expectations(np.log(shares_of(counts)), map_parameters(lambda m: m.at(m.mean), model.outcomes))


def divergence(factors: Factors, model: Expectations, prior: Prior) -> np.ndarray:
    """Σ KL(factor || prior) by candidate. The objective is the subjects' evidence less this."""
    parts = [
        p.divergence(factor, moments) for p, factor, moments in each(prior.outcomes, factors.outcomes, model.outcomes)
    ]
    return prior.allocation.divergence(factors.counts, model.log_shares) + sum(parts)


def update_coefficients(totals: Totals, model: Expectations, design: Design, prior: Prior) -> ByParameter:
    by_outcome = zip(design.outcomes, totals.outcomes, model.outcomes, prior.outcomes, strict=True)
    return tuple(
        {COEFFICIENTS: outcome.update_coefficients(sums, expected, priors[COEFFICIENTS])}
        for outcome, sums, expected, priors in by_outcome
    )


def update_others(totals: Totals, model: Expectations, design: Design, prior: Prior) -> ByParameter:
    by_outcome = zip(design.outcomes, totals.outcomes, model.outcomes, prior.outcomes, strict=True)
    return tuple(outcome.update_others(sums, totals.counts, *rest) for outcome, sums, *rest in by_outcome)


def merged(factors: ByParameter, updated: ByParameter) -> ByParameter:
    return tuple(old | new for old, new in zip(factors, updated, strict=True))


def global_step(totals: Totals, model: Expectations, design: Design, prior: Prior) -> Factors:
    """From the totals of a pass under `model`."""
    coefficients = update_coefficients(totals, model, design, prior)
    # Without random effects an outcome's sums do not depend on its coefficients, so the new ones can serve.
    fresh = tuple(
        {} if outcome.n_effects else {COEFFICIENTS: priors[COEFFICIENTS].moments(new[COEFFICIENTS], model.n_classes)}
        for outcome, priors, new in zip(design.outcomes, prior.outcomes, coefficients, strict=True)
    )
    others = update_others(totals, model.replace(outcomes=merged(model.outcomes, fresh)), design, prior)
    return Factors(totals.counts, merged(coefficients, others))
