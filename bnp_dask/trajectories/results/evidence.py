"""The tables of every count that was fitted: its criteria, and its classes' sizes and curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnp_dask.privacy import is_few
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation import support
from bnp_dask.trajectories.evaluation.criteria import Criteria, criteria
from bnp_dask.trajectories.evaluation.ladder import several_bands
from bnp_dask.trajectories.evaluation.uncertainty import uncertainty_of
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.grouping import Grouping, group
from bnp_dask.trajectories.inference.search import Search, SearchState
from bnp_dask.trajectories.inference.state import Fits
from bnp_dask.trajectories.results.curves import keyed
from bnp_dask.trajectories.results.posterior import mean_curves
from bnp_dask.trajectories.results.setting import Setting

POINTS = 20


@dataclass(frozen=True)
class Rung:
    fits: Fits
    criteria: Criteria
    density: Density | None
    groups: Grouping
    """Which of its classes form one mode."""
    hidden: np.ndarray
    """The classes whose curves would describe a few subjects."""

    @property
    def sizes(self) -> np.ndarray:
        return self.fits.totals.counts[0]


def rung(ascent: Ascent, fits: Fits, row: Criteria, density: Density | None, has_indicators: bool) -> Rung:
    hidden = is_few(fits.totals.counts[0])
    if has_indicators:
        hidden |= support.measure_support(ascent, fits.expected, Grouping.one_each(fits.n_classes)).withheld.any(axis=1)
    groups = group(density, ascent.prior.anchors) if density else Grouping.one_each(1)
    return Rung(fits, row, density, groups, hidden)


def other_rungs(
    search: Search, state: SearchState, single: Ascent, one: Fits, has_indicators: bool, seed: int
) -> list[Rung]:
    whole, chosen, rungs = search.on(search.everyone, state.effects), search.best(state), []
    if chosen.n_classes > 1:
        row = criteria(single, one, uncertainty_of(single, one), seed)
        rungs.append(rung(single, one, row, None, False))
    for fits in several_bands(search, state).values():
        if fits is not chosen:
            density = search.density(fits, state.effects)
            rungs.append(rung(whole, fits, criteria(whole, fits), density, has_indicators))
    return rungs


def modes_of(chosen: Rung, others: list[Rung]) -> np.ndarray:
    """Each of a fixed count's classes' mode, in the best mixture of any count. One class too many can show a dip."""
    best = max([chosen, *others], key=lambda one: one.criteria["log_evidence"])
    if best is chosen:
        return chosen.groups.classes
    if best.density is None or chosen.density is None:
        return np.zeros(chosen.fits.n_classes, int)
    return best.groups.classes[best.density.densest(chosen.density.means)]


def evidence_tables(
    chosen: Rung, others: list[Rung], design: Design, setting: Setting, times: np.ndarray
) -> dict[str, pd.DataFrame]:
    rows, classes, curves, at = [], [], [], setting.predictors(times)
    for one in sorted([chosen, *others], key=lambda one: one.fits.n_classes):
        order, count, sizes = np.argsort(-one.sizes, kind="stable"), one.fits.n_classes, one.groups.total(one.sizes)
        distinct = one.groups.n_classes if one is chosen else int((~is_few(sizes)).sum())
        rows.append({"classes": count, "distinct": distinct, **one.criteria, "chosen": one is chosen})
        numbers, groups = 1 + np.arange(count), 1 + pd.factorize(one.groups.classes[order])[0]
        figures = {"size": one.sizes[order].round(1), "share": one.sizes[order] / one.sizes.sum()}
        classes.append(pd.DataFrame({"classes": count, "class": numbers, "group": groups, **figures}))
        shown, by_outcome = ~one.hidden[order], zip(design.outcomes, one.fits.expected.outcomes, strict=True)
        means = [mean_curves(outcome, own, at)[order[shown]] for outcome, own in by_outcome]
        keys = {"classes": [count], "class": numbers[shown], "target": design.recipe.targets}
        curves.append(keyed(setting, keys, times, mean=np.stack(means, axis=1)))
    return {
        "evidence": pd.DataFrame(rows).astype({"elbo": float}),
        "evidence_classes": pd.concat(classes, ignore_index=True),
        "evidence_curves": pd.concat(curves, ignore_index=True),
    }
