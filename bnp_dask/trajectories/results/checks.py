"""The checks of a fit, as they are stored."""

import numpy as np

from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.schema import Stored
from bnp_dask.trajectories.evaluation.residuals import RESIDUAL_EDGES, TIME_BINS, Checks
from bnp_dask.trajectories.results import schema

MAX_POINTS = 16
FOLLOWED = (0.005, 0.99)
"""The shares of a class's visits before its follow-up begins and ends."""


def stored_checks(checks: Checks) -> Stored:
    extent = checks.extents.get(checks.time or "")
    edges = np.linspace(extent.low if extent else 0, extent.high if extent else 1, TIME_BINS + 1)
    observed, residuals, subjects = (
        np.stack([getattr(target, name) for target in checks.targets], axis=-2)
        for name in ("observed", "residuals", "subjects")
    )
    pairs, products = np.array([target.pairs for target in checks.targets]).T
    return {
        schema.SUMS: ["visits", "total", "squares", "time"],
        schema.OBSERVED: _pooled(observed, subjects, _middles(edges)),
        schema.MOMENTS_SEEN: observed.sum(axis=(1, 3)),
        schema.RESIDUALS: _pooled(residuals, subjects.sum(axis=0), _middles(edges)),
        schema.RESIDUAL_BINS: _middles(RESIDUAL_EDGES),
        schema.HISTOGRAM: np.array([target.histogram for target in checks.targets], float),
        schema.FOLLOW_UP: _follow_up(observed[0].sum(axis=1), edges),
        schema.PAIRS: pairs,
        schema.CORRELATION: products / np.maximum(pairs, 1),
        schema.TIME: checks.time,
        schema.RANGES: {name: schema.Range(mean=e.mean, low=e.low, high=e.high) for name, e in checks.extents.items()},
    }


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def _follow_up(visits: np.ndarray, edges: np.ndarray) -> np.ndarray:
    reached = np.cumsum(visits, axis=1) / np.maximum(visits.sum(axis=1, keepdims=True), 1e-12)
    first, last = ((reached < share).sum(axis=1).clip(max=TIME_BINS - 1) for share in FOLLOWED)
    return np.column_stack([edges[first], edges[last + 1]])


def _pooled(sums: np.ndarray, leaving: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Neighbouring bins, pooled until they hold enough visits to describe no one, with the sum of their times.

    Bins that were pooled into a later one are 0. So are those by which all but a few subjects have left, since one
    subject's visits could fill them.
    """
    followed = np.cumsum(leaving[..., ::-1], axis=-1)[..., ::-1]
    sums = np.concatenate([sums, sums[:1] * times]) * (followed >= MIN_GROUP_SIZE)
    enough = np.maximum(MIN_GROUP_SIZE, sums[0].sum(axis=-1) / MAX_POINTS)
    pooled, carried = np.zeros_like(sums), np.zeros(sums.shape[:-1])
    for t in range(len(times)):
        carried += sums[..., t]
        ready = carried[0] >= (enough if t < len(times) - 1 else MIN_GROUP_SIZE)
        pooled[..., t], carried = carried * ready, carried * ~ready
    return pooled
