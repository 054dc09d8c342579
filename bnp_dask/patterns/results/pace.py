"""What the covariates do to a child's pace."""

import numpy as np
import pandas as pd

from bnp_dask.numerics.normal import log_ratio
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.intake import Intake
from bnp_dask.patterns.mcmc.sampler import CYCLE
from bnp_dask.patterns.model.noise import variance


def pace_table(state: FitState, intake: Intake) -> dict[str, pd.DataFrame]:
    """By term: the log of what one unit multiplies a child's learn units by."""
    covariates, draws = intake.encoding.covariates, [draw for chain in state.draws for draw in chain]
    if not covariates.names:
        return {}
    slopes = np.array([draw.pace_slopes for draw in draws]) @ covariates.to_user.T
    scatter = slopes.var(axis=0, ddof=1)
    if state.whole:
        # These few sweeps can understate the spread, which is at least that of a regression on the noisy paces.
        last, tasks = draws[-1], intake.tasks
        information = tasks.observed @ (last.mean_rates**2 / variance(last.mean_rates, last.dispersion, False))
        each = 1 / last.hyper["level_shape"] + tasks.n_subjects / information
        least = each / (tasks.n_subjects - covariates.incomplete) * (covariates.to_user**2).sum(axis=1)
        scatter = np.maximum(scatter, least) * (1 + CYCLE / len(draws))
    return {"pace": pd.DataFrame({"term": covariates.names} | log_ratio(slopes.mean(axis=0), np.sqrt(scatter)))}
