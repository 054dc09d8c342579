"""The fitted model, and the one path from a child's cells to their patterns and forecasts."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import betainc, gammainc, logsumexp

from bnp_dask.engine.shards import stream
from bnp_dask.patterns.model import count_kernels, kernels
from bnp_dask.patterns.model.encoding import Coding, take_children
from bnp_dask.patterns.model.kernels import Cells
from bnp_dask.patterns.model.state import Parameters
from bnp_dask.patterns.results import forecast_kernels
from bnp_dask.patterns.results.forecast_kernels import count_quantiles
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
    coding: Coding
    poisson: bool
    chains: list[list[Parameters]]
    columns: np.ndarray
    """(draw, reported pattern): its column in that draw, or -1."""

    @cached_property
    def draws(self) -> list[Parameters]:
        return [draw for chain in self.chains for draw in chain]

    def to_dataset(self) -> xr.Dataset:
        width = max(len(draw.labels) for draw in self.draws)
        stacked = {
            name: _stack([getattr(d, name) for d in self.draws], width) for name in ("prevalence", "users", "labels")
        }
        names = list(self.draws[0].hyper)
        return xr.Dataset(
            {
                "loadings": (("sample", "task", "column"), _stack([d.loadings for d in self.draws], width)),
                **{name: (("sample", "column"), values) for name, values in stacked.items()},
                "dispersion": (("sample", "task"), np.array([d.dispersion for d in self.draws])),
                "task_rates": (("sample", "task"), np.array([d.task_rates for d in self.draws])),
                "hyper": (("sample", "name"), np.array([[d.hyper[name] for name in names] for d in self.draws])),
                "tops": ("task", self.coding.tops),
                "columns": (("sample", "reported"), self.columns),
            },
            attrs={
                "tasks": self.coding.tasks,
                "floor": self.coding.floor,
                "poisson": self.poisson,
                "chains": len(self.chains),
                "names": names,
            },
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        node = tree["draws"]
        stored, draws = {str(name): values.to_numpy() for name, values in node.data_vars.items()}, []
        for i, users in enumerate(stored["users"]):
            fields: dict[str, Any] = {
                name: stored[name][i]
                for name in ("loadings", "prevalence", "users", "labels", "dispersion", "task_rates")
            }
            hyper = dict(zip(node.attrs["names"], stored["hyper"][i].tolist(), strict=True))
            draws.append(Parameters(**fields, hyper=hyper).select(np.flatnonzero(users)))
        length = len(draws) // node.attrs["chains"]
        chains = [draws[start : start + length] for start in range(0, len(draws), length)]
        coding = Coding(node.attrs["tasks"], node.attrs["floor"], stored["tops"])
        return cls(coding, node.attrs["poisson"], chains, stored["columns"])

    @cached_property
    def _walks(self) -> dict[int, forecast_kernels.Draws]:
        return {}

    def _walk(self, samples: int) -> forecast_kernels.Draws:
        """The draws in order. A child keeps their strengths from one to the next within a chain."""
        repeats = -(-samples // len(self.draws))
        if repeats not in self._walks:
            width = max(len(draw.labels) for draw in self.draws)
            models = [draw.for_kernels(self.poisson) for draw in self.draws]
            index = np.repeat(np.arange(len(models)), repeats)
            rules = np.full((len(models), width), kernels.FROZEN)
            sources, sweeps = np.full((len(index), width), -1), np.ones(len(index), np.int64)
            for row, draw in zip(rules, self.draws, strict=True):
                row[1 : len(draw.labels)] = kernels.FREE
            for step, d in enumerate(index):
                if step % (repeats * len(self.chains[0])) == 0:
                    sweeps[step] = BURN_IN
                else:
                    now, before = np.nonzero(self.draws[d].labels[:, None] == self.draws[index[step - 1]].labels)
                    sources[step, now] = before
            by_column: dict[str, Any] = {
                name: _stack([getattr(model, name) for model in models], width)
                for name in ("log_odds", "strength_shapes", "information")
            }
            by_column["loadings"] = _stack([model.loadings for model in models], kernels.padded.py_func(width))
            by_draw = {**by_column, "dispersion": np.array([model.dispersion for model in models]), "rules": rules}
            self._walks[repeats] = forecast_kernels.Draws(
                **by_draw, poisson=self.poisson, repeats=repeats, draw=index, sources=sources, sweeps=sweeps
            )
        return self._walks[repeats]

    def _strengths(
        self, cells: Cells, children: np.ndarray, walk: forecast_kernels.Draws, salt: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of children, their seeds, and their strengths by (child, sample, column)."""
        size = max(1, BATCH // walk.sources.size)
        for start in range(0, len(children), size):
            batch = children[start : start + size]
            chosen = take_children(cells, batch)
            seeds = _seeds(chosen) + np.uint64(salt << 32)
            yield batch, seeds, forecast_kernels.infer_strengths(chosen, walk, seeds, *reseedable())

    def membership(self, cells: Cells) -> np.ndarray:
        """(child, reported pattern): the chance of having it, over the draws in which it is present.

        NaN for a child with no cell.
        """
        walk = self._walk(MEMBERSHIP_SAMPLES)
        columns, chances = self.columns[walk.draw], np.zeros((len(cells.offsets) - 1, self.columns.shape[1]))
        for batch, _, strengths in self._strengths(cells, np.arange(len(chances)), walk):
            has = (strengths > 0)[:, np.arange(len(columns))[:, None], columns] & (columns >= 0)
            chances[batch] = has.sum(axis=1) / (columns >= 0).sum(axis=0)
        return np.where(np.diff(cells.offsets)[:, None] > 0, chances, np.nan)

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

        A count `in_progress` is scored by the chance that the task takes more.
        """
        out = Forecast(np.zeros(len(tasks)), np.zeros((len(tasks), len(levels))), np.full(len(tasks), np.nan))
        censored = np.zeros(len(tasks), bool) if in_progress is None else in_progress
        scored = np.full(len(tasks), np.nan) if counts is None else self.coding.above_floor(counts, censored)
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
        return Forecast(out.mean + self.coding.floor, out.quantiles + self.coding.floor, log_density)

    def waic(
        self, cells: Cells, children: np.ndarray, tasks: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each finished count's log density, and how much of it the fit owes to having seen that count.

        That is the relative variance of the density over the draws. The covariance of two independent samplings of the
        child's strengths gives it without their own noise.
        """
        rows = Rows(children, tasks, counts - self.coding.floor, np.zeros(len(tasks), bool))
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
        self, chosen: np.ndarray, cells: Cells, rows: Rows, walk: forecast_kernels.Draws, salt: int = 0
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
                yield part, seeds[who], forecast_kernels.sample_rates(walk, strengths, who, tasks), dispersions[tasks]

    def _log_densities(
        self, counts: np.ndarray, censored: np.ndarray, rates: np.ndarray, dispersion: np.ndarray
    ) -> np.ndarray:
        """By (row, sample). Where `censored`, of this count or more."""
        repeated = np.repeat(counts.astype(np.int32), rates.shape[1])
        each = count_kernels.log_densities(repeated, rates.ravel(), dispersion.ravel(), self.poisson)
        each = each.reshape(rates.shape)
        least, rate, r = counts[censored, None], rates[censored], dispersion[censored]
        tail = np.where(least > 0, gammainc(least, rate) if self.poisson else betainc(least, r, rate / (rate + r)), 1)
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


def _stack(arrays: list[np.ndarray], width: int) -> np.ndarray:
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], width), arrays[0].dtype)
    for row, values in zip(stacked, arrays, strict=True):
        row[..., : values.shape[-1]] = values
    return stacked


def _seeds(cells: Cells) -> np.ndarray:
    """A hash of each child's cells, so that the same record always gets the same answer."""
    words = (cells.tasks.astype(np.uint64) << 33 | cells.counts.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    running = np.append(np.uint64(0), np.cumsum(words ^ words >> 29))
    return np.diff(running[cells.offsets])


def reseedable() -> tuple[np.ndarray, np.random.Generator]:
    """A generator, and a view of its four words of state through which a kernel can reseed it."""
    rng = stream(0)
    return np.ctypeslib.as_array((ctypes.c_uint64 * 4).from_address(rng.bit_generator.ctypes.state_address)), rng
