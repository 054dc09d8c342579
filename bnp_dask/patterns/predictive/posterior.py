"""The fitted model, and the one path from a child's cells to their patterns and forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bnp_dask.numerics.lanes import padded
from bnp_dask.numerics.reseeding import reseedable
from bnp_dask.patterns.mcmc.ownership import FREE, FROZEN
from bnp_dask.patterns.model.cells import Cells, take_children
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.noise import at_least, log_densities
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.predictive.quantiles import count_quantiles
from bnp_dask.patterns.predictive.strengths import Draws, infer_strengths, sample_rates
from bnp_dask.runs.run import INTERVAL

BURN_IN = 8
MEMBERSHIP_SAMPLES, FORECAST_SAMPLES, POPULATION_SAMPLES = 40, 120, 6000
"""The least numbers of samples of a child's strengths. Draws are repeated to reach them."""
BATCH = 2**20
"""Numbers held at once."""


@dataclass(frozen=True)
class Forecast:
    """Of counts, floor included. `quantiles` is (row, level)."""

    mean: np.ndarray
    quantiles: np.ndarray
    log_density: np.ndarray


class Rows(NamedTuple):
    """What to forecast. A count is above the floor, and negative or NaN if there is none to score."""

    children: np.ndarray
    tasks: np.ndarray
    counts: np.ndarray
    censored: np.ndarray


