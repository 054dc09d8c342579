"""Whole commands side by side with the peers, on the same simulated files."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import installs
import numpy as np
import pandas as pd
from cohorts import CURVES
from measure import REPEATS, Rows, command, deviance, median_fit, saved, timed
from sklearn.metrics import adjusted_rand_score

import bnp_dask as bnp
from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.parameters import initial_parameters
from bnp_dask.patterns.model.priors import Priors, default_hyperpriors
from bnp_dask.patterns.predictive.forecasts import Forecaster
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.simulate import STRENGTH_SHAPE, SimulatedPatterns

DEFAULT_ITERATIONS = 100
DISPERSION = 4


def _row(work: str, peer: str, ours: float, theirs: float, accuracy: str, peers_accuracy: str) -> dict[str, Any]:
    times = {"Ours, s": ours, "Peer, s": f"{theirs:.3g}", "Ratio": f"{theirs / ours:.1f}×"}
    return {"Work": work, "Peer": peer, **times, "Our accuracy": accuracy, "Peer's": peers_accuracy}


def _agreement(members: Path, classes: pd.Series) -> str:
    found = pd.read_csv(members).set_index("subject")["component"].loc[classes.index]
    return f"K = {found.nunique()}, ARI {adjusted_rand_score(classes, found):.3f}"


def _ideal_means(cohort: SimulatedPatterns, held: np.ndarray, children: int) -> np.ndarray:
    """The first children's held-out cells, forecast with the planted parameters. No method does better on average."""
    owners, tasks = (cohort.counts[name].cat.codes.to_numpy(np.int32) for name in ("subject", "task"))
    given, asked = (owners < children) & ~held, (owners < children) & held
    offsets, size = np.searchsorted(owners[given], np.arange(children + 1)), given.sum()
    counts = cohort.counts["count"].to_numpy(np.int32)[given]
    cells = Cells(offsets, np.zeros(children, int), np.zeros((children, 0)), tasks[given], counts, np.zeros(size, bool))
    priors = Priors(default_hyperpriors(1), poisson=False, background=True)
    truth = initial_parameters(priors, cohort.background, 1).extend(cohort.loadings.to_numpy())
    truth = truth.replace(
        prevalence=np.append(1, cohort.members.mean()),
        dispersion=np.full(len(cohort.background), float(DISPERSION)),
        struggle=np.full(len(cohort.background), 1e-12),
        hyper=truth.hyper | {"strength_shape": float(STRENGTH_SHAPE), "level_shape": 1e6},
    )
    encoding = CountEncoding(list(cohort.loadings.index), [""], 0)
    planted = Posterior(encoding, False, True, np.ones(1), [[truth] * 1000], np.zeros((1000, 0), int))
    return Forecaster(planted).forecast(cells, owners[asked], tasks[asked], levels=(0.5,)).mean


def nmf(work: Path, scale: float) -> Rows:
    size = int(100_000 * scale)
    cohort = bnp.simulate_patterns(size, 100, 12, missing=0.3, dispersion=DISPERSION, seed=1)
    counts = cohort.counts
    held = np.random.default_rng(0).random(len(counts)) < 0.1
    train, test = saved(counts[~held], work / "train.csv"), saved(counts[held], work / "test.csv")
    ours, summary = median_fit("patterns", train, work / "run", *["--max-sweeps", 120] * (size < 1000))
    command("predict", work / "run", test, "--out", work / "ours.csv")
    theirs = timed(sys.executable, installs.SCRIPTS / "nmf.py", train, test, work / "nmf.npz", 4, 8, 12, 16, 20)
    observed = counts["count"][held]
    means = pd.read_csv(work / "ours.csv")["count_mean"]
    mine, ideal = deviance(observed, means), _ideal_means(cohort, held, min(size, 10_000))
    excess = deviance(observed[: len(ideal)], means[: len(ideal)]) / deviance(observed[: len(ideal)], ideal) - 1
    best = min(deviance(observed, mean) for mean in np.load(work / "nmf.npz").values())
    accuracy = f"K = {summary['n_components']}, deviance {mine:.2f} ({mine / best:.2f}×), {excess:.1%} above the ideal"
    yield _row(
        f"Patterns, {size:,} × 100, 12 planted",
        "NMF at 5 ranks",
        ours.seconds,
        theirs.seconds,
        accuracy,
        f"best deviance {best:.2f}",
    )


def flexmix(work: Path, scale: float) -> Rows:
    if not (rscript := installs.rscript()):
        return
    cohort = bnp.simulate_trajectories(size := int(100_000 * scale), 5, 5, separation=2, seed=2)
    data = saved(cohort.visits, work / "visits.csv")
    ours, _ = median_fit("trajectories", data, work / "run", "--formula", CURVES)
    theirs = timed(rscript, installs.SCRIPTS / "flexmix.R", data, work / "flexmix.csv", 5)
    agreement = (_agreement(path, cohort.classes) for path in (work / "run/members.csv", work / "flexmix.csv"))
    yield _row(
        f"Trajectories, {size:,} × 5 visits, 5 classes", "flexmix, told K", ours.seconds, theirs.seconds, *agreement
    )


