"""Whether reported patterns are real: false ones, recurrence, intervals, and the plans made from them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import learn_units
import numpy as np
import pandas as pd
from accuracy import real_data
from measure import Rows
from peers import nmf
from scipy.optimize import linear_sum_assignment

import bnp_dask as bnp

SEEDS = int(os.environ.get("BENCH_SEEDS", 20))
SIZES = [int(size) for size in os.environ.get("BENCH_SIZES", "150,600").split(",")]
SAME = 0.8


def _fit(counts: pd.DataFrame, **settings: object) -> bnp.PatternModel:
    return bnp.PatternModel(verbose=False, workers=1, **settings).fit(counts)


def _loadings(model: bnp.PatternModel, column: str = "mean") -> pd.DataFrame:
    return model.components_.pivot(index="task", columns="component", values=column)


def _pairs(one: pd.DataFrame, other: pd.DataFrame, scale: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The columns that are the same pattern, one to one."""
    units = [table.reindex(scale.index, fill_value=0).mul(scale, axis=0).to_numpy() for table in (one, other)]
    cosines = (units[0] / np.linalg.norm(units[0], axis=0)).T @ (units[1] / np.linalg.norm(units[1], axis=0))
    rows, columns = linear_sum_assignment(cosines, maximize=True)
    same = cosines[rows, columns] >= SAME
    return rows[same], columns[same]


def _scale(counts: pd.DataFrame) -> pd.Series:
    tasks = counts.groupby("task")["count"].agg(["size", "median"])
    return np.sqrt(tasks["size"] / (tasks["median"] + 1))


def _trial(size: int, patterns: int, departure: str, seed: int) -> tuple[int, int, float]:
    """False patterns, missed ones, and the F1 of the children's membership."""
    units = learn_units.simulate(size, patterns, departure, seed)
    model = _fit(units.counts, max_sweeps=120, chains=2)
    if not (patterns and model.n_components_):
        return model.n_components_, patterns, 0.0
    ours, theirs = _pairs(_loadings(model), units.loadings, _scale(units.counts))
    has = model.members_.set_index("subject").loc[units.members.index].filter(regex="^p_").to_numpy() > 0.5
    truth = units.members.to_numpy()
    f1 = 2 * (has[:, ours] & truth[:, theirs]).sum() / (has.sum() + truth.sum())
    return model.n_components_ - len(ours), patterns - len(ours), f1


def _share(flags: np.ndarray) -> str:
    return f"{np.mean(flags):.0%} of {len(flags)}"


def sets(work: Path, scale: float) -> Rows:
    for size in SIZES:
        yield from _sets(max(60, int(size * scale)))


