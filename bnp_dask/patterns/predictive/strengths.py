"""Samples of a child's strengths and rates, with the global parameters held at each stored draw. Compiled."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.numerics.reseeding import reseed
from bnp_dask.patterns.mcmc.censoring import complete_child
from bnp_dask.patterns.mcmc.child_moves import load_child, median_pace
from bnp_dask.patterns.mcmc.child_step import Room, move_child, new_room
from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import rate_on


class Draws(NamedTuple):
    """A `Model` for each posterior draw, padded to one width, and how to walk from one to the next."""

    loadings: np.ndarray
    rough_loadings: np.ndarray
    """In single precision."""
    noise: np.ndarray
    soft_noise: np.ndarray
    """For the first half of a burn-in: see `Parameters.softened`."""
    factors: np.ndarray
    site_paces: np.ndarray
    pace_slopes: np.ndarray
    paced: bool
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    poisson: bool
    rules: np.ndarray
    repeats: int
    draw: np.ndarray
    """The draw that each sample is taken under. This and the rest are by sample."""
    sources: np.ndarray
    """The column that each column had in the sample before, or -1."""
    sweeps: np.ndarray


@helper
def _model(draws: Draws, d: int, soft: bool) -> Model:
    return Model(
        draws.loadings[d],
        draws.soft_noise[d] if soft else draws.noise[d],
        draws.factors[d],
        draws.site_paces[d],
        draws.pace_slopes[d],
        draws.paced,
        draws.log_odds[d],
        draws.strength_shapes[d],
        draws.information[d],
        draws.poisson,
    )


@helper
def _walk_child(
    room: Room,
    cells: Cells,
    filled: Cells,
    n: int,
    draws: Draws,
    first: int,
    users: np.ndarray,
    rungs: np.ndarray,
    out: np.ndarray,
    rng: Generator,
) -> None:
    """Child n's samples under one draw, from sample `first` on. `filled` gets counts for their tasks in progress."""
    d, censored = draws.draw[first], False
    median = median_pace(cells, n, draws.site_paces[d], draws.pace_slopes[d])
    rules, rough = draws.rules[d], draws.rough_loadings[d]
    walk = np.bool_(True)  # A literal would compile the moves a second time.
    for cell in range(cells.offsets[n], cells.offsets[n + 1]):
        censored |= cells.censored[cell]
    for s in range(first, first + draws.repeats):
        mine = out[n, s]
        mine[0] = median
        for k in range(len(mine)):
            if draws.sources[s, k] >= 0:
                mine[k] = out[n, s - 1, draws.sources[s, k]]
        for sweep in range(draws.sweeps[s]):
            model = _model(draws, d, sweep < draws.sweeps[s] // 2)
            if censored:
                complete_child(room.child, cells, n, model, mine, filled.counts, rng)
            size = load_child(room.child, filled, n, model, mine)
            move_child(room, rungs[:size], mine, model, median, rough, rules, users, len(out), walk, rng)


@kernel
def infer_strengths(cells: Cells, draws: Draws, seeds: np.ndarray, words: np.ndarray, rng: Generator) -> np.ndarray:
    """Each child's strengths by (child, sample, column).

    A stream for each child keeps an answer from depending on who else is asked. All children take a draw before
    the next, so that it stays in the processor's cache.
    """
    samples, columns = draws.sources.shape
    out, streams = np.zeros((len(seeds), samples, columns)), np.zeros((len(seeds), len(words)), np.uint64)
    room = new_room(cells.offsets, columns)
    users, rungs = np.zeros(columns, np.int64), np.zeros(len(room.child.rates), np.int8)
    filled = Cells(cells.offsets, cells.sites, cells.covariates, cells.tasks, cells.counts.copy(), cells.censored)
    for first in range(0, samples, draws.repeats):
        for n in range(len(seeds)):
            for i in range(len(words)):
                words[i] = streams[n, i]
            if first == 0:
                reseed(seeds[n], words, rng)
            _walk_child(room, cells, filled, n, draws, first, users, rungs, out, rng)
            for i in range(len(words)):
                streams[n, i] = words[i]
    return out


@kernel
def sample_rates(
    loadings: np.ndarray, draw: np.ndarray, strengths: np.ndarray, children: np.ndarray, tasks: np.ndarray
) -> np.ndarray:
    """λ by (row, sample), from `loadings` (draw, task, column) and `strengths` (child, sample, column)."""
    rates = np.empty((len(tasks), len(draw)))
    for row in range(len(tasks)):
        for s in range(len(draw)):
            rates[row, s] = rate_on(loadings[draw[s]], tasks[row], strengths[children[row], s])
    return rates
