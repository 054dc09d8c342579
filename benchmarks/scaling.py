"""Our own cost against the cohort's size, its shape and the number of workers."""

import logging
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohorts import CURVES, FLAGS, VARIANTS, cohort_of, wanted
from distributed import LocalCluster
from measure import Rows, Timing, command, fit, saved

import bnp_dask as bnp
from bnp_dask.machine import LOOPBACK
from bnp_dask.models import MODELS
from bnp_storage.ingest import ingest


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
    for model, flags in wanted(FLAGS).items():
        for size in (int(100_000 * scale), int(1_000_000 * scale)):
            patterns = model == "patterns"
            table = bnp.simulate_patterns(size, 100, 12, missing=0.37).counts if patterns else cohort_of(model, size)
            timing, summary = fit(model, saved(table, work / "data.csv"), work / model, *flags)
            yield _row(f"Fit {model}, {size:,} subjects, {len(table):,} rows", timing, _found(summary))


def workers(work: Path, scale: float) -> Rows:
    size = int(1_000_000 * scale)
    for name, flags in wanted(VARIANTS).items():
        cohort = _ingested(model := name.split()[0], size, work)
        one, two = (fit(model, cohort, work / model, *flags, "--workers", count)[1] for count in (1, 2))
        alone, shared = (summary["seconds"]["rounds"] for summary in (one, two))
        yield {"Model": name, "One worker, s": alone, "Two workers, s": shared, "Ratio": f"{alone / shared:.2f}×"}


def _ingested(model: str, size: int, work: Path) -> Path:
    if not (cohort := work / f"cohort-{model}").exists():
        ingest(MODELS[model].kind, cohort_of(model, size), cohort)
    return cohort


def memory(work: Path, scale: float) -> Rows:
    """On two workers with Dask's own settings: first with too low a limit, then with the one that we ask for."""
    size = int(1_000_000 * scale)
    for name, flags in wanted(VARIANTS).items():
        cohort, limit = _ingested(model := name.split()[0], size, work), 0.5
        while True:
            with (
                LocalCluster(
                    n_workers=2,
                    threads_per_worker=1,
                    memory_limit=f"{limit}GB",
                    host=LOOPBACK,
                    protocol="tcp",
                    dashboard_address=f"{LOOPBACK}:0",
                    worker_dashboard_address=f"{LOOPBACK}:0",
                    silence_logs=logging.ERROR,
                ) as cluster,
                cluster.get_client() as client,
            ):
                row, start = {"Model": name, "Limit, GB": limit}, time.perf_counter()
                try:
                    fit(model, cohort, work / model, *flags, "--scheduler", cluster.scheduler_address)
                except RuntimeError as error:
                    limit = float(re.findall(r"limit of about ([\d.]+) GB", str(error))[0])
                    yield row | {"Seconds": time.perf_counter() - start, "Outcome": f"Refused: needs {limit} GB"}
                    continue
                seconds, peak = time.perf_counter() - start, max(client.run(_peak_gigabytes).values())
                yield row | {"Seconds": seconds, "Outcome": f"Finished; a worker's peak was {peak:.2f} GB"}
                break


def _peak_gigabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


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
        if model not in wanted(FLAGS):
            continue
        timing, summary = fit(model, saved(table, work / "data.csv"), work / model, *flags)
        yield _row(f"{size:,} subjects, 3 planted: {name}", timing, _found(summary))
