"""Timing whole commands, and printing the figures."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bnp_storage.tables.csv_out import write_csv

Rows = Iterator[dict[str, Any]]
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    """The peak memory of the largest process."""


# A child's peak memory counts its parent's at the fork, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
sys.exit(status)
"""


def timed(*words: object) -> Timing:
    done = subprocess.run([sys.executable, "-c", _METER, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stderr[-2000:]}")
    return Timing(*map(float, done.stdout.split()))


def command(*words: object) -> Timing:
    return timed(Path(sys.executable).with_name("bnp-dask"), *words)


def fit(model: str, data: Path, run: Path, *flags: object) -> tuple[Timing, dict[str, Any]]:
    timing = command("fit", model, data, "--out", run, "--overwrite", *flags)
    return timing, json.loads((run / "summary.json").read_text())


def median_fit(model: str, data: Path, run: Path, *flags: object) -> tuple[Timing, dict[str, Any]]:
    return sorted((fit(model, data, run, *flags) for _ in range(REPEATS)), key=lambda one: one[0].seconds)[REPEATS // 2]


def saved(table: pd.DataFrame, path: Path) -> Path:
    write_csv(path, table)
    return path


def deviance(observed: Any, mean: Any) -> float:
    """Mean Poisson deviance. Means are floored at 0.01, which spares methods that predict exact zeros."""
    observed, mean = np.asarray(observed, float), np.maximum(np.asarray(mean, float), 0.01)
    return float(2 * np.mean(xlogy(observed, observed / mean) - observed + mean))


def print_table(title: str, rows: Rows) -> None:
    """Markdown, a row as soon as it is measured."""
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(f'{v:.3g}' if isinstance(v, float) else str(v) for v in row.values())} |", flush=True)
