"""Samples of a child's strengths and rates, with the global parameters held at each stored draw. Compiled."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.numerics.reseeding import reseed
from bnp_dask.patterns.mcmc.censoring import complete_child
from bnp_dask.patterns.mcmc.child_moves import Proposals, flip_patterns, load_child, new_proposals, walk_strengths
from bnp_dask.patterns.model.cells import NO_FOLD, Cells, Child, new_child
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import set_rates_on


class Draws(NamedTuple):
    """A `Model` for each posterior draw, padded to one width, and how to walk from one to the next."""

    loadings: np.ndarray
    """Padded further, to whole vectors."""
    dispersion: np.ndarray
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    poisson: bool
    rules: np.ndarray
    repeats: int
    """Samples under each draw."""
    draw: np.ndarray
    """The draw that each sample is taken under. This and the rest are by sample."""
    sources: np.ndarray
    """The column that each column had in the sample before, or -1."""
    sweeps: np.ndarray


@helper
def _walk_child(
    child: Child,
    proposals: Proposals,
    cells: Cells,
    filled: Cells,
    n: int,
    draws: Draws,
    first: int,
    users: np.ndarray,
    out: np.ndarray,
    rng: Generator,
) -> None:
    """Child n's samples under one draw, from sample `first` on. `filled` gets counts for their tasks in progress."""
    d, censored, size = draws.draw[first], False, -1
    model = Model(
        draws.loadings[d],
        draws.dispersion[d],
        draws.log_odds[d],
        draws.strength_shapes[d],
        draws.information[d],
        draws.poisson,
    )
    for cell in range(cells.offsets[n], cells.offsets[n + 1]):
        censored |= cells.censored[cell]
    for s in range(first, first + draws.repeats):
        mine = out[n, s]
        mine[0] = 1.0
        for k in range(len(mine)):
            if draws.sources[s, k] >= 0:
                mine[k] = out[n, s - 1, draws.sources[s, k]]
        for _ in range(draws.sweeps[s]):
            if censored:
                complete_child(child, cells, n, model, mine, filled.counts, rng)
            if censored or size < 0:
                size = load_child(child, filled, n, np.int64(NO_FOLD), model, mine)
            fit = flip_patterns(
                child, size, mine, model, proposals, model.loadings, draws.rules[d], users, len(out), rng
            )
            walk_strengths(child, size, mine, model, proposals, fit, rng)


@kernel
def infer_strengths(cells: Cells, draws: Draws, seeds: np.ndarray, words: np.ndarray, rng: Generator) -> np.ndarray:
    """Each child's strengths by (child, sample, column).

    A stream for each child keeps an answer from depending on who else is asked. All children take a draw before
    the next, so that it stays in the processor's cache.
    """
    samples, columns = draws.sources.shape
    out, streams = np.zeros((len(seeds), samples, columns)), np.zeros((len(seeds), len(words)), np.uint64)
    child, proposals = new_child(cells.offsets, columns), new_proposals(columns)
    users = np.zeros(columns, np.int64)
    filled = Cells(cells.offsets, cells.tasks, cells.counts.copy(), cells.censored, cells.folds)
    for first in range(0, samples, draws.repeats):
        for n in range(len(seeds)):
            for i in range(len(words)):
                words[i] = streams[n, i]
            if first == 0:
                reseed(seeds[n], words, rng)
            _walk_child(child, proposals, cells, filled, n, draws, first, users, out, rng)
            for i in range(len(words)):
                streams[n, i] = words[i]
    return out


@helper
def _child_rates(child: Child, draws: Draws, strengths: np.ndarray, tasks: np.ndarray, out: np.ndarray) -> None:
    for s in range(len(draws.draw)):
        set_rates_on(child, tasks, draws.loadings[draws.draw[s]], strengths[s], out[:, s])


@kernel
def sample_rates(draws: Draws, strengths: np.ndarray, offsets: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """λ by (row, sample), from `strengths` (child, sample, column). `offsets` mark out each child's rows."""
    rates, child = np.empty((len(tasks), len(draws.draw))), new_child(offsets, strengths.shape[2])
    for n in range(len(strengths)):
        first, last = offsets[n], offsets[n + 1]
        if first < last:
            _child_rates(child, draws, strengths[n], tasks[first:last], rates[first:last])
    return rates
