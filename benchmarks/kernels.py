"""The local steps' cost on one core, a Dask round's overhead, and the summaries' sizes."""

import pickle
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measure import Rows

import bnp_dask as bnp
from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.local import local_cluster
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.runner import InProcess, Runner
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.mcmc.local_step import SweepKind, sweep_children
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.shard import load_counts
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.priors import Priors, default_hyperpriors
from bnp_dask.patterns.results.draws import read_posterior
from bnp_dask.trajectories.evaluation.criteria import measure_waic
from bnp_dask.trajectories.inference.local_step import Scoring, View, sum_subjects
from bnp_dask.trajectories.results.posterior import Posterior


def _best(work: Callable[[], Any], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _engine(model: Any, work: Path, runner: Runner) -> Engine:
    return Engine(Cohort(sites_of(model.run_.subjects)), {POOLED: Home(runner, str(work))})


def _row(what: str, value: float, unit: str) -> dict[str, Any]:
    return {"What": what, "Cost": value, "Unit": unit}


def _pattern_costs(work: Path, size: int) -> Rows:
    model = bnp.PatternModel(max_sweeps=120, chains=1, verbose=False).fit(
        bnp.simulate_patterns(size, 100, 12, seed=1).counts
    )
    posterior = read_posterior(model.run_.tree)
    with _engine(model, work, InProcess()) as engine:
        shards = engine.cohort.shards((size, size))
        tasks = engine.total(load_counts, shards, posterior.encoding)
        sampler = Sampler(engine, shards, posterior.encoding, tasks, Priors(default_hyperpriors(5), False, True), 0)
        chains, before, start = [Chain(0, posterior.chains[0][-1])], engine.round_seconds, time.perf_counter()
        for _ in range(60):
            chains = sampler.sweep(chains)
        rounds = engine.round_seconds - before
        yield _row("A sweep, 12 patterns", rounds / 60 / engine.cohort.n_rows * 1e9, "ns a cell")
        yield _row(
            "The patterns' global step, 100 tasks", (time.perf_counter() - start - rounds) / 60 * 1e3, "ms a chain"
        )
        summary = engine.total(sweep_children, shards, sampler.stage, chains[0], SweepKind.GIBBS, None)
        yield _row("Its summary", len(pickle.dumps(summary)) / 1e3, "kB a chain")
        yield _row("Adding two of them", _best(lambda: summary + summary) * 1e6, "µs")


def _trajectory_costs(work: Path, size: int) -> Rows:
    visits = bnp.simulate_trajectories(size, 5, 5, binary=1, random_sd=0.3, seed=1).visits
    for name, targets, random in (
        ("plain", "y1 + y2", None),
        ("2 random effects", "y1 + y2", "1 + time"),
        ("with a binary target", "y1 + y2 + b1", None),
    ):
        model = bnp.TrajectoryModel(f"{targets} ~ time + I(time**2)", random=random, components=5, verbose=False).fit(
            visits
        )
        posterior = Posterior.from_tree(model.run_.tree)
        with _engine(model, work, InProcess()) as engine:
            job = (
                sum_subjects,
                engine.cohort.shards((size, size)),
                posterior.design,
                Scoring.of(posterior.design, posterior.model),
                View(),
            )
            yield _row(
                f"A pass, 5 classes, 2 targets, {name}",
                _best(partial(engine.total, *job)) / size * 1e9,
                "ns a subject",
            )
            summary = engine.total(*job)
            draws = posterior.model[np.zeros(32, int)]
            waic = _best(partial(engine.total, measure_waic, *job[1:3], draws))
            yield _row(f"WAIC, {name}", waic / size / len(draws) * 1e9, "ns a subject and draw")
    yield _row("Its summary", len(pickle.dumps(summary)) / 1e3, "kB a candidate")
    with local_cluster(2) as client, _engine(model, work, OnCluster(client)) as engine:
        shards = engine.cohort.shards((size // 2, size // 2))
        empty = _best(lambda: [engine.total(Resident.forget, shards) for _ in range(50)], 3)
        yield _row("An empty round on two Dask workers", empty / 50 * 1e3, "ms")


def costs(work: Path, scale: float) -> Rows:
    yield from _pattern_costs(work, max(200, int(2000 * scale)))
    yield from _trajectory_costs(work, max(200, int(16_000 * scale)))
    values, rng = np.linspace(1, 2, 8192), stream(0)
    primitives = {
        "logarithm": lambda: np.log(values),
        "exponential": lambda: np.exp(values),
        "gamma draw": lambda: rng.standard_gamma(4.0, len(values)),
    }
    for name, primitive in primitives.items():
        yield _row(f"NumPy's {name}", _best(primitive, 200) / len(values) * 1e9, "ns")
