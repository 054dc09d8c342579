"""Which patterns a finished fit reports, and their estimates."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import gammaincinv

from bnp_dask.patterns.evaluation.alignment import Consensus, aligned, find_consensus, locate, same_patterns
from bnp_dask.patterns.evaluation.diagnostics import Diagnostics
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.schedule import FitState
from bnp_dask.runs.schema import Stored


@dataclass(frozen=True)
class ReportedPatterns:
    """The reported patterns, and what the diagnostics say of each."""

    loadings: np.ndarray
    stability: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray

    def select(self, order: np.ndarray) -> ReportedPatterns:
        return ReportedPatterns(**{name: values[..., order] for name, values in vars(self).items()})


def reported_patterns(state: FitState, tasks: TaskTotals) -> ReportedPatterns:
    """After the whole cohort's sweeps, a pattern keeps the figures that the chains gave it on the sample."""
    diagnostics = state.diagnostics
    assert diagnostics is not None
    judged = ReportedPatterns(
        diagnostics.consensus.loadings, diagnostics.consensus.stability, diagnostics.r_hat, diagnostics.ess
    )
    if not state.whole:
        return judged
    found = find_consensus(state.draws, tasks)
    known = same_patterns(found.loadings, judged.loadings, tasks)
    stability, r_hat, ess = (
        np.append(values, np.nan)[known] for values in (judged.stability, judged.r_hat, judged.ess)
    )
    merged = ReportedPatterns(found.loadings, np.fmin(stability, found.stability), r_hat, ess)
    return merged.select(np.flatnonzero((known >= 0) | (len(state.draws) > 1)))


def _estimate(values: np.ndarray, by_moments: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and 95% interval over the first axis, transposed. Few draws give it by a gamma's moments."""
    mean, scatter, levels = np.nanmean(values, axis=0), np.nanvar(values, axis=0, ddof=1), [0.025, 0.975]
    if by_moments or not values.size:
        lower, upper = (gammaincinv(mean**2 / scatter, level) * scatter / mean for level in levels)
    else:
        lower, upper = np.nanquantile(values, levels, axis=0)
    return mean.T, lower.T, upper.T


def store_components(
    state: FitState, reported: ReportedPatterns, tasks: TaskTotals, names: list[str], ids: np.ndarray
) -> Stored:
    """From every kept draw."""
    draws = [draw for chain in state.draws for draw in chain]
    columns = locate(reported.loadings, draws, tasks)
    loadings = _estimate(aligned([draw.loadings for draw in draws], columns), state.whole)
    prevalence = _estimate(aligned([draw.prevalence for draw in draws], columns), state.whole)
    return {
        schema.IDS: ids,
        schema.TASK_AXIS: names,
        schema.STABILITY: reported.stability,
        schema.R_HAT: reported.r_hat,
        schema.ESS: reported.ess,
        **dict(zip((schema.MEAN, schema.LOWER, schema.UPPER), loadings, strict=True)),
        **dict(
            zip((schema.PREVALENCE_MEAN, schema.PREVALENCE_LOWER, schema.PREVALENCE_UPPER), prevalence, strict=True)
        ),
        schema.BACKGROUND: np.mean([draw.loadings[:, 0] for draw in draws], axis=0),
    }


def store_diagnostics(diagnostics: Diagnostics) -> Stored:
    return {
        schema.LOG_DENSITY_TRACE: diagnostics.trace[..., 0],
        schema.PATTERNS_TRACE: diagnostics.trace[..., 1],
        schema.CHAIN_SUBJECTS: diagnostics.n_subjects,
        schema.SWEEPS: diagnostics.sweeps,
        schema.OVERALL: list(diagnostics.overall),
    }


def read_diagnostics(tree: xr.DataTree, loadings: np.ndarray) -> Diagnostics:
    """An earlier run's, with its patterns' `loadings` on today's tasks."""
    r_hat, ess = schema.OVERALL.read(tree)
    return Diagnostics(
        consensus=Consensus(loadings, schema.STABILITY.read(tree)),
        r_hat=schema.R_HAT.read(tree),
        ess=schema.ESS.read(tree),
        overall=(r_hat, ess),
        trace=np.stack([schema.LOG_DENSITY_TRACE.read(tree), schema.PATTERNS_TRACE.read(tree)], axis=-1),
        n_subjects=schema.CHAIN_SUBJECTS.read(tree),
        sweeps=schema.SWEEPS.read(tree),
        inherited=True,
    )
