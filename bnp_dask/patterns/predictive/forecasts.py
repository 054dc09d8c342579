"""Forecasts of any child's counts, and the densities of those that came."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bnp_dask.numerics.reseeding import reseedable
from bnp_dask.patterns.model.cells import Cells, take_children
from bnp_dask.patterns.model.ladder import at_least, log_densities
from bnp_dask.patterns.predictive.outlook import Outlook, outlook_of
from bnp_dask.patterns.predictive.posterior import BATCH, Posterior
from bnp_dask.patterns.predictive.quantiles import count_quantiles
from bnp_dask.patterns.predictive.strengths import Draws, sample_rates
from bnp_dask.runs.run import INTERVAL

FORECAST_SAMPLES, COVARIATE_SAMPLES, POPULATION_SAMPLES = 120, 1500, 6000
"""The least numbers of samples of a child's strengths."""
SURPLUS_SAMPLES = 360
"""Among dozens of patterns a child's chain mixes slowly, and with fewer samples their means are measurably worse."""
GUESSED_SHARE = 0.15
"""A forecast is an extrapolation if this much of it comes from `Outlook.guessed`."""


@dataclass(frozen=True)
class Forecast:
    """Of counts, floor included. `quantiles` is (row, level)."""

    mean: np.ndarray
    quantiles: np.ndarray
    log_density: np.ndarray
    extrapolated: np.ndarray

    @classmethod
    def blank(cls, rows: int, levels: int) -> Forecast:
        return cls(np.zeros(rows), np.zeros((rows, levels)), np.full(rows, np.nan), np.zeros(rows, bool))


class Rows(NamedTuple):
    """What to forecast. Counts are above the floor."""

    children: np.ndarray
    tasks: np.ndarray
    counts: np.ndarray
    """To be scored, or negative."""
    censored: np.ndarray
    least: np.ndarray
    """What the count is known to reach."""


class Samples(NamedTuple):
    """Of a batch of rows, by (row, sample)."""

    means: np.ndarray
    dispersion: np.ndarray
    struggle: np.ndarray


