"""Subjects' scores and information. They correct the intervals, and show where a class could split."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import Summary, add
from bnp_dask.numerics.strips import STRIP
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.local_step import Statistics, responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations

TILE_STRIPS = 16
"""What NumPy handles at once: its intermediate arrays stay in the processor's cache."""


@dataclass(frozen=True)
class Information(Summary):
    """Sums over subjects with responsibilities r and scores s. Entries are laid out as `ParameterLayout` says."""

    counts: np.ndarray
    complete: np.ndarray
    """(class, entry, entry): what the subjects would tell if their classes were known."""
    scatter: np.ndarray
    """(class, entry, entry): Σ r[k] s[k] s[k]'"""
    affinity: np.ndarray
    """(class, class): Σ √(r[j] r[k])"""
    across: np.ndarray | None
    """Σ (r s)(r s)', with all the classes' entries side by side."""


def scores_of(
    statistics: Statistics, tile: slice, design: Design, model: Expectations, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Outcome.information`, for all the outcomes and the share."""
    layout = model.layout
    scores, complete = np.ones((*weights.shape, layout.size)), np.zeros((len(weights), layout.size, layout.size))
    for outcome, held, expected, places in zip(
        design.outcomes, statistics.outcomes, model.outcomes, layout.places, strict=True
    ):
        entries = np.concatenate(list(places.values()))
        mine = slice(entries[0], entries[-1] + 1)
        scores[..., mine], complete[:, mine, mine] = outcome.information(held, tile, expected, weights)
    return scores, complete


def _of_tile(
    statistics: Statistics, tile: slice, design: Design, model: Expectations, weights: np.ndarray, across: bool
) -> Information:
    scores, complete = scores_of(statistics, tile, design, model, weights)
    weighted = scores * weights[..., None]
    sums = weights.sum(axis=1), complete, weighted.mT @ scores, np.sqrt(weights) @ np.sqrt(weights).T
    if not across:
        return Information(*sums, None)
    side_by_side = weighted.transpose(1, 0, 2).reshape(weights.shape[1], -1)
    return Information(*sums, side_by_side.T @ side_by_side)


def measure_information(resident: Resident, design: Design, model: Expectations, across: bool) -> Information:
    """`model` is a single one, at a point."""
    statistics, shape = statistics_of(resident, design), (model.n_classes, *[model.layout.size] * 2)
    weights = np.zeros((model.n_classes, statistics.present.size))
    weights[:, : statistics.n_subjects] = responsibilities_of(statistics, design, model)[0].T
    weights *= 1 if statistics.weights is None else statistics.weights.ravel()
    total = Information(np.zeros(model.n_classes), np.zeros(shape), np.zeros(shape), np.zeros((shape[0],) * 2), None)
    for tile in statistics.tiles(TILE_STRIPS):
        mine = weights[:, tile.start * STRIP : tile.stop * STRIP]
        total = add(total, _of_tile(statistics, tile, design, model, mine, across))
    return total
