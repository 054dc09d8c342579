"""What forecasts take each task to be like, where the fit has little or nothing to go on.

Children who struggle seldom finish a program's last steps, so the fit cannot tell what their pattern adds there, and
its prior says nothing. The pattern's other tasks in the same area of the syllabus are a better guide.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.predictive.posterior import Posterior, stack_padded

ENOUGH = 10
"""The children with a pattern who must have finished a task, for its loading to stand alone."""
OWN_WEIGHT, SCATTER = 0.1, 0.4
"""The prior chance that a task is like none of its area, and the spread of its log loading about a donor's."""
LEAST_RATE, MAX_STRETCH = 0.5, 3.0
"""A loading is lent in proportion to the two tasks' rates without the pattern, within these."""


class Outlook(NamedTuple):
    """Arrays are by draw and then by task: the fitted ones, and after them any that only the syllabus has."""

    tasks: list[str]
    loadings: np.ndarray
    guessed: np.ndarray | None
    """The loadings that too few children's counts stand behind, with 0 for the others. None if there is none."""
    dispersion: np.ndarray
    struggle: np.ndarray
    scales: np.ndarray
    """(draw, task, site)"""


def outlook_of(
    posterior: Posterior, finished: np.ndarray | None = None, areas: Mapping[str, str] | None = None
) -> Outlook:
    """`finished` (task, [everyone, each reported pattern]) counts children. Without it, nothing is borrowed."""
    draws, names, areas = posterior.draws, posterior.encoding.tasks, areas or {}
    loadings = stack_padded([draw.loadings for draw in draws], max(len(draw.labels) for draw in draws))
    noise = np.array([draw.dispersion for draw in draws]), np.array([draw.struggle for draw in draws])
    scales = np.array([draw.site_scales.T for draw in draws])
    if finished is None:
        return Outlook(names, loadings, None, *noise, scales)
    area, guessed = np.array([areas.get(name, "") for name in names]), np.zeros(loadings.shape, bool)
    means = np.array([draw.mean_rates for draw in draws])
    guessed[:, finished[:, 0] < ENOUGH] = True
    for columns, children in zip(posterior.columns.T, finished[:, 1:].T, strict=True):
        held, known = np.flatnonzero(columns >= 0), children >= ENOUGH
        own = loadings[held, :, columns[held]]
        usual = means[held] - own * np.array([[draws[d].prevalence[columns[d]]] for d in held]) + LEAST_RATE
        for task in np.flatnonzero(~known):
            near = known & (area == area[task])
            if len(donors := np.flatnonzero(near if near.any() else known)):
                # A donor that others find very easy would otherwise lend an enormous multiple.
                offers = own[:, donors] * np.minimum(usual[:, [task]] / usual[:, donors], MAX_STRETCH)
                rng, base = stream("borrowed", names[task]), usual[:, task]
                borrowed = _borrow(own[:, task] / base, offers / base[:, None], children[task], rng)
                loadings[held, task, columns[held]] = borrowed * base
            guessed[held, task, columns[held]] = True
    # A new task is each of its area's tasks by turns.
    new = [name for name in sorted(areas.keys() - set(names)) if areas[name] and areas[name] in area]
    likes = [np.resize(np.flatnonzero(area == areas[name]), len(draws)) for name in new]
    chosen = np.arange(len(draws))[:, None], np.column_stack([np.tile(np.arange(len(names)), (len(draws), 1)), *likes])
    doubtful = (loadings * guessed)[chosen] if guessed.any() else None
    return Outlook([*names, *new], loadings[chosen], doubtful, noise[0][chosen], noise[1][chosen], scales[chosen])


def _borrow(own: np.ndarray, donors: np.ndarray, children: float, rng: np.random.Generator) -> np.ndarray:
    """By draw, a loading over the usual rate: a donor's, if the few `children`'s counts allow it, or else its own.

    Each child is taken to fix the log rate to within 1, about the task's own draw.
    """
    offers = donors * rng.lognormal(-(SCATTER**2) / 2, SCATTER, donors.shape)
    fits = np.exp(-children * np.log((1 + offers) / (1 + own[:, None])) ** 2 / 2)
    weights = np.column_stack([(1 - OWN_WEIGHT) * fits / donors.shape[1], np.full(len(own), OWN_WEIGHT)]).cumsum(axis=1)
    picks = (weights < rng.random((len(own), 1)) * weights[:, -1:]).sum(axis=1)
    return np.column_stack([offers, own])[np.arange(len(own)), picks]
