"""Checks of a fit against its data over time, as sums that describe no one."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import MIN_SAMPLE_SIZE
from bnp_dask.engine.summary import Summary
from bnp_dask.formula.transforms import Extent
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of
from bnp_dask.trajectories.outcomes.base import Visits

TIME_BINS = 60
RESIDUAL_EDGES = np.linspace(-5, 5, 41)
CHECKED_SUBJECTS = 50_000


@dataclass(frozen=True)
class TargetChecks(Summary):
    """Residuals are standardised, under each subject's likeliest band and own effects."""

    observed: np.ndarray
    """(visits, sum, sum of squares; class; time bin), in the data's units, weighted by class."""
    residuals: np.ndarray
    """(visits, sum, sum of squares; time bin)"""
    histogram: np.ndarray
    pairs: np.ndarray
    """The pairs of visits within a subject, and the sum of their residuals' products."""
    subjects: np.ndarray
    """(class, time bin): subjects by the bin of their last visit, weighted by probability."""


@dataclass(frozen=True)
class Checks:
    targets: tuple[TargetChecks, ...]
    time: str | None
    extents: dict[str, Extent]
    """Of each numeric predictor."""


def _summed(
    values: np.ndarray, residuals: np.ndarray, owners: np.ndarray, bins: np.ndarray, membership: np.ndarray
) -> TargetChecks:
    last = np.full(len(membership), -1)
    np.maximum.at(last, owners, bins)
    counts, sums, squares = (np.bincount(owners, residuals**power, len(membership)) for power in range(3))
    by_row = membership[owners].T
    return TargetChecks(
        observed=np.array([[np.bincount(bins, w * values**power, TIME_BINS) for w in by_row] for power in range(3)]),
        residuals=np.array([np.bincount(bins, residuals**power, TIME_BINS) for power in range(3)]),
        histogram=np.histogram(np.clip(residuals, *RESIDUAL_EDGES[[0, -1]]), RESIDUAL_EDGES)[0],
        pairs=np.array([counts @ (counts - 1), (sums**2 - squares).sum()]),
        subjects=membership.T @ (last[:, None] == np.arange(TIME_BINS)),
    )


def check_targets(
    resident: Resident, mixture: Mixture, time: str | None, extent: Extent | None, every: int
) -> tuple[TargetChecks, ...]:
    """Of every `every`th subject."""
    design, model = mixture.design, mixture.bands
    block = design.recipe.read(resident)
    block = block.take(np.arange(0, len(block), min(every, max(1, len(block) // MIN_SAMPLE_SIZE))))
    frame, rows = design.recipe.frame(block), design.rows(block)
    statistics, values, checks = reduce_rows(rows, design), rows.values, []
    in_bands = responsibilities_of(statistics, design, model)[0]
    membership = mixture.grouping.total(in_bands)
    bins = extent.bins(np.nan_to_num(frame[time].to_numpy(float)), TIME_BINS) if extent else np.zeros(len(frame), int)
    for d, (outcome, (offsets, x, z, y, offset)) in enumerate(zip(design.outcomes, rows.outcomes, strict=True)):
        seen = np.flatnonzero(~np.isnan(y))
        owners, visits = block.owners[seen], Visits(offsets, x[seen], z[seen], y[seen], offset[seen])
        bands = in_bands.argmax(axis=1)[owners]
        residuals = outcome.residuals(statistics.outcomes[d], model.outcomes[d], visits, owners, bands)
        checks.append(_summed(values[seen, d], residuals, owners, bins[seen], membership))
    return tuple(checks)


def check_fit(ascent: Ascent, mixture: Mixture, scan: Scan) -> Checks:
    extents = scan.extents()
    asked = (scan.time, extents.get(scan.time or ""), max(1, ascent.n_subjects // CHECKED_SUBJECTS))
    return Checks(ascent.engine.total(check_targets, ascent.shards, mixture, *asked), scan.time, extents)
