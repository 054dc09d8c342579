"""Simulated learn units that depart from the patterns model, with their true patterns known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DEPARTURES = (
    "none",
    "power-law tails",
    "log-normal noise",
    "two modes in some tasks",
    "skewed pace",
    "a few very slow children",
    "sites' own scales",
    "typing errors",
    "all of these",
)
TASKS, SITES = 30, 4
AREAS, STEPS = 4, 6


@dataclass(frozen=True)
class Units:
    counts: pd.DataFrame
    loadings: pd.DataFrame
    members: pd.DataFrame


def simulate(size: int, patterns: int, departure: str, seed: int) -> Units:
    """Each pattern at least doubles six tasks. A child has done a stretch of the syllabus, less a few tasks."""
    rng, shape = np.random.default_rng([seed, DEPARTURES.index(departure), patterns]), (size, TASKS)

    def departs(name: str) -> bool:
        return departure in (name, "all of these")

    usual = np.exp(rng.uniform(np.log(4), np.log(40), TASKS))
    hard = rng.random((TASKS, patterns)).argsort(axis=0) < 6
    loadings = hard * usual[:, None] * rng.uniform(1.5, 4, hard.shape)
    members, sites = rng.random((size, patterns)) < rng.uniform(0.15, 0.35, patterns), rng.integers(SITES, size=size)
    rates = usual + (members * rng.lognormal(-0.05, 0.3, members.shape)) @ loadings.T
    rates *= rng.lognormal(0, 0.45, shape) if departs("log-normal noise") else rng.gamma(5, 1 / 5, shape)
    if departs("power-law tails"):
        rates *= np.where(rng.random(shape) < 0.08, 1 + 2 * rng.pareto(2.5, shape), 1)
    if departs("two modes in some tasks"):
        rates *= np.where(rng.random(shape) < 0.25 * (np.arange(TASKS) % 6 == 0), 5, 1)
    if departs("skewed pace"):
        rates *= rng.gamma(3, 1 / 3, (size, 1))
    if departs("a few very slow children"):
        rates *= np.where(rng.random((size, 1)) < 0.1, 3, 1)
    if departs("sites' own scales"):
        rates *= (rng.uniform(0.5, 2, (SITES, 1)) * rng.uniform(0.6, 1.6, (SITES, TASKS)))[sites]
    counts = 1 + rng.poisson(rates)
    if departs("typing errors"):
        counts = np.where(rng.random(shape) < 0.002, counts * rng.integers(50, 2000, shape), counts)
    ends = rng.uniform(0.6, 1.3, (size, 1)) * TASKS
    child, task = np.nonzero((np.arange(TASKS) < ends) & (rng.random(shape) > 0.15))
    names, ids = pd.Index([f"t{v:02}" for v in range(TASKS)]), pd.Index([f"c{n}" for n in range(size)])
    table = pd.DataFrame({"subject": ids[child], "task": names[task], "count": counts[child, task]})
    if departs("sites' own scales"):
        table["site"] = [f"site{site}" for site in sites[child]]
    return Units(table, pd.DataFrame(loadings, names), pd.DataFrame(members, ids))


def programs(size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Programs taught step by step until their time is up, so that those who struggle seldom reach the last steps.

    Returns the export, every cell's total with whether the child has the area's pattern or is slow, and the syllabus.
    """
    rng, shape = np.random.default_rng(seed), (size, AREAS, STEPS)
    has = (rng.random(shape[:2]) < 0.25) & (np.arange(AREAS) < 2)
    pace = rng.gamma(6, 1 / 6, size)
    rates = (
        pace[:, None, None] * rng.uniform(10, 20, shape[1:]) * (1 + 3 * has * rng.gamma(10, 0.1, has.shape))[..., None]
    )
    totals = 3 + rng.poisson(rates * rng.gamma(5, 1 / 5, shape))
    left = rng.integers(40, 170, has.shape)[..., None] - totals.cumsum(axis=2) + totals
    names = [f"area{area} step{step}" for area in range(AREAS) for step in range(STEPS)]
    cells = pd.DataFrame(
        {
            "subject": np.repeat([f"c{n}" for n in range(size)], len(names)),
            "task": names * size,
            "total": totals.ravel(),
            "struggles": np.repeat(has.ravel(), STEPS),
            "slow": np.repeat(pace > np.quantile(pace, 0.9), len(names)),
        }
    )
    export = cells[["subject", "task"]].assign(count=np.minimum(totals, left).ravel(), open=(totals > left).ravel())
    return export[left.ravel() > 0], cells, pd.DataFrame({"task": names, "area": [name[:5] for name in names]})
