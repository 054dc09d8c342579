"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and others, 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bnp_dask.patterns.evaluation.alignment import aligned, locate
from bnp_dask.patterns.evaluation.recurrence import Consensus
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.support import MAX_R_HAT, MIN_ESS, supported
from bnp_storage.io.records import Record

MIN_PRESENCE = 0.25
"""The share of draws that must hold a pattern for it to be estimated."""


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    ranks = pd.Series(chains.ravel()).rank().to_numpy()
    return ndtri((ranks - 0.375) / (ranks.size + 0.25)).reshape(chains.shape)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """Within chains, and in all."""
    length, within = chains.shape[1], max(chains.var(axis=1, ddof=1).mean(), 1e-12)
    return within, within * (length - 1) / length + chains.mean(axis=1).var(ddof=1)


def _autocorrelation_time(chains: np.ndarray, within: float, total: float) -> float:
    """1 + 2 Σ_t ρ[t], cut off by Geyer's initial monotone sequence."""
    length = chains.shape[1]
    spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)) ** 2
    covariances = np.fft.irfft(spectrum)[:, :length].mean(axis=0) / length
    correlations = np.append(1, 1 - (within - covariances[1:]) / total)
    pairs = correlations[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    return 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum() - 1


def r_hat_and_ess(chains: np.ndarray) -> tuple[float, float]:
    """Of one quantity, given by (chain, draw)."""
    half = chains.shape[1] // 2
    halves = np.vstack([chains[:, :half], chains[:, -half:]])
    scores = _normal_scores(halves)
    within, total = _variances(scores)
    tails = _variances(_normal_scores(np.abs(halves - np.median(halves))))
    time = _autocorrelation_time(scores, within, total)
    r_hat = np.sqrt(max(total / within, tails[1] / tails[0]))
    return float(r_hat), float(scores.size / max(time, 1 / np.log10(scores.size)))


def has_converged(r_hat: float, ess: float) -> bool:
    return r_hat <= MAX_R_HAT and ess >= MIN_ESS


def trace_of(chains: Sequence[Sequence[Parameters]]) -> np.ndarray:
    """(chain, draw, [log density per cell, number of patterns])"""
    return np.array([[(draw.log_density, draw.n_patterns) for draw in chain] for chain in chains])


@dataclass(frozen=True)
class Diagnostics(Record):
    """How well the chains agree. Arrays run over the consensus patterns; `overall` is of the log density."""

    r_hat: np.ndarray
    ess: np.ndarray
    spread: np.ndarray
    """(each task's loading and then the prevalence, pattern): the posterior's standard deviation, times √children."""
    overall: tuple[float, float]
    trace: np.ndarray
    n_subjects: int
    sweeps: int
    inherited: bool = False
    """It is an earlier fit's, which a warm fit of a large cohort does not repeat."""

    @property
    def worst(self) -> tuple[float, float]:
        return float(self.r_hat.max(initial=self.overall[0])), float(self.ess.min(initial=self.overall[1]))

    @property
    def converged(self) -> bool:
        return has_converged(*self.worst)


def present(consensus: Consensus, draws: Sequence[Parameters], tasks: TaskTotals) -> tuple[np.ndarray, np.ndarray]:
    """Which patterns the draws bear out, on two tasks or more, and those ones' columns by (draw, pattern)."""
    columns = locate(consensus.loadings, draws, tasks)
    kept = (columns >= 0).mean(axis=0) >= MIN_PRESENCE
    background = np.mean([draw.loadings[:, 0] for draw in draws], axis=0)
    for k in np.flatnonzero(kept):
        drawn = np.array([draw.loadings[:, at] for draw, at in zip(draws, columns[:, k], strict=True) if at >= 0])
        kept[k] = supported(drawn.mean(axis=0), np.quantile(drawn, 0.025, axis=0), background).sum() > 1
    return kept, columns[:, kept]


def estimates(draws: Sequence[Parameters], columns: np.ndarray) -> np.ndarray:
    """(draw, each task's loading and then the prevalence, pattern). NaN where the draw lacks the pattern."""
    return aligned([np.vstack([draw.loadings, draw.prevalence]) for draw in draws], columns)


def diagnose(
    chains: Sequence[Sequence[Parameters]], consensus: Consensus, tasks: TaskTotals, sweeps: int
) -> tuple[Consensus, Diagnostics]:
    """A pattern's figures are the worse of its prevalence's and its total loading's; absent counts as 0."""
    draws = [draw for chain in chains for draw in chain]
    kept, columns = present(consensus, draws, tasks)
    drawn, trace, n_subjects = estimates(draws, columns), trace_of(chains), int(draws[0].users[0])
    quantities = np.nan_to_num([drawn[:, -1], tasks.observed @ drawn[:, :-1]])
    values = quantities.transpose(2, 0, 1).reshape(kept.sum(), 2, *trace.shape[:2])
    figures = np.array([[r_hat_and_ess(series) for series in pattern] for pattern in values]).reshape(-1, 2, 2)
    r_hat, ess = figures[..., 0].max(axis=1), figures[..., 1].min(axis=1)
    spread = np.nanstd(drawn, axis=0) * np.sqrt(n_subjects)
    return consensus.select(kept), Diagnostics(
        r_hat, ess, spread, r_hat_and_ess(trace[..., 0]), trace, n_subjects, sweeps
    )
