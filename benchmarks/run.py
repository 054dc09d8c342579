"""Print the benchmarks as Markdown tables: run.py [--scale FRACTION] [NAME ...]"""

import argparse
import tempfile
from pathlib import Path

import accuracy
import classes
import explaining
import features
import kernels
import scaling
import sets
import versus
from measure import command, print_table

import bnp_dask as bnp
from bnp_dask.trajectories.families import FAMILIES

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        versus.nmf,
        versus.flexmix,
        versus.flexmix_counts,
        versus.glmer,
        versus.released,
        versus.bayes_traj,
        scaling.small,
        scaling.growth,
        scaling.ingests,
        scaling.workers,
        scaling.memory,
        scaling.rounds,
        scaling.families_at_scale,
        features.features,
        features.families,
        features.explanations,
        features.refits,
        features.nights,
        scaling.shapes,
        accuracy.planted,
        accuracy.real,
        sets.sets,
        sets.recurrence,
        sets.plans,
        sets.intervals,
        classes.classes,
        classes.measures,
        classes.limits,
        explaining.coverage,
        explaining.references,
        explaining.risks,
        kernels.costs,
    )
}
TIMED = 0.01
"""The least scale whose times mean anything."""


def compile_kernels(work: Path) -> None:
    command("simulate", "patterns", "--subjects", 30, "--tasks", 6, "--out", work / "warm-up.csv")
    command("fit", "patterns", work / "warm-up.csv", "--max-sweeps", 120, "--chains", 1, "--out", work / "warm-up")
    command("simulate", "trajectories", "--subjects", 30, "--out", work / "visits.csv")
    command("fit", "trajectories", work / "visits.csv", "--formula", "y1 ~ time", "--out", work / "curves")
    every = bnp.simulate_trajectories(30, 3, 1, family=list(FAMILIES))
    bnp.TrajectoryModel(every.formula, family={f"{name}1": name for name in FAMILIES}, components=1, verbose=False).fit(
        every.visits
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of: {', '.join(BENCHMARKS)}.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies every cohort's size.")
    arguments = parser.parse_args()
    for number, name in enumerate(arguments.names or BENCHMARKS):
        with tempfile.TemporaryDirectory() as folder:
            if number == 0 and arguments.scale >= TIMED:
                compile_kernels(Path(folder))
            print_table(name, BENCHMARKS[name](Path(folder), arguments.scale))