@dataclass(frozen=True)
class Posterior:
    encoding: CountEncoding
    poisson: bool
    chains: list[list[Parameters]]
    columns: np.ndarray
    """(draw, reported pattern): its column in that draw, or -1."""

    @cached_property
    def draws(self) -> list[Parameters]:
        return [draw for chain in self.chains for draw in chain]

    @cached_property
    def _walks(self) -> dict[int, Draws]:
        return {}

    def _walk(self, samples: int) -> Draws:
        """The draws in order. A child keeps their strengths from one to the next within a chain."""
        repeats = -(-samples // len(self.draws))
        if repeats not in self._walks:
            self._walks[repeats] = _lay_out(self.draws, len(self.chains[0]), repeats, self.poisson)
        return self._walks[repeats]

    def _strengths(
        self, cells: Cells, children: np.ndarray, walk: Draws, salt: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of children, their seeds, and their strengths by (child, sample, column)."""
        size = max(1, BATCH // walk.sources.size)
        for start in range(0, len(children), size):
            batch = children[start : start + size]
            chosen = take_children(cells, batch)
            seeds = _seeds(chosen) + np.uint64(salt << 32)
            yield batch, seeds, infer_strengths(chosen, walk, seeds, *reseedable())

    def membership(self, cells: Cells) -> np.ndarray:
        """(child, reported pattern): the probability of having it, over the draws in which it is present.

        NaN for a child with no cell.
        """
        walk = self._walk(MEMBERSHIP_SAMPLES)
        columns, membership = self.columns[walk.draw], np.zeros((len(cells.offsets) - 1, self.columns.shape[1]))
        for batch, _, strengths in self._strengths(cells, np.arange(len(membership)), walk):
            has = (strengths > 0)[:, np.arange(len(columns))[:, None], columns] & (columns >= 0)
            membership[batch] = has.sum(axis=1) / (columns >= 0).sum(axis=0)
        return np.where(np.diff(cells.offsets)[:, None] > 0, membership, np.nan)

    def forecast(
        self,
        cells: Cells,
        children: np.ndarray,
        tasks: np.ndarray,
        counts: np.ndarray | None = None,
        levels: Sequence[float] = INTERVAL,
        in_progress: np.ndarray | None = None,
    ) -> Forecast:
        """For each row, a child of `cells` on a task. `counts` are only scored, never conditioned on.

        A count `in_progress` is scored by the probability that the task takes more.
        """
        out = Forecast(np.zeros(len(tasks)), np.zeros((len(tasks), len(levels))), np.full(len(tasks), np.nan))
        censored = np.zeros(len(tasks), bool) if in_progress is None else in_progress
        scored = np.full(len(tasks), np.nan) if counts is None else self.encoding.above_floor(counts, censored)
        unknown = np.diff(cells.offsets)[children] == 0
        if unknown.any():
            # They all get one answer, so it can afford many samples.
            rows = np.flatnonzero(unknown)
            pairs, inverse = np.unique(
                [tasks[rows], np.nan_to_num(scored[rows], nan=-np.inf), censored[rows]], axis=1, return_inverse=True
            )
            part = Forecast(*(np.zeros((pairs.shape[1], *values.shape[1:])) for values in vars(out).values()))
            nobody = np.full(pairs.shape[1], children[rows[0]])
            distinct = Rows(nobody, pairs[0].astype(int), pairs[1], pairs[2] > 0)
            self._fill(part, np.arange(len(nobody)), cells, distinct, levels, POPULATION_SAMPLES)
            for name, values in vars(part).items():
                getattr(out, name)[rows] = values[inverse]
        self._fill(
            out, np.flatnonzero(~unknown), cells, Rows(children, tasks, scored, censored), levels, FORECAST_SAMPLES
        )
        log_density = np.where(np.isnan(scored), np.nan, out.log_density)
        return Forecast(out.mean + self.encoding.floor, out.quantiles + self.encoding.floor, log_density)

    def waic(
        self, cells: Cells, children: np.ndarray, tasks: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each finished count's log density, and how much of it the fit owes to having seen that count.

        That is the relative variance of the density over the draws. The covariance of two independent samplings of the
        child's strengths gives it without their own noise.
        """
        rows = Rows(children, tasks, counts - self.encoding.floor, np.zeros(len(tasks), bool))
        walk = self._walk(FORECAST_SAMPLES)
        by_draw = np.zeros((2, len(tasks), len(self.draws)))
        for salt, out in enumerate(by_draw):
            for part, _, rates, dispersion in self._rates(np.arange(len(tasks)), cells, rows, walk, salt):
                each = self._log_densities(rows.counts[part], rows.censored[part], rates, dispersion)
                out[part] = logsumexp(each.reshape(len(part), -1, walk.repeats), axis=2, b=1 / walk.repeats)
        density = logsumexp(by_draw, axis=(0, 2), b=0.5 / len(self.draws))
        one, other = np.expm1(by_draw - density[:, None])
        return density, (one * other).mean(axis=1)

    def _rates(
        self, chosen: np.ndarray, cells: Cells, rows: Rows, walk: Draws, salt: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of the chosen rows, with their seeds, and their rates and dispersions by (row, sample)."""
        chosen = chosen[np.argsort(rows.children[chosen], kind="stable")]
        owners, step = rows.children[chosen], max(1, BATCH // len(walk.draw))
        dispersions = np.ascontiguousarray(walk.dispersion[walk.draw].T)
        for batch, seeds, strengths in self._strengths(cells, np.unique(owners), walk, salt):
            first, last = np.searchsorted(owners, [batch[0], batch[-1] + 1])
            for start in range(first, last, step):
                part = chosen[start : min(start + step, last)]
                who, tasks = np.searchsorted(batch, rows.children[part]), rows.tasks[part].astype(np.int64)
                offsets = np.searchsorted(who, np.arange(len(batch) + 1))
                yield part, seeds[who], sample_rates(walk, strengths, offsets, tasks), dispersions[tasks]

    def _log_densities(
        self, counts: np.ndarray, censored: np.ndarray, rates: np.ndarray, dispersion: np.ndarray
    ) -> np.ndarray:
        """By (row, sample). Where `censored`, of this count or more."""
        repeated = np.repeat(counts.astype(np.int32), rates.shape[1])
        each = log_densities(repeated, rates.ravel(), dispersion.ravel(), self.poisson)
        each = each.reshape(rates.shape)
        tail = at_least(counts[censored, None], rates[censored], dispersion[censored], self.poisson)
        with np.errstate(divide="ignore"):  # Far out the tail underflows, and its first term stands for it.
            each[censored] = np.maximum(each[censored], np.log(tail))
        return each

    def _fill(
        self, out: Forecast, chosen: np.ndarray, cells: Cells, rows: Rows, levels: Sequence[float], samples: int
    ) -> None:
        for part, seeds, rates, dispersion in self._rates(chosen, cells, rows, self._walk(samples)):
            out.mean[part] = rates.mean(axis=1)
            out.quantiles[part] = count_quantiles(
                rates, dispersion, self.poisson, np.array(levels), seeds, *reseedable()
            )
            if (seen := rows.counts[part] >= 0).any():
                scored = part[seen]
                each = self._log_densities(rows.counts[scored], rows.censored[scored], rates[seen], dispersion[seen])
                out.log_density[scored] = logsumexp(each, axis=1, b=1 / each.shape[1])


def _lay_out(draws: list[Parameters], chain_length: int, repeats: int, poisson: bool) -> Draws:
    widths = np.array([len(draw.labels) for draw in draws])
    width, models = int(widths.max()), [draw.for_kernels(poisson) for draw in draws]
    rules = np.where(np.arange(width) < widths[:, None], FREE, FROZEN)
    rules[:, 0] = FROZEN
    index = np.repeat(np.arange(len(draws)), repeats)
    starts_chain = np.arange(len(index)) % (repeats * chain_length) == 0
    sources = np.full((len(index), width), -1)
    for step in np.flatnonzero(~starts_chain):
        now, before = np.nonzero(draws[index[step]].labels[:, None] == draws[index[step - 1]].labels)
        sources[step, now] = before
    return Draws(
        loadings=stack_padded([model.loadings for model in models], padded.py_func(width)),
        dispersion=np.array([model.dispersion for model in models]),
        log_odds=stack_padded([model.log_odds for model in models], width),
        strength_shapes=stack_padded([model.strength_shapes for model in models], width),
        information=stack_padded([model.information for model in models], width),
        poisson=poisson,
        rules=rules,
        repeats=repeats,
        draw=index,
        sources=sources,
        sweeps=np.where(starts_chain, BURN_IN, 1),
    )


def stack_padded(arrays: list[np.ndarray], width: int) -> np.ndarray:
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], width), arrays[0].dtype)
    for row, values in zip(stacked, arrays, strict=True):
        row[..., : values.shape[-1]] = values
    return stacked


def _seeds(cells: Cells) -> np.ndarray:
    """A hash of each child's cells, so that the same record always gets the same answer."""
    words = (cells.tasks.astype(np.uint64) << 33 | cells.counts.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    running = np.append(np.uint64(0), np.cumsum(words ^ words >> 29))
    return np.diff(running[cells.offsets])
