"""Which patterns a finished fit reports, and their estimates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaincinv

from bnp_dask.patterns.evaluation.diagnostics import Diagnostics, estimates, present
from bnp_dask.patterns.evaluation.recurrence import Consensus
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.results import schema
from bnp_dask.runs.schema import Stored

LEVELS = (0.025, 0.975)


@dataclass(frozen=True)
class ReportedPatterns:
    """Patterns are on the last axis. Estimates run over each task's loading and then the prevalence."""

    references: np.ndarray
    """The loadings that the halves agreed on, by which a draw's patterns are recognised."""
    stability: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    spread: np.ndarray

    def select(self, order: np.ndarray) -> Self:
        return type(self)(**{name: values[..., order] for name, values in vars(self).items()})


def reported_patterns(state: FitState, tasks: TaskTotals) -> ReportedPatterns:
    """After the whole cohort's sweeps, a pattern keeps the figures that the chains gave it on the sample."""
    diagnostics, consensus = state.diagnostics, state.consensus
    assert diagnostics is not None
    draws = [draw for chain in state.draws for draw in chain]
    kept, columns = present(consensus, draws, tasks)
    rare = len(kept) - len(diagnostics.r_hat)
    r_hat, ess = (np.append(values, np.full(rare, np.nan))[kept] for values in (diagnostics.r_hat, diagnostics.ess))
    drawn = estimates(draws, columns)
    mean, spread = np.nanmean(drawn, axis=0), np.pad(diagnostics.spread, ((0, 0), (0, rare)))[:, kept]
    if state.whole:
        # The chains on the sample show the spread, which falls with the root of the children. These few sweeps count
        # as a single draw, so their mean is as uncertain again.
        scatter = np.maximum(2 * spread**2 / tasks.n_subjects, np.nanvar(drawn, axis=0))
        spread = np.where(spread > 0, spread, np.sqrt(scatter * tasks.n_subjects))
        bounds = [gammaincinv(mean**2 / scatter, level) * scatter / mean for level in LEVELS]
        bounds[1][-1] = np.minimum(bounds[1][-1], 1)
    else:
        bounds = list(np.nanquantile(drawn, LEVELS, axis=0)) if drawn.size else [mean, mean]
    lower, upper = bounds
    return ReportedPatterns(
        consensus.loadings[:, kept], consensus.stability[kept], r_hat, ess, mean, lower, upper, spread
    )


def store_components(state: FitState, reported: ReportedPatterns, names: list[str], ids: np.ndarray) -> Stored:
    estimated = (reported.mean, reported.lower, reported.upper)
    shares = (schema.PREVALENCE_MEAN, schema.PREVALENCE_LOWER, schema.PREVALENCE_UPPER)
    return {
        schema.IDS: ids,
        schema.TASK_AXIS: names,
        schema.STABILITY: reported.stability,
        schema.R_HAT: reported.r_hat,
        schema.ESS: reported.ess,
        schema.SPREAD: reported.spread,
        **{field: of[:-1].T for field, of in zip((schema.MEAN, schema.LOWER, schema.UPPER), estimated, strict=True)},
        **{field: of[-1] for field, of in zip(shares, estimated, strict=True)},
        schema.BACKGROUND: np.mean([draw.loadings[:, 0] for chain in state.draws for draw in chain], axis=0),
    }


def store_diagnostics(diagnostics: Diagnostics) -> Stored:
    return {
        schema.LOG_DENSITY_TRACE: diagnostics.trace[..., 0],
        schema.PATTERNS_TRACE: diagnostics.trace[..., 1],
        schema.CHAIN_SUBJECTS: diagnostics.n_subjects,
        schema.SWEEPS: diagnostics.sweeps,
        schema.OVERALL: list(diagnostics.overall),
    }


def _on_tasks(tree: xr.DataTree, values: np.ndarray, names: list[str]) -> np.ndarray:
    return pd.DataFrame(values, index=schema.TASKS.read(tree)).reindex(names, fill_value=0).to_numpy()


def read_consensus(tree: xr.DataTree, names: list[str]) -> Consensus:
    """An earlier run's patterns, on today's tasks."""
    return Consensus(_on_tasks(tree, schema.MEAN.read(tree).T, names) + 1e-12, schema.STABILITY.read(tree))


def read_diagnostics(tree: xr.DataTree, names: list[str]) -> Diagnostics:
    (r_hat, ess), spread = schema.OVERALL.read(tree), schema.SPREAD.read(tree)
    return Diagnostics(
        spread=np.vstack([_on_tasks(tree, spread[:-1], names), spread[-1]]),
        r_hat=schema.R_HAT.read(tree),
        ess=schema.ESS.read(tree),
        overall=(r_hat, ess),
        trace=np.stack([schema.LOG_DENSITY_TRACE.read(tree), schema.PATTERNS_TRACE.read(tree)], axis=-1),
        n_subjects=schema.CHAIN_SUBJECTS.read(tree),
        sweeps=schema.SWEEPS.read(tree),
        inherited=True,
    )
