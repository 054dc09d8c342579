"""The simulated cohorts that several benchmarks share."""

import os

import pandas as pd

import bnp_dask as bnp

CURVES = "y1 + y2 ~ time + I(time**2)"
FLAGS = {"patterns": [], "trajectories": ["--formula", CURVES]}
VARIANTS = FLAGS | {"trajectories with random effects": [*FLAGS["trajectories"], "--random", "1 + time"]}


def wanted(cases: dict[str, list[str]]) -> dict[str, list[str]]:
    """BENCH_MODEL narrows a benchmark to patterns or trajectories."""
    return {name: flags for name, flags in cases.items() if name.startswith(os.environ.get("BENCH_MODEL", ""))}


def cohort_of(model: str, size: int, sites: int = 1) -> pd.DataFrame:
    if model == "patterns":
        return bnp.simulate_patterns(size, 60, 8, missing=0.35, sites=sites, seed=4).counts
    return bnp.simulate_trajectories(size, 5, 5, separation=2, sites=sites, seed=4).visits


def before_growth(table: pd.DataFrame) -> pd.DataFrame:
    """The cohort before it grew by 5%."""
    return table[table["subject"].cat.codes.astype(int) % 421 >= 20]