class Forecaster:
    def __init__(self, posterior: Posterior, outlook: Outlook | None = None, samples: int | None = None) -> None:
        self.posterior, self.outlook = posterior, outlook or outlook_of(posterior)
        self._count = samples or (SURPLUS_SAMPLES if posterior.factors else FORECAST_SAMPLES)

    def forecast(
        self,
        cells: Cells,
        children: np.ndarray,
        tasks: np.ndarray,
        counts: np.ndarray | None = None,
        levels: Sequence[float] = INTERVAL,
        in_progress: np.ndarray | None = None,
        so_far: np.ndarray | None = None,
    ) -> Forecast:
        """For each row, a child of `cells` on one of the outlook's tasks. `counts` are scored, never conditioned on.

        A count `in_progress` is scored by the probability that the task takes more. With `so_far`, which `cells` must
        hold too, the forecast is of the total given that it is more.
        """
        encoding, none = self.posterior.encoding, np.zeros(len(tasks), int)
        censored = none > 0 if in_progress is None else in_progress
        scored = none - 1 if counts is None else np.nan_to_num(encoding.above_floor(counts, censored), nan=-1)
        least = none if so_far is None else encoding.above_floor(so_far, so_far >= 0)
        rows, out = Rows(children, tasks, scored.astype(int), censored, least), Forecast.blank(len(tasks), len(levels))
        unknown = np.diff(cells.offsets)[children] == 0
        self._fill(out, np.flatnonzero(~unknown), cells, rows, levels, self._count)
        if len(chosen := np.flatnonzero(unknown)):
            # Those who are alike get one answer, so it can afford many samples.
            kinds = np.column_stack([cells.sites, cells.covariates])[children[chosen]]
            _, first, site = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
            asked = np.array([children[chosen][first][site], *(column[chosen] for column in rows[1:])])
            distinct, inverse = np.unique(asked, axis=1, return_inverse=True)
            part, rows = (
                Forecast.blank(distinct.shape[1], len(levels)),
                Rows(*distinct)._replace(censored=distinct[3] > 0),
            )
            count = COVARIATE_SAMPLES if cells.covariates.shape[1] else POPULATION_SAMPLES
            self._fill(part, np.arange(len(part.mean)), cells, rows, levels, count)
            for name, values in vars(part).items():
                getattr(out, name)[chosen] = values[inverse]
        return Forecast(out.mean + encoding.floor, out.quantiles + encoding.floor, out.log_density, out.extrapolated)

    def waic(
        self, cells: Cells, children: np.ndarray, tasks: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each finished count's log density, and how much of it the fit owes to having seen that count.

        That is the relative variance of the density over the draws. The covariance of two independent samplings of the
        child's strengths gives it without their own noise.
        """
        finished, walk = np.zeros(len(tasks), bool), self.posterior.walk(FORECAST_SAMPLES)
        rows = Rows(children, tasks, self.posterior.encoding.above_floor(counts, finished), finished, finished)
        by_draw = np.zeros((2, len(tasks), len(self.posterior.draws)))
        for salt, out in enumerate(by_draw):
            for part, _, samples, _ in self._samples(np.arange(len(tasks)), cells, rows, walk, salt):
                each = self._log_densities(rows.counts[part], rows.censored[part], samples)
                out[part] = logsumexp(each.reshape(len(part), -1, walk.repeats), axis=2, b=1 / walk.repeats)
        density = logsumexp(by_draw, axis=(0, 2), b=0.5 / by_draw.shape[2])
        one, other = np.expm1(by_draw - density[:, None])
        return density, (one * other).mean(axis=1)

    def _samples(
        self, chosen: np.ndarray, cells: Cells, rows: Rows, walk: Draws, salt: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Samples, np.ndarray]]:
        """Batches of the chosen rows, with their seeds, their samples, and the share of their rate that is guessed."""
        chosen, outlook = chosen[np.argsort(rows.children[chosen], kind="stable")], self.outlook
        owners, step = rows.children[chosen], max(1, BATCH // len(walk.draw))
        noise = [np.ascontiguousarray(values[walk.draw].T) for values in (outlook.dispersion, outlook.struggle)]
        for batch, seeds, strengths in self.posterior.strengths(cells, np.unique(owners), walk, salt):
            first, last = np.searchsorted(owners, [batch[0], batch[-1] + 1])
            for start in range(first, last, step):
                part = chosen[start : min(start + step, last)]
                who, tasks = np.searchsorted(batch, rows.children[part]), rows.tasks[part].astype(np.int64)
                means, guessed = sample_rates(outlook.loadings, walk.draw, strengths, who, tasks), np.zeros(len(part))
                if outlook.guessed is not None:
                    guessed = sample_rates(outlook.guessed, walk.draw, strengths, who, tasks).sum(1) / means.sum(1)
                if len(self.posterior.site_sizes) > 1:
                    means *= outlook.scales[:, tasks, cells.sites[rows.children[part]]][walk.draw].T
                yield part, seeds[who], Samples(means, noise[0][tasks], noise[1][tasks]), guessed

    def _log_densities(self, counts: np.ndarray, censored: np.ndarray, samples: Samples) -> np.ndarray:
        """By (row, sample). Where `censored`, of this count or more."""
        repeated, poisson = np.repeat(counts.astype(np.int32), samples.means.shape[1]), self.posterior.poisson
        each = log_densities(repeated, *(values.ravel() for values in samples), poisson).reshape(samples.means.shape)
        means, dispersion, struggle = (values[censored] for values in samples)
        tail = at_least(counts[censored, None], means, dispersion, struggle, poisson)
        with np.errstate(divide="ignore"):  # Far out the tail underflows, and its first term stands for it.
            each[censored] = np.maximum(each[censored], np.log(tail))
        return each

    def _fill(
        self, out: Forecast, chosen: np.ndarray, cells: Cells, rows: Rows, levels: Sequence[float], count: int
    ) -> None:
        for part, seeds, samples, guessed in self._samples(chosen, cells, rows, self.posterior.walk(count)):
            least, out.extrapolated[part] = rows.least[part].astype(np.int64), guessed >= GUESSED_SHARE
            if (factors := self.posterior.factors) and count == self._count:
                # It knows neither the syllabus's new tasks nor what an extrapolation borrows.
                plain = np.flatnonzero(~out.extrapolated[part] & (rows.tasks[part] < len(factors.noise)))
                children, who = np.unique(rows.children[part[plain]], return_inverse=True)
                theirs = factors.forecast(take_children(cells, children), who, rows.tasks[part[plain]])
                samples.means[plain] *= (1 + theirs / samples.means[plain].mean(axis=1))[:, None] / 2
            out.mean[part], out.quantiles[part] = count_quantiles(
                *samples, self.posterior.poisson, least, np.array(levels), seeds, *reseedable()
            )
            if (seen := rows.counts[part] >= 0).any():
                scored = part[seen]
                counted = Samples(*(values[seen] for values in samples))
                each = self._log_densities(rows.counts[scored], rows.censored[scored], counted)
                out.log_density[scored] = logsumexp(each, axis=1, b=1 / each.shape[1])