def flexmix_counts(work: Path, scale: float) -> Rows:
    if not (rscript := installs.rscript()):
        return
    cohort = bnp.simulate_trajectories(size := int(100_000 * scale), 5, 3, family="poisson", seed=2)
    data, flags = saved(cohort.visits, work / "visits.csv"), ["--family", "poisson", "--random", "none"]
    ours, _ = median_fit("trajectories", data, work / "run", "--formula", cohort.formula, *flags)
    theirs = timed(rscript, installs.SCRIPTS / "flexmix_counts.R", data, work / "flexmix.csv", 3)
    agreement = (_agreement(path, cohort.classes) for path in (work / "run/members.csv", work / "flexmix.csv"))
    yield _row(f"Poisson counts, {size:,}, 3 classes", "flexmix, told K", ours.seconds, theirs.seconds, *agreement)


def glmer(work: Path, scale: float) -> Rows:
    """At 50,000 and 100,000 subjects `glmer` gave up with an infinite likelihood."""
    if not (rscript := installs.rscript()):
        return
    visits, rng = bnp.simulate_trajectories(size := int(20_000 * scale), 5, 1, seed=2).visits, np.random.default_rng(2)
    line = 0.4 * visits["time"] - 0.8 + rng.normal(0, 1.5, size)[visits["subject"].cat.codes]
    visits = visits[["subject", "time"]].assign(binary1=(rng.logistic(size=len(line)) < line).astype(int))
    data, flags = saved(visits, work / "visits.csv"), ["--random", "1", "--components", 1]
    ours, summary = median_fit("trajectories", data, work / "run", "--formula", "binary1 ~ time", *flags)
    theirs = timed(rscript, installs.SCRIPTS / "glmer.R", data, work / "glmer.txt")
    found = (f"log likelihood {v:.1f}" for v in (summary["log_likelihood"], float((work / "glmer.txt").read_text())))
    yield _row(f"Binary, {size:,}, a random intercept", "`glmer`, 9 nodes", ours.seconds, theirs.seconds, *found)


def released(work: Path, scale: float) -> Rows:
    """Against the first release, by turns. Its first run compiles, and is left out."""
    if not (code := installs.first_release()):
        return
    small = saved(bnp.simulate_trajectories(150, 5, 5, seed=2).visits, work / "visits.csv")
    cases = {"Trajectories, 150 subjects": ["trajectories", small, "--formula", CURVES]}
    if (real := Path(os.environ.get("BENCH_DATA", work)) / "assist09.train.csv").exists():
        cases["Patterns, assist09"] = ["patterns", real]
    paths = [str(code / part) for part in ("", "storage", "flows")]
    old = [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}; from bnp_dask.cli import main; main()"]
    for name, words in cases.items():
        runs = [work / f"{words[0]}-{which}" for which in ("now", "then")]
        now, then = (["fit", *words, "--overwrite", "--out", run] for run in runs)
        times = [(command(*now).seconds, timed(*old, *then).seconds) for _ in range(1 + REPEATS)]
        counts = (f"K = {json.loads((run / 'summary.json').read_text())['n_components']}" for run in runs)
        yield _row(name, "Version 0.1.0", *np.median(times[1:], axis=0).tolist(), *counts)


def bayes_traj(work: Path, scale: float) -> Rows:
    """Its whole fit is projected from runs of one and of three iterations."""
    if not (programs := installs.bayes_traj()):
        return
    size = int(20_000 * scale)
    kinds: dict[str, tuple[dict[str, Any], list[str], list[str]]] = {
        "plain": ({}, [], []),
        "random effects": ({"random_sd": 0.7}, ["--random", "1 + time"], ["--ranefs", "intercept,time"]),
        "a binary target": ({"binary": 1}, [], []),
    }
    for name, (planted, our_flags, their_flags) in kinds.items():
        cohort = bnp.simulate_trajectories(size, 5, 5, seed=3, **planted)
        data = saved(cohort.visits.assign(intercept=1.0, time2=cohort.visits["time"] ** 2), work / "visits.csv")
        targets = list(cohort.visits.filter(regex=r"^[yb]\d"))
        ours, _ = median_fit(
            "trajectories", data, work / "run", "--formula", f"{' + '.join(targets)} ~ time + time2", *our_flags
        )
        common, prior = ["--targets", ",".join(targets), "--groupby", "subject"], work / "prior.p"
        timed(
            programs / "generate_prior",
            *common,
            "--preds",
            "intercept,time,time2",
            "--in_data",
            data,
            "--num_trajs",
            5,
            "--out_file",
            prior,
            *their_flags,
        )
        one, three = (
            timed(
                programs / "bayes_traj_main", *common, "--in_csv", data, "--prior", prior, "--iters", count, "-s", 2
            ).seconds
            for count in (1, 3)
        )
        each, agreement = (three - one) / 2, _agreement(work / "run/members.csv", cohort.classes)
        peer = f"bayes_traj, {each:.1f} s an iteration"
        yield _row(
            f"Trajectories, {size:,}, {name}",
            peer,
            ours.seconds,
            one + (DEFAULT_ITERATIONS - 1) * each,
            agreement,
            "not run to the end",
        )
