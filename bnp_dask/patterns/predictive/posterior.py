"""The fitted model, and the one path from a child's cells to their strengths and patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bnp_dask.numerics.lanes import padded
from bnp_dask.numerics.reseeding import reseedable
from bnp_dask.patterns.mcmc.child_moves import LEAST_ADDED
from bnp_dask.patterns.mcmc.ownership import FREE, FROZEN
from bnp_dask.patterns.model.cells import Cells, take_children
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.predictive.factors import Factors
from bnp_dask.patterns.predictive.quantiles import GOLDEN
from bnp_dask.patterns.predictive.strengths import Draws, infer_strengths

BURN_IN = 10
MEMBERSHIP_SAMPLES = 36
"""The least number of samples of a child's strengths. Draws are repeated to reach it."""
BATCH = 2**20
"""Numbers held at once."""


@dataclass(frozen=True)
class Posterior:
    encoding: CountEncoding
    poisson: bool
    paced: bool
    site_sizes: np.ndarray
    chains: list[list[Parameters]]
    columns: np.ndarray
    """(draw, reported pattern): its column in that draw, or -1."""
    factors: Factors | None = None

    @cached_property
    def draws(self) -> list[Parameters]:
        """With one more site, for any that the fit does not know: the fitted ones by turns, as often as their size."""
        draws = [draw for chain in self.chains for draw in chain]
        sites = np.searchsorted(self.site_sizes.cumsum(), np.arange(len(draws)) * GOLDEN % 1 * self.site_sizes.sum())
        rows = [np.append(np.arange(len(self.site_sizes)), site) for site in sites]
        return [
            draw.replace(site_paces=draw.site_paces[row], site_scales=draw.site_scales[row])
            for draw, row in zip(draws, rows, strict=True)
        ]

    @property
    def typical_counts(self) -> np.ndarray:
        """(site, task): the mean over children."""
        rates = [draw.mean_pace(self.paced)[:, None] * draw.site_scales * draw.mean_rates for draw in self.draws]
        return np.mean(rates, axis=0) + self.encoding.floor

    @property
    def pace_slopes(self) -> np.ndarray:
        """(draw, inner column)"""
        return np.array([draw.pace_slopes for draw in self.draws])

    @cached_property
    def _walks(self) -> dict[int, Draws]:
        return {}

    def walk(self, samples: int) -> Draws:
        """The draws in order, for at least so many samples. A child keeps their strengths along a chain."""
        repeats = -(-samples // len(self.draws))
        if repeats not in self._walks:
            self._walks[repeats] = _lay_out(self, repeats)
        return self._walks[repeats]

    def strengths(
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
        walk, membership = self.walk(MEMBERSHIP_SAMPLES), np.full((len(cells.sites), self.columns.shape[1]), np.nan)
        columns = self.columns[walk.draw]
        for batch, _, strengths in self.strengths(cells, np.flatnonzero(np.diff(cells.offsets) * columns.size), walk):
            has = (strengths > 0)[:, np.arange(len(columns))[:, None], columns] & (columns >= 0)
            membership[batch] = has.sum(axis=1) / (columns >= 0).sum(axis=0)
        return membership


def _lay_out(posterior: Posterior, repeats: int) -> Draws:
    draws, widths = posterior.draws, np.array([len(draw.labels) for draw in posterior.draws])
    width, models = int(widths.max()), [draw.for_kernels(posterior.poisson, posterior.paced) for draw in draws]
    rules = np.where(np.arange(width) < widths[:, None], FREE, FROZEN)
    rules[:, 0] = FROZEN
    index = np.repeat(np.arange(len(draws)), repeats)
    starts_chain = np.arange(len(index)) % (repeats * len(posterior.chains[0])) == 0
    sources = np.full((len(index), width), -1)
    for step in np.flatnonzero(~starts_chain):
        now, before = np.nonzero(draws[index[step]].labels[:, None] == draws[index[step - 1]].labels)
        sources[step, now] = before
    loadings = stack_padded([model.loadings for model in models], padded.py_func(width))
    return Draws(
        loadings=loadings,
        rough_loadings=np.maximum(loadings, LEAST_ADDED).astype(np.float32),
        noise=np.array([model.noise for model in models]),
        soft_noise=np.array([draw.softened().noise(posterior.poisson) for draw in draws]),
        factors=np.array([model.factors for model in models]),
        site_paces=np.array([model.site_paces for model in models]),
        pace_slopes=np.array([model.pace_slopes for model in models]),
        paced=posterior.paced,
        log_odds=stack_padded([model.log_odds for model in models], width),
        strength_shapes=stack_padded([model.strength_shapes for model in models], width),
        information=stack_padded([model.information for model in models], width),
        poisson=posterior.poisson,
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
