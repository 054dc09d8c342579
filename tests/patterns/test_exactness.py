"""Geweke's joint-distribution test.

Sweeping, and then drawing fresh data given the state, must leave the prior invariant. The chain's averages
are compared with independent draws from the prior, which are written here apart from the sampler.
"""

import numpy as np
import pandas as pd
import pytest
from support import engine_on

from bnp_dask.patterns.mcmc import local_step
from bnp_dask.patterns.mcmc.ownership import FREE, KEPT
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.shard import load_counts, strengths_of
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.parameters import initial_parameters
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.rate import cell_rates

CHILDREN, TASKS, SHARDS = 8, 3, 4
MEDIANS = {
    "concentration": 1.0,
    "loading_shape": 1.0,
    "loading_mean": 0.7,
    "task_shape": 8.0,
    "background_shape": 3.0,
    "background_mean": 0.8,
    "strength_shape": 3.0,
    "level_shape": 4.0,
    "dispersion_median": 3.0,
    "dispersion_spread": 0.4,
}
SPREAD = 0.25
DEADLINE = 2
"""A task that needs at least this many units is seen only as in progress, in some cells."""


def statistics(hyper, loadings, dispersion, strengths, poisson):
    has = strengths[:, 1:] > 0
    return [
        has.shape[1],
        has.sum(),
        (has.sum(axis=0) == 1).sum(),
        has[0].sum(),
        has[-1].sum(),
        (has[0] & has[-1]).sum(),
        strengths[:, 1:].sum(),
        (strengths[:, 1:] ** 2).sum(),
        np.log(strengths[:, 0]).mean(),
        np.sqrt(loadings[:, 1:]).sum(),
        np.log(loadings[:, 0]).mean(),
        np.log(strengths @ loadings.T).mean(),
        *([] if poisson else [np.log(dispersion).mean(), np.log(dispersion).var()]),
        *(np.log(value) for name, value in hyper.items() if not (poisson and name.startswith("dispersion"))),
    ]


def from_the_prior(poisson, rng):
    h = {name: median * np.exp(SPREAD * rng.normal()) for name, median in MEDIANS.items()}
    has = np.zeros((CHILDREN, 0), bool)
    for n in range(CHILDREN):
        has[n] = rng.random(has.shape[1]) < has[:n].sum(axis=0) / (n + 1)
        has = np.hstack([has, np.eye(CHILDREN, dtype=bool)[:, [n] * rng.poisson(h["concentration"] / (n + 1))]])
    rates = rng.gamma(h["task_shape"], 1 / (h["task_shape"] * h["loading_mean"]), (TASKS, 1))
    patterns = rng.gamma(h["loading_shape"], 1, (TASKS, has.shape[1])) / (h["loading_shape"] * rates)
    background = rng.gamma(h["background_shape"], h["background_mean"] / h["background_shape"], TASKS)
    level = rng.gamma(h["level_shape"], 1 / h["level_shape"], CHILDREN)
    strengths = has * rng.gamma(h["strength_shape"], 1 / h["strength_shape"], has.shape)
    dispersion = h["dispersion_median"] * np.exp(h["dispersion_spread"] * rng.normal(size=TASKS))
    loadings = np.column_stack([background, patterns])
    return statistics(h, loadings, dispersion, np.column_stack([level, strengths]), poisson)


def redraw_data(resident, stage, chain, rng):
    cells, parameters, strengths = (stage.cells(resident), chain.parameters, strengths_of(resident, chain))
    rates = cell_rates(cells.offsets, cells.tasks, parameters.loadings, strengths)
    dispersion = parameters.dispersion[cells.tasks]
    counts = rng.poisson(rates if stage.poisson else rates * rng.gamma(dispersion, 1 / dispersion))
    cells.censored[:] = (counts >= DEADLINE) & (cells.tasks == 0)
    cells.counts[:] = np.where(cells.censored, DEADLINE, counts)
    return [strengths]


def worst_z_score(folder, poisson, sweeps):
    rng = np.random.default_rng(0)
    cells = [(f"c{n}", f"t{v}", 1) for n in range(CHILDREN) for v in range(TASKS) if (n + v) % 4]
    with engine_on("counts", pd.DataFrame(cells, columns=["subject", "task", "count"]), folder) as engine:
        shards, encoding = (
            engine.cohort.shards((CHILDREN // SHARDS,) * 2),
            CountEncoding(engine.cohort.levels("task"), 0),
        )
        assert len(shards) == SHARDS
        tasks = engine.total(load_counts, shards, encoding, 0)
        priors = Priors({name: (median, SPREAD) for name, median in MEDIANS.items()}, poisson, background=True)
        sampler = Sampler(engine, shards, encoding, tasks, priors, seed=0)
        (chain,) = sampler.sweep([Chain(0, initial_parameters(priors, tasks.means))], exact=False)
        visited = []
        for _ in range(sweeps):
            (chain,) = sampler.sweep([chain], exact=True)
            strengths, p = (np.vstack(engine.total(redraw_data, shards, sampler.stage, chain, rng)), chain.parameters)
            visited.append(statistics(p.hyper, p.loadings, p.dispersion, strengths, poisson))
    batches = np.array(visited)[sweeps // 21 :][: sweeps // 21 * 20].reshape(20, sweeps // 21, -1).mean(axis=1)
    prior = np.array([from_the_prior(poisson, rng) for _ in range(6000)])
    errors = np.sqrt(batches.var(axis=0, ddof=1) / len(batches) + prior.var(axis=0) / len(prior))
    return np.abs((batches.mean(axis=0) - prior.mean(axis=0)) / errors).max()


# With 20 batches and 24 statistics, an exact sampler passes this 99 times in 100.
LIMIT = 4.3


@pytest.mark.parametrize("poisson", [False, True])
def test_sweeps_leave_the_prior_invariant(tmp_path, poisson):
    assert worst_z_score(tmp_path, poisson, 14_000) < LIMIT


def test_it_fails_when_shards_may_drop_a_pattern_unseen(tmp_path, monkeypatch):
    exact = local_step.rules_for
    monkeypatch.setattr(local_step, "rules_for", lambda *a: np.where(exact(*a) == KEPT, FREE, exact(*a)))
    assert worst_z_score(tmp_path, False, 2100) > LIMIT


def test_it_fails_when_tasks_in_progress_count_as_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(local_step, "complete_counts", lambda *_: None)
    assert worst_z_score(tmp_path, False, 4200) > LIMIT
