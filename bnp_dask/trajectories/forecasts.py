"""Any subject's class probabilities and forecasts, under a fitted model."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from bnp_dask.runs import INTERVAL
from bnp_dask.trajectories import local
from bnp_dask.trajectories.design import Recipe, Visits
from bnp_dask.trajectories.information import effect_posterior
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.statistics import Statistics
from bnp_storage.block import Block


def forecast(posterior: Posterior, history: Block, future: Block) -> dict[str, np.ndarray]:
    """Columns for `future`'s rows, given `history`, which holds the same subjects in the same order."""
    design, recipe = posterior.design, posterior.design.recipe
    first_visits = recipe.first_visits(history).fillna(recipe.first_visits(future)) if recipe.dates else None
    visits, usable = design.visits(future, first_visits)
    offsets = recipe.predictors(recipe.frame(future, first_visits))[0].to_numpy() @ design.centres.T
    out, owners = np.full((len(recipe.targets), 4, len(usable)), np.nan), future.owners
    for subjects, tile in local.reduce_block(history, posterior.design).tiles():
        first = subjects.start
        rows = slice(future.offsets[first], future.offsets[subjects.stop])
        part, who = (Visits(visits.offsets, visits.x[rows], visits.z[rows], visits.y[rows]), owners[rows] - first)
        chances = local.chances_of(tile, posterior.model)[0].T[:, who]
        for d in range(len(out)):
            centre, variance = _linear(posterior, tile, d, part, who)
            out[d, :, rows] = (_normals if d < recipe.n_continuous else _flags)(chances, centre, variance, part.y[:, d])
    out[:, :3] = out[:, :3] * design.scales[:, None, None] + offsets.T[:, None]
    out[:, 3] -= np.log(design.scales)[:, None]
    out[..., ~usable] = np.nan
    kinds = ("mean", "lower", "upper", "log_density")
    return {f"{name}_{kind}": out[d, i] for d, name in enumerate(recipe.targets) for i, kind in enumerate(kinds)}


def _linear(
    posterior: Posterior, tile: Statistics, d: int, rows: Visits, who: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(class, row): the linear predictor's mean and variance, with the subject's own effects and the noise."""
    centre, lever, noise = posterior.model.means[0, :, d] @ rows.x.T, rows.x[None], np.zeros(())
    if d < posterior.design.recipe.n_continuous:
        inverse, effects = effect_posterior(tile, d, posterior.model)
        reach = np.matvec(inverse[:, who], rows.z)
        centre = centre + np.vecdot(effects[:, who], rows.z)
        lever = lever - np.einsum("kna,apn->knp", reach, tile.zx[d][:, :-1, who])
        noise = (1 + np.vecdot(reach, rows.z)) / posterior.model.precision[0, :, d, None]
    return centre, noise + np.vecdot(lever @ posterior.covariances[:, d], lever)


def _normals(chances: np.ndarray, centre: np.ndarray, variance: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """The mean, interval and log density of a mixture of normals."""
    sd, bounds = np.sqrt(variance), []
    for level in INTERVAL:
        low, high = (centre - 2 * sd).min(axis=0), (centre + 2 * sd).max(axis=0)
        middle, open_rows = ((chances * (centre + np.sign(level - 0.5) * 1.645 * sd)).sum(axis=0), np.arange(len(low)))
        while len(open_rows):  # Newton's method, kept inside a shrinking bracket
            at, weights, spread = middle[open_rows], chances[:, open_rows], sd[:, open_rows]
            scores = (at - centre[:, open_rows]) / spread
            gap = (weights * ndtr(scores)).sum(axis=0) - level
            slope = (weights * np.exp(-(scores**2) / 2) / spread).sum(axis=0) / np.sqrt(2 * np.pi) + 1e-200
            below = low[open_rows] = np.where(gap < 0, at, low[open_rows])
            above = high[open_rows] = np.where(gap < 0, high[open_rows], at)
            step = at - gap / slope
            middle[open_rows] = np.where((below <= step) & (step <= above), step, (below + above) / 2)
            open_rows = open_rows[(np.abs(gap) > 1e-7) & (above - below > 1e-12 * (1 + np.abs(at)))]
        bounds.append(middle)
    each = np.log(chances / sd) - (seen - centre) ** 2 / (2 * variance) - np.log(2 * np.pi) / 2
    top = each.max(axis=0)
    return [(chances * centre).sum(axis=0), *bounds, top + np.log(np.exp(each - top).sum(axis=0))]


def _flags(chances: np.ndarray, centre: np.ndarray, variance: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """The chance of a 1; the interval holds each of 0 and 1 that is not too unlikely."""
    chance = np.clip((chances * expit(centre / np.sqrt(1 + np.pi * variance / 8))).sum(axis=0), 1e-15, 1 - 1e-15)
    return [chance, chance > INTERVAL[1], chance > INTERVAL[0], seen * np.log(chance) + (1 - seen) * np.log1p(-chance)]


def empty_rows(recipe: Recipe) -> pd.DataFrame:
    """No rows, with the fit's columns."""
    types = {"number": float, "date": "datetime64[s]", "category": pd.CategoricalDtype(pd.Index([], dtype=str))}
    return pd.DataFrame({name: pd.Series([], dtype=types[kind]) for name, kind in recipe.kinds.items()})
