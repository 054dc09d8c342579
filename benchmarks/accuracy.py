"""The patterns model against NMF and K-means: on planted cohorts, and on held-out cells of real data."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Rows, deviance
from peers import nmf
from scipy.optimize import linear_sum_assignment
from scipy.stats import poisson
from sklearn.cluster import KMeans

import bnp_dask as bnp

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
RANKS = (2, 3, 4, 6, 8, 12, 16)
PLANTED = 8


def hard_tasks(profiles: np.ndarray) -> np.ndarray:
    """(pattern, task): the tasks that stand above a pattern's median by a fifth of its highest."""
    above = profiles - np.median(profiles, axis=1, keepdims=True)
    return above > 0.2 * above.max(axis=1, keepdims=True)


def f1_scores(found: np.ndarray, planted: np.ndarray) -> list[float]:
    """A found pattern is a hit if its hard tasks reach the Jaccard threshold with a planted one's, one to one."""
    both = found.astype(int) @ planted.T.astype(int)
    jaccard = both / (found.sum(axis=1)[:, None] + planted.sum(axis=1) - both)
    hits = [(jaccard >= t)[linear_sum_assignment(jaccard >= t, maximize=True)].sum() for t in THRESHOLDS]
    return [2 * count / (len(found) + len(planted)) for count in hits]


def planted(work: Path, scale: float) -> Rows:
    """The peers are told the number of patterns; we are not. Each figure is the mean of two cohorts."""
    for missing in (0.0, 0.2, 0.4, 0.6):
        scores: dict[str, list[list[float]]] = {"bnp-dask": [], "NMF": [], "K-means": []}
        for seed in (1, 2):
            cohort = bnp.simulate_patterns(
                max(60, int(500 * scale)), 60, PLANTED, missing=missing, dispersion=3, seed=seed
            )
            ours = bnp.PatternModel(verbose=False).fit(cohort.counts).components_
            matrix = nmf.filled(cohort.counts)
            centres = KMeans(PLANTED, n_init=10, random_state=0).fit(matrix).cluster_centers_
            profiles = (
                ours["mean"].to_numpy().reshape(-1, 60),
                nmf.factorise(matrix, PLANTED)[1],
                centres - matrix.mean().to_numpy(),
            )
            for kept, found in zip(scores.values(), profiles, strict=True):
                kept.append(f1_scores(hard_tasks(found), cohort.loadings.to_numpy().T > 0))
        for method, kept in scores.items():
            means = {f"F1 at Jaccard {t}": f"{f1:.2f}" for t, f1 in zip(THRESHOLDS, np.mean(kept, axis=0), strict=True)}
            yield {"Missing": f"{missing:.0%}", "Method": method, **means}


def _peers(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each peer at the rank that suits the test cells best, which flatters it."""
    matrix = nmf.filled(train)
    rows, columns = matrix.index.get_indexer(test["subject"]), matrix.columns.get_indexer(test["task"])
    typical = matrix.mean().to_numpy()[columns]

    def best(fits: Iterator[np.ndarray]) -> np.ndarray:
        means = (np.where(rows >= 0, fitted[rows, columns], typical) for fitted in fits)
        return min(means, key=lambda mean: deviance(test["count"], mean))

    clusters = (KMeans(rank, n_init=3, random_state=0).fit(matrix) for rank in RANKS)
    return {
        "Task mean": typical,
        "K-means": best(model.cluster_centers_[model.labels_] for model in clusters),
        "NMF": best(np.matmul(*nmf.factorise(matrix, rank)) for rank in RANKS),
    }


def real_data(work: Path) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Every NAME.train.csv and NAME.test.csv in the folder that BENCH_DATA names."""
    paths = sorted(Path(os.environ.get("BENCH_DATA", work)).glob("*.train.csv"))
    if not paths:
        print("Skipping real data: set BENCH_DATA to a folder of NAME.train.csv and NAME.test.csv.", file=sys.stderr)
    for path in paths:
        name = path.name.removesuffix(".train.csv")
        yield name, pd.read_csv(path), pd.read_csv(path.with_name(f"{name}.test.csv"))


def real(work: Path, scale: float) -> Rows:
    for name, train, test in real_data(work):
        model = bnp.PatternModel(verbose=False).fit(train)
        ours, observed = model.predict(test), test["count"].to_numpy()
        results = {"bnp-dask": ours[["count_mean", "count_log_density", "count_lower", "count_upper"]].to_numpy().T}
        for method, mean in _peers(train, test).items():
            counts = poisson(np.maximum(mean, 0.01))
            results[method] = np.array([mean, counts.logpmf(observed), counts.ppf(0.05), counts.ppf(0.95)])
        for method, (mean, density, lower, upper) in results.items():
            covered = np.mean((lower <= observed) & (observed <= upper))
            figures = {
                "Deviance": f"{deviance(observed, mean):.2f}",
                "Log density": f"{density.mean():.2f}",
                "90% coverage": f"{covered:.2f}",
            }
            yield {"Data": name, "Method": method, **figures}
