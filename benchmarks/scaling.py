"""Our own cost against the cohort's size, its shape and the number of workers."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import Timing, command, fit, saved, timed

import bnp_dask as bnp

Rows = Iterator[dict[str, Any]]
CURVES = ["--formula", "y1 + y2 ~ time + I(time**2)"]
FLAGS = {"patterns": [], "trajectories": CURVES}


def _cohort(model: str, size: int) -> pd.DataFrame:
    if model == "patterns":
        return bnp.simulate_patterns(size, 60, 8, missing=0.35, seed=4).counts
    return bnp.simulate_trajectories(size, 5, 5, separation=2, seed=4).visits


def _row(work: str, timing: Timing, note: str = "") -> dict[str, Any]:
    return {"Work": work, "Seconds": timing.seconds, "Peak GB": f"{timing.gigabytes:.2f}", "Note": note}


def _found(summary: dict[str, Any]) -> str:
    return f"K = {summary['n_components']}, {summary['rounds']} rounds in {summary['seconds']['rounds']:.1f} s"


def small(work: Path, scale: float) -> Rows:
    yield _row("`--help`", command("--help"))
    for model, size in (("trajectories", 150), ("patterns", max(60, int(500 * scale)))):
        timing, summary = fit(model, saved(_cohort(model, size), work / "data.csv"), work / model, *FLAGS[model])
        yield _row(f"Fit {model}, {size} subjects", timing, _found(summary))


def growth(work: Path, scale: float) -> Rows:
    for model, flags in FLAGS.items():
        for size in (int(100_000 * scale), int(1_000_000 * scale)):
            timing, summary = fit(model, saved(_cohort(model, size), work / "data.csv"), work / model, *flags)
            yield _row(f"Fit {model}, {size:,} subjects", timing, _found(summary))


def workers(work: Path, scale: float) -> Rows:
    for model, flags in FLAGS.items():
        data = saved(_cohort(model, size := int(1_000_000 * scale)), work / "data.csv")
        for count in (1, 2):
            timing, summary = fit(model, data, work / model, *flags, "--workers", count)
            yield _row(f"Fit {model}, {size:,} subjects, `--workers {count}`", timing, _found(summary))


def features(work: Path, scale: float) -> Rows:
    """Everything after a fit, on 50,000 subjects."""
    size = int(50_000 * scale)
    for model, flags in FLAGS.items():
        table, run, out = _cohort(model, size), work / model, work / "out.csv"
        data, earlier = (
            saved(table, work / "data.csv"),
            saved(table[table["subject"].cat.codes % 21 > 0], work / "earlier.csv"),
        )
        kind = "counts" if model == "patterns" else "visits"
        yield _row(
            f"Ingest {len(table):,} rows of {kind}", command("ingest", kind, data, "--out", work / kind, "--replace")
        )
        timing, cold = fit(model, earlier, run, *flags)
        yield _row(f"Fit {model}, cold", timing, f"the fit itself {cold['seconds']['fit']:.1f} s")
        timing, warm = fit(model, data, work / f"warm-{model}", *flags, "--warm", run)
        yield _row(f"Fit {model}, warm, 5% more subjects", timing, f"the fit itself {warm['seconds']['fit']:.1f} s")
        yield _row(f"Assign, {model}", command("assign", run, data, "--out", out))
        rows = saved(table.iloc[::10], work / "rows.csv")
        yield _row(f"Predict {len(table) // 10:,} rows, {model}", command("predict", run, rows, "--out", out))
        script = "import sys, bnp_dask, pandas; bnp_dask.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))"
        yield _row("The same from Python", timed(sys.executable, "-c", script, run, rows))
        yield _row(f"Report, {model}", command("report", run))
    yield _row("Plan, every task not yet reached", command("plan", work / "patterns", "--out", out))


def shapes(work: Path, scale: float) -> Rows:
    size = max(100, int(2000 * scale))
    wide = bnp.simulate_trajectories(size, 5, 3, seed=5).visits
    wide = wide.assign(**{f"x{i}": np.random.default_rng(i).normal(size=len(wide)).round(3) for i in range(28)})
    targets = " + ".join(f"y{i}" for i in range(1, 11))
    cases: dict[str, tuple[str, pd.DataFrame, list[str]]] = {
        "2,000 tasks, 95% missing": ("patterns", bnp.simulate_patterns(size, 2000, 3, missing=0.95, seed=5).counts, []),
        "counts in the thousands": ("patterns", bnp.simulate_patterns(size, 40, 3, scale=300, seed=5).counts, []),
        "100 sites, patterns": ("patterns", bnp.simulate_patterns(size, 40, 3, sites=100, seed=5).counts, []),
        "200 visits each": ("trajectories", bnp.simulate_trajectories(size, 200, 3, seed=5).visits, CURVES),
        "30 predictors": ("trajectories", wide, [CURVES[0], " + ".join([CURVES[1], *wide.columns[-28:]])]),
        "10 targets": (
            "trajectories",
            bnp.simulate_trajectories(size, 5, 3, targets=10, seed=5).visits,
            [CURVES[0], f"{targets} ~ time + I(time**2)"],
        ),
        "100 sites, trajectories": (
            "trajectories",
            bnp.simulate_trajectories(size, 5, 3, sites=100, seed=5).visits,
            CURVES,
        ),
    }
    for name, (model, table, flags) in cases.items():
        timing, summary = fit(model, saved(table, work / "data.csv"), work / model, *flags)
        yield _row(f"{size:,} subjects, 3 planted: {name}", timing, _found(summary))