def _sets(size: int) -> Rows:
    """Cohorts with no pattern, and a quarter as many with three."""
    results = {}
    with ProcessPoolExecutor(2) as pool:
        for departure in learn_units.DEPARTURES:
            results[departure] = [
                np.array(list(pool.map(partial(_trial, size, patterns, departure), range(seeds))))
                for patterns, seeds in ((0, SEEDS), (3, max(1, SEEDS // 4)))
            ]
    results["**all**"] = [np.vstack(parts) for parts in zip(*results.values(), strict=True)]
    for departure, (none, three) in results.items():
        yield {
            "Children": str(size),
            "Departure": departure,
            "No pattern: a false one": _share(none[:, 0] > 0),
            "Three: all found": _share(three[:, 1] == 0),
            "Three: a false one": _share(three[:, 0] > 0),
            "Membership F1": f"{np.median(three[:, 2]):.2f}",
        }


def _disjoint_halves(counts: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    side = counts["subject"].isin(counts["subject"].drop_duplicates().sample(frac=0.5, random_state=seed))
    return [counts[side], counts[~side]]


def _nine_tenths(counts: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    tenths = np.array_split(counts["subject"].drop_duplicates().sample(frac=1, random_state=seed).to_numpy(), 10)
    return [counts[~counts["subject"].isin(tenth)] for tenth in tenths[:2]]


def _recurring(
    counts: pd.DataFrame, divide: Callable[[pd.DataFrame, int], list[pd.DataFrame]], seed: int
) -> list[tuple[int, int]]:
    """For us, and for NMF told our count: the patterns of both fits, and those of them that the other has too."""
    parts = divide(counts, seed)
    ours = [_loadings(_fit(part, seed=2 * seed + side)) for side, part in enumerate(parts)]
    rank, matrices = max(1, round(np.mean([table.shape[1] for table in ours]))), map(nmf.filled, parts)
    theirs = [pd.DataFrame(nmf.factorise(matrix, rank)[1].T, matrix.columns) for matrix in matrices]
    return [
        (one.shape[1] + other.shape[1], 2 * len(_pairs(one, other, _scale(counts))[0])) for one, other in (ours, theirs)
    ]


def recurrence(work: Path, scale: float) -> Rows:
    pairs = max(1, SEEDS // 7)
    with ProcessPoolExecutor(2) as pool:
        for name, counts, _ in real_data(work):
            for overlap, divide in (
                ("each without another tenth", _nine_tenths),
                ("opposite halves", _disjoint_halves),
            ):
                ours, theirs = np.sum(list(pool.map(partial(_recurring, counts, divide), range(pairs))), axis=0)
                yield {
                    "Data": name,
                    "Two fits": overlap,
                    "Patterns in a fit": f"{ours[0] / 2 / pairs:.1f}",
                    "Recur": f"{ours[1] / max(ours[0], 1):.0%} of {ours[0]}",
                    "NMF: recur": f"{theirs[1] / theirs[0]:.0%} of {theirs[0]}",
                }


def _planned(size: int, seed: int) -> Iterator[tuple[str, pd.DataFrame]]:
    export, cells, syllabus = learn_units.programs(size, seed)
    model = _fit(export, floor=3, in_progress="open", max_sweeps=300)
    rows, bare = (model.plan(given).merge(cells) for given in (syllabus, None))
    going, late = rows["status"] == "in progress", "struggles and status == 'next' and task.str[-1] >= '4'"
    yield "In progress", rows[going]
    yield "In progress, the slowest tenth of children", rows[going & rows["slow"]]
    yield "Not begun", rows[~going]
    yield "A struggling child's last two steps", rows.query(late)
    yield "The same, with no syllabus", bare.query(late)


def plans(work: Path, scale: float) -> Rows:
    cohorts = [dict(_planned(max(100, int(600 * scale)), seed)) for seed in range(max(1, SEEDS // 4))]
    for name in cohorts[0]:
        rows = pd.concat(cohort[name] for cohort in cohorts)
        yield {
            "Tasks": name,
            "Rows": f"{len(rows):,}",
            "Forecast over outcome": f"{rows['expected'].sum() / rows['total'].sum():.2f}",
            "90% coverage": f"{rows['total'].between(rows['lower'], rows['upper']).mean():.0%}",
            "Marked as extrapolation": f"{(rows['basis'] == 'extrapolation').mean():.0%}",
        }


def intervals(work: Path, scale: float) -> Rows:
    """The planted loadings and prevalences inside their 95% intervals."""
    for size in (1000, 30_000):
        loadings, shares = [], []
        for seed in range(max(1, SEEDS // 4)):
            prevalence = [0.15, 0.2, 0.25, 0.3, 0.35, 0.4]
            cohort = bnp.simulate_patterns(max(100, int(size * scale)), 40, 6, prevalence=prevalence, seed=seed)
            model = _fit(cohort.counts, max_sweeps=300)
            ours, theirs = _pairs(_loadings(model), cohort.loadings, _scale(cohort.counts))
            truth, table = cohort.loadings.to_numpy()[:, theirs], model.patterns_.iloc[ours]
            lower, upper = (_loadings(model, end).to_numpy()[:, ours] for end in ("lower", "upper"))
            loadings += ((lower <= truth) & (truth <= upper))[truth > 0].tolist()
            planted = np.array(prevalence)[theirs]
            shares += ((table["prevalence_lower"] <= planted) & (planted <= table["prevalence_upper"])).tolist()
        yield {"Children": f"{size:,}", "Loadings": _share(np.array(loadings)), "Prevalences": _share(np.array(shares))}
