"""Timing whole commands, and printing the figures."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bnp_storage.csv_out import write_csv


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    """The peak memory of the largest process."""
    output: str


def timed(*words: object) -> Timing:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{words} failed:\n{output[-2000:]}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss / 1e6, output)


def command(*words: object) -> Timing:
    return timed(Path(sys.executable).with_name("bnp-dask"), *words)


def fit(model: str, data: Path, run: Path, *flags: object) -> tuple[Timing, dict[str, Any]]:
    timing = command("fit", model, data, "--out", run, "--overwrite", *flags)
    return timing, json.loads((run / "summary.json").read_text())


def saved(table: pd.DataFrame, path: Path) -> Path:
    write_csv(path, table)
    return path


def deviance(observed: Any, mean: Any) -> float:
    """Mean Poisson deviance. Means are floored at 0.01, which spares methods that predict exact zeros."""
    observed, mean = np.asarray(observed, float), np.maximum(np.asarray(mean, float), 0.01)
    return float(2 * np.mean(xlogy(observed, observed / mean) - observed + mean))


def print_table(title: str, rows: Iterable[dict[str, Any]]) -> None:
    """Markdown, a row as soon as it is measured."""
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(f'{v:.3g}' if isinstance(v, float) else str(v) for v in row.values())} |", flush=True)
