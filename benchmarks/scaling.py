"""Our own cost against the cohort's size, its shape and the number of workers."""

import logging
import os
import re
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from cohorts import CURVES, FLAGS, VARIANTS, cohort_of, wanted
from distributed import LocalCluster
from measure import Rows, Timing, command, fit, saved

import bnp_dask as bnp
from bnp_dask.engine import dask_internals, local, sizing
from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.machine import LOOPBACK
from bnp_dask.models import MODELS
from bnp_dask.trajectories.families import FAMILIES
from bnp_storage.ingest import ingest
from bnp_storage.io.digests import digest_file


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


def ingests(work: Path, scale: float) -> Rows:
    """Of shuffled rows, which must be sorted."""
    rng = np.random.default_rng(0)

    def row(
        about: str, kind: str, size: int, each: int, columns: dict[str, Any], ending: str = "csv"
    ) -> dict[str, Any]:
        subjects, places = np.divmod(rng.permutation(rows := int(size * scale)), each)
        table = pd.DataFrame({"subject": subjects, "task" if kind == "counts" else "time": places})
        table = pd.concat([table, pd.DataFrame({name: draw(rows) for name, draw in columns.items()})], axis=1)
        (partial(saved, table) if ending == "csv" else table.to_parquet)(data := work / f"data.{ending}")
        return _row(f"{about}, {rows:,} rows", command("ingest", kind, data, "--out", work / f"{kind}-{size}"))

    def measures(count: int) -> dict[str, Any]:
        return {f"y{i}": lambda rows: rng.normal(size=rows).round(3) for i in range(count)}

    for size in (5_000_000, 50_000_000):
        yield row("Counts, CSV, 50 tasks a child", "counts", size, 50, {"count": partial(rng.poisson, 5)})
        yield row("Visits, CSV, 3 variables, 6 visits a subject", "visits", size, 6, measures(2))
    yield row("Visits, Parquet, 400 variables", "visits", 900_000, 6, measures(399), "parquet")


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
    """On two workers with Dask's own settings: with room for every shard, and then with room for hardly any."""
    size = int(1_000_000 * scale)
    for name, flags in wanted(VARIANTS).items():
        cohort, answers = _ingested(model := name.split()[0], size, work), set()
        for limit in (4, 0.8):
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
                timing, _ = fit(model, cohort, work / model, *flags, "--scheduler", cluster.scheduler_address)
                answers.add(digest_file(str(work / model / "members.csv")))
                row = {"Model": name, "Limit, GB": limit, "Seconds": timing.seconds}
                peak = max(client.run(_peak_gigabytes).values())
                yield row | {"A worker's peak, GB": f"{peak:.2f}", "Same answer": "yes" if len(answers) == 1 else "no"}


def rounds(work: Path, scale: float) -> Rows:
    """An empty round. The scheduler shares the driver's process, so that one's processor time is the serial part."""
    for count in (2, 8, 32, 64):
        if count * sizing.BASE_BYTES > dask_internals.memory_limit():
            return
        cohort = Cohort(sites_of(ingest("visits", cohort_of("trajectories", 4 * count), work / f"cohort-{count}")))
        with (
            patch.object(sizing, "BASE_BYTES", 0),  # These workers hold next to nothing.
            patch.object(local, "START_SECONDS", 180),
            local.local_cluster(count) as client,
            Engine(cohort, {POOLED: Home(OnCluster(client), str(work))}) as engine,
        ):
            engine.total(Resident.forget, shards := cohort.shards((4, 4)))
            start = np.array([time.perf_counter(), time.process_time()])
            for _ in range(40):
                engine.total(Resident.forget, shards)
            whole, serial = 1e3 * ([time.perf_counter(), time.process_time()] - start) / 40
            started = len(client.nthreads())
        yield {"Workers": started, "A round, ms": whole, "Serial, ms": serial, "Serial for each": serial / started}


def families_at_scale(work: Path, scale: float) -> Rows:
    """Default fits of three classes with a level and a slope. BENCH_FAMILIES names some."""
    for name in os.environ.get("BENCH_FAMILIES", " ".join(FAMILIES)).split():
        for size in (int(100_000 * scale), int(1_000_000 * scale)):
            cohort = bnp.simulate_trajectories(size, 5, 3, family=name, separation=4, random_sd=0.5, seed=6)
            data = saved(cohort.visits, work / "data.csv")
            timing, summary = fit("trajectories", data, work / "run", "--formula", f"{name}1 ~ time + I(time**2)")
            yield _row(f"Fit {name}, {size:,} subjects", timing, _found(summary))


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
