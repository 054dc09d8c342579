"""The evidence for the class count: information criteria of each count that the search fitted."""

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import stream
from bnp_dask.trajectories import assessment, centre
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.information import measure_information
from bnp_dask.trajectories.state import Fits
from bnp_dask.trajectories.uncertainty import Uncertainty, correct

WAIC_WORK = 2e6
WAIC_DRAWS = (32, 400)
"""Fewer draws serve a large cohort, whose subjects average out their noise."""


def uncertainty_of(ascent: Ascent, fits: Fits) -> Uncertainty:
    model = centre.at_means(fits.factors, ascent.prior)
    information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, True)
    assert information is not None
    return correct(fits.factors, information, ascent.prior)


def count_parameters(ascent: Ascent, n_classes: int) -> int:
    prior = ascent.prior
    free, size = np.abs(prior.of_classes("roots", n_classes)).sum(axis=-2) > 0, prior.effect_scale.shape[-1]
    coefficients = free[..., : prior.n_own].sum() + free[0, :, prior.n_own :].sum()
    effects = (~prior.effect_fixed).sum() * size * (size + 1) // 2
    return int(coefficients + n_classes * len(prior.effect_fixed) + effects + n_classes - 1)


def criteria(ascent: Ascent, fits: Fits, uncertainty: Uncertainty | None, seed: int) -> dict[str, float]:
    """One row of the table. BIC counts subjects; WAIC, on the deviance scale, leaves out whole subjects."""
    engine, design, n = ascent.engine, ascent.design, round(fits.totals.counts.sum())
    model = centre.at_means(fits.factors, ascent.prior)
    log_likelihood, entropy = engine.total(assessment.measure_likelihood, ascent.shards, design, model)
    log_likelihood += design.log_jacobian
    parameters = count_parameters(ascent, fits.n_classes)
    bic = parameters * np.log(n) - 2 * log_likelihood
    row = {
        "classes": fits.n_classes,
        "elbo": float(fits.elbo[0] + design.log_jacobian),
        "log_likelihood": float(log_likelihood),
        "parameters": parameters,
        "bic": float(bic),
        "icl": float(bic + 2 * entropy),
        "entropy": float(1 - entropy / (n * np.log(fits.n_classes))) if fits.n_classes > 1 else 1.0,
        "smallest_class": float(fits.totals.counts.min()),
    }
    if uncertainty is None:
        return row
    draws = uncertainty.draw(int(np.clip(WAIC_WORK / n, *WAIC_DRAWS)), stream(seed, "waic"))
    total, squares, penalty = engine.total(assessment.measure_waic, ascent.shards, design, draws)
    spread = 2 * np.sqrt(max(squares - total**2 / n, 0))
    return row | {
        "waic": float(-2 * (total + design.log_jacobian)),
        "waic_se": float(spread),
        "waic_penalty": float(penalty),
    }


def evidence_table(rows: list[dict[str, float]], chosen: int) -> pd.DataFrame:
    table = pd.DataFrame(rows).sort_values("classes", ignore_index=True)
    return table.assign(chosen=table["classes"] == chosen)
