"""Our own cost against the cohort's size, its shape and the number of workers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohorts import CURVES, FLAGS, cohort_of
from measure import Rows, Timing, command, fit, saved

import bnp_dask as bnp


def _row(work: str, timing: Timing, note: str = "") -> dict[str, Any]:
    return {"Work": work, "Seconds": timing.seconds, "Peak GB": f"{timing.gigabytes:.2f}", "Note": note}


def _found(summary: dict[str, Any]) -> str:
    return f"K = {summary['n_components']}, {summary['rounds']} rounds in {summary['seconds']['rounds']:.1f} s"


def small(work: Path, scale: float) -> Rows:
    yield _row("`--help`", command("--help"))
    for model, size in (("trajectories", 150), ("patterns", max(60, int(500 * scale)))):
        timing, summary = fit(model, saved(cohort_of(model, size), work / "data.csv"), work / model, *FLAGS[model])
        yield _row(f"Fit {model}, {size} subjects", timing, _found(summary))


def growth(work: Path, scale: float) -> Rows:
    for model, flags in FLAGS.items():
        for size in (int(100_000 * scale), int(1_000_000 * scale)):
            timing, summary = fit(model, saved(cohort_of(model, size), work / "data.csv"), work / model, *flags)
            yield _row(f"Fit {model}, {size:,} subjects", timing, _found(summary))


def workers(work: Path, scale: float) -> Rows:
    for model, flags in FLAGS.items():
        data = saved(cohort_of(model, size := int(1_000_000 * scale)), work / "data.csv")
        for count in (1, 2):
            timing, summary = fit(model, data, work / model, *flags, "--workers", count)
            yield _row(f"Fit {model}, {size:,} subjects, `--workers {count}`", timing, _found(summary))


def shapes(work: Path, scale: float) -> Rows:
    size = max(100, int(2000 * scale))
    wide = bnp.simulate_trajectories(size, 5, 3, seed=5).visits
    wide = wide.assign(**{f"x{i}": np.random.default_rng(i).normal(size=len(wide)).round(3) for i in range(28)})
    targets = " + ".join(f"y{i}" for i in range(1, 11))
    cases: dict[str, tuple[str, pd.DataFrame, list[str]]] = {
        "2,000 tasks, 95% missing": ("patterns", bnp.simulate_patterns(size, 2000, 3, missing=0.95, seed=5).counts, []),
        "counts in the thousands": ("patterns", bnp.simulate_patterns(size, 40, 3, scale=300, seed=5).counts, []),
        "100 sites, patterns": ("patterns", bnp.simulate_patterns(size, 40, 3, sites=100, seed=5).counts, []),
        "200 visits each": (
            "trajectories",
            bnp.simulate_trajectories(size, 200, 3, seed=5).visits,
            FLAGS["trajectories"],
        ),
        "30 predictors": ("trajectories", wide, ["--formula", " + ".join([CURVES, *wide.columns[-28:]])]),
        "10 targets": (
            "trajectories",
            bnp.simulate_trajectories(size, 5, 3, targets=10, seed=5).visits,
            ["--formula", f"{targets} ~ time + I(time**2)"],
        ),
        "100 sites, trajectories": (
            "trajectories",
            bnp.simulate_trajectories(size, 5, 3, sites=100, seed=5).visits,
            FLAGS["trajectories"],
        ),
    }
    for name, (model, table, flags) in cases.items():
        timing, summary = fit(model, saved(table, work / "data.csv"), work / model, *flags)
        yield _row(f"{size:,} subjects, 3 planted: {name}", timing, _found(summary))
