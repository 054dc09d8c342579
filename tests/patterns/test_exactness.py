"""Geweke's joint-distribution test.

Sweeping, and then drawing fresh data given the state, must leave the prior invariant. The chain's averages
are compared with independent draws from the prior, which are written here apart from the sampler.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import engine_on

from bnp_dask.formula.covariates import Covariates
from bnp_dask.patterns.mcmc import local_step
from bnp_dask.patterns.mcmc.ownership import FREE, KEPT
from bnp_dask.patterns.mcmc.sampler import Sampler
from bnp_dask.patterns.mcmc.shard import cell_means, load_counts, strengths_of
from bnp_dask.patterns.mcmc.state import Chain
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.parameters import initial_parameters
from bnp_dask.patterns.model.priors import Priors

pytestmark = pytest.mark.slow

CHILDREN, TASKS, SHARDS, SITES = 8, 3, 4, 2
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
    "dispersion_spread": 0.8,
    "struggle_median": 0.15,
    "struggle_spread": 0.5,
    "site_shape": 5.0,
    "site_task_shape": 6.0,
}
AGES = np.linspace(-0.2, 0.3, CHILDREN)
"""A covariate of the pace, which also differs between the sites."""
SPREAD, THINNING = 0.25, 4
DEADLINE = 2
"""A task that needs at least this many units is seen only as in progress, in some cells."""


def statistics(p, strengths, poisson):
    """`p` has the global parameters, and `strengths` are without the pace, which is column 0."""
    has, noise = strengths[:, 1:] > 0, [] if poisson else [np.log(p.dispersion), np.log(p.struggle)]
    return [
        has.shape[1],
        has.sum(),
        (has.sum(axis=0) == 1).sum(),
        has[0].sum(),
        has[-1].sum(),
        (has[0] & has[-1]).sum(),
        strengths[:, 1:].sum(),
        (strengths[:, 1:] ** 2).sum(),
        np.sqrt(p.loadings[:, 1:]).sum(),
        np.log(strengths[:, 0]) @ has.sum(axis=1),
        np.log(strengths[:, 0]) @ AGES * p.pace_slopes[0],
        p.pace_slopes[0] ** 2,
        np.log(p.loadings[:, 0] + strengths[:, 1:] @ p.loadings[:, 1:].T).mean(),
        *(
            moment(logs)
            for logs in (*map(np.log, (strengths[:, 0], p.loadings[:, 0], p.site_paces, p.site_scales)), *noise)
            for moment in (np.mean, np.var)
        ),
        *(np.log(p.hyper[name]) for name in MEDIANS if not (poisson and name.startswith(("dispersion", "struggle")))),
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
    p = SimpleNamespace(
        hyper=h,
        loadings=np.column_stack([background, patterns]),
        site_paces=rng.lognormal(0, h["site_shape"] ** -0.5, SITES),
        pace_slopes=rng.normal(size=1),
        site_scales=rng.gamma(h["site_task_shape"], 1 / h["site_task_shape"], (SITES, TASKS)),
        dispersion=h["dispersion_median"] * rng.lognormal(0, h["dispersion_spread"], TASKS),
        struggle=h["struggle_median"] * rng.lognormal(0, h["struggle_spread"], TASKS),
    )
    pace = np.repeat(p.site_paces, CHILDREN // SITES) * rng.lognormal(AGES * p.pace_slopes, h["level_shape"] ** -0.5)
    strengths = has * rng.gamma(h["strength_shape"], 1 / h["strength_shape"], has.shape)
    return statistics(p, np.column_stack([pace, strengths]), poisson)


def redraw_data(resident, stage, chain, rng):
    cells, p = stage.cells(resident, chain), chain.parameters
    strengths = strengths_of(resident, stage, chain, cells)
    means = cell_means(cells, p, strengths)
    if not stage.poisson:
        r, chance = p.dispersion[cells.tasks], (p.struggle / (1 + p.struggle))[cells.tasks]
        rungs = np.where(rng.random(len(means)) < chance, 3.0 ** rng.geometric(8 / 9, len(means)), 1)
        means = means * rng.gamma(r, 1 / r) * rungs / (1 + 3 * chance)
    counts = rng.poisson(means)
    cells.censored[:] = (counts >= DEADLINE) & (cells.tasks < 2)
    cells.counts[:] = np.where(cells.censored, DEADLINE, counts)
    return [np.column_stack([strengths[:, 0], strengths[:, 1:] / strengths[:, :1]])]


def z_scores(folder, poisson, sweeps):
    rng, sites = np.random.default_rng(0), [f"s{site}" for site in range(SITES)]
    cells = [
        (f"c{n}", sites[n * SITES // CHILDREN], f"t{v}", 1, AGES[n])
        for n in range(CHILDREN)
        for v in range(TASKS)
        if (n + v) % 4
    ]
    table = pd.DataFrame(cells, columns=["subject", "site", "task", "count", "age"])
    with engine_on("counts", table, folder, traits=["age"]) as engine:
        shards = engine.cohort.shards((CHILDREN // SHARDS,) * 2)
        encoding = CountEncoding(
            engine.cohort.levels("task"), sites, 0, Covariates("age", "", {"age": "number"}, {}, ["age"], [0], [[1]])
        )
        assert len(shards) == SHARDS
        tasks = engine.total(load_counts, shards, encoding)
        priors = Priors({name: (median, SPREAD) for name, median in MEDIANS.items()}, poisson, background=True)
        sampler = Sampler(engine, shards, encoding, tasks, priors, seed=0)
        chain, visited = Chain(0, initial_parameters(priors, tasks.means, SITES, 1)), []
        for sweep in range(sweeps):
            (chain,) = sampler.sweep([chain])
            strengths = np.vstack(engine.total(redraw_data, shards, sampler.stage, chain, rng))
            if sweep % THINNING == 0:
                visited.append(statistics(chain.parameters, strengths, poisson))
    length = len(visited) // 21
    batches = np.array(visited)[length:][: 20 * length].reshape(20, length, -1).mean(axis=1)
    prior = np.array([from_the_prior(poisson, rng) for _ in range(3000)])
    errors = np.sqrt(batches.var(axis=0, ddof=1) / len(batches) + prior.var(axis=0) / len(prior))
    return (batches.mean(axis=0) - prior.mean(axis=0)) / errors


def worst_z_score(folder, poisson, sweeps):
    return np.abs(z_scores(folder, poisson, sweeps)).max()


# With 20 batches and 39 statistics, an exact sampler passes this 98 times in 100.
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
