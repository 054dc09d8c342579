"""Learning a monotone link, in turns with the fit. Given the rest, its weights have a concave likelihood."""

from dataclasses import replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.families.monotone import Monotone
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.selection.trials import Trial, Trials

BINS = 512
TAIL = 0.005
"""The share of values at either end that lie outside a link's bulk."""
TURNS, TOLERANCE = 6, 0.3
BENT = 2.5
"""The least ratio of a link's slopes at centiles 10 and 90 that is worth the loss of the target's units."""


def sum_ramps(resident: Resident, design: Design, model: Expectations, link: Monotone) -> tuple[np.ndarray, np.ndarray]:
    """By band, A'V^-1 A for A = [X, the ramps], weighted by the responsibilities. And a histogram of the values."""
    block, (outcome,), (expected,) = design.recipe.read(resident), design.outcomes, model.outcomes
    rows, values = design.rows(block), design.recipe.target_values(design.recipe.frame(block))[:, 0]
    statistics, (visits,) = reduce_rows(rows, design), rows.outcomes
    seen, weights = ~np.isnan(visits.y), responsibilities_of(statistics, design, model)[0].T
    owners, precision = block.owners[seen], expected[RESIDUAL].mean[0, :, None, None]
    columns = np.hstack([visits.x[seen], link.ramps(values[seen])[0] / outcome.units.scale])
    gram = np.array([columns.T * weight[owners] @ columns for weight in weights])
    if outcome.n_effects and len(owners):
        subjects, starts = np.unique(owners, return_index=True)
        cross = np.add.reduceat(visits.z[seen, :, None] * columns[:, None], starts)
        spreads = (
            outcome.own_effects(statistics.outcomes[0], expected)[1][:, subjects] * weights[:, subjects, None, None]
        )
        flat = cross.reshape(-1, cross.shape[-1])
        gram -= precision * np.array([flat.T @ (spread @ cross).reshape(flat.shape) for spread in spreads])
    edges = link.grid(2 * BINS + 1)[2:-1:2]
    return precision * gram, np.bincount(np.searchsorted(edges, values[seen]), minlength=BINS)


def _measured(trial: Trial, link: Monotone) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ramps' squares after each band's regression; and for each bin, its share of the values and the slopes."""
    ascent, terms = trial.ascent, trial.ascent.design.outcomes[0].n_terms
    gram, counts = ascent.engine.total(sum_ramps, ascent.shards, ascent.design, trial.fits.expected, link)
    across = gram[:, :terms, terms:]
    squares = gram[:, terms:, terms:] - across.mT @ np.linalg.pinv(gram[:, :terms, :terms], hermitian=True) @ across
    return squares.sum(axis=0) / counts.sum(), counts / counts.sum(), link.ramps(link.grid(2 * BINS + 1)[1::2])[1]


def _improved(trial: Trial, link: Monotone) -> Monotone:
    """The weights maximise the mean log slope less half the squares."""
    from scipy.optimize import minimize

    squares, shares, slopes = _measured(trial, link)
    sizes = np.sqrt(np.maximum(np.diag(squares), 1e-12))
    squares, slopes = squares / np.outer(sizes, sizes), slopes / sizes

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        slope, pull = slopes @ weights + 1e-12 * slopes[:, 0], squares @ weights
        return weights @ pull / 2 - shares @ np.log(slope), pull - (shares / slope) @ slopes

    bounds = [(0, None)] * len(sizes)
    found = minimize(loss, sizes * link.weights, jac=True, bounds=bounds, options={"ftol": 1e-12}).x / sizes
    return replace(link, weights=tuple((found / found.sum()).tolist()))


def _learned(trials: Trials, trial: Trial) -> Trial:
    for _ in range(TURNS):
        assert isinstance(trial.family, Monotone)
        before, trial = trial, trials.fit(_improved(trial, trial.family), trial)
        if trial.evidence < before.evidence + TOLERANCE:
            return max(trial, before, key=lambda one: one.evidence)
    return trial


def under_one_band(trials: Trials, link: Monotone) -> Trial:
    trial = trials.fit(link)
    reached, tail = np.cumsum(_measured(trial, link)[1]), min(max(TAIL, MIN_GROUP_SIZE / trial.n_values), 0.25)
    ends = link.grid(2 * BINS + 1)[1::2][np.searchsorted(reached, [tail, 1 - tail])]
    bulk = min(float(ends[0]), link.anchor), max(float(ends[1]), link.anchor)
    return _learned(trials, trial._replace(family=replace(link, bulk=bulk)))


def under_bands(trials: Trials, single: Trial) -> Trial:
    """One band's link also draws distant classes together, which the bands undo."""
    found = trials.mixture(single.family)
    return _learned(trials, found) if found.fits.n_classes > 1 else single


def is_bent(trial: Trial) -> bool:
    assert isinstance(trial.family, Monotone)
    _, shares, slopes = _measured(trial, trial.family)
    low, high = slopes[np.searchsorted(np.cumsum(shares), [0.1, 0.9])] @ trial.family.weights
    return bool(max(low / high, high / low) > BENT)
