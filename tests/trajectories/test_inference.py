"""The variational machinery against closed forms and brute force."""

import numpy as np
import pytest
from ascents import ascent_on, block_of, random_start
from scipy import stats
from scipy.special import gammaln, logsumexp

import bnp_dask as bnp
from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.inference.search import Search


def test_the_elbo_is_a_tight_bound_on_the_exact_evidence(tmp_path):
    """With one class, the evidence is a one-dimensional integral over the residual precision."""
    ascent = ascent_on(bnp.simulate_trajectories(30, 4, 1).visits, tmp_path, formula="y1 ~ time", shared="I(time**2)")
    fits = ascent.climb(ascent.start(random_start(ascent, 1, 1, np.random.default_rng(0))), 50, 1e-9)
    (visits,), (priors,) = ascent.design.rows(block_of(ascent)).outcomes, ascent.prior.outcomes
    spread, gamma, logs = visits.x @ priors["coefficients"].roots[0], priors["residual"], np.linspace(-1.5, 1.5, 151)
    joint = [
        stats.multivariate_normal.logpdf(visits.y, cov=spread @ spread.T + np.eye(120) / np.exp(log))
        + stats.gamma.logpdf(np.exp(log), gamma.shapes[0], scale=1 / gamma.rates[0])
        + log
        for log in logs
    ]
    all_in_the_first_class = gammaln(31) - gammaln(32)
    exact = logsumexp(joint) + np.log(logs[1] - logs[0]) + all_in_the_first_class
    assert exact - 0.05 < fits.objective[0] < exact


@pytest.mark.parametrize("random", ["none", "1 + time"])
def test_no_random_restart_beats_the_search(tmp_path, random):
    table = bnp.simulate_trajectories(200, 5, 4, separation=2, random_sd=0.5 * (random != "none"), seed=3).visits
    ascent = ascent_on(table, tmp_path, formula="y1 + y2 ~ time", random=random)
    search = Search(ascent.engine, ascent.design, lambda _: ascent.prior, None)
    state = ascent.engine.run(search.advance, search.cold, "test", 1e9)
    best = search.best(state)
    for classes in range(2, 7):
        restarts = ascent.climb(
            ascent.start(random_start(ascent, 20, classes, np.random.default_rng(classes))), 60, 1e-3
        )
        assert restarts.objective.max() < best.objective[0] + 0.05
    assert shares_of(best.totals.counts).min() > 0.02


@pytest.mark.parametrize("family", ["gaussian", "negbin"])
def test_mixing_reaches_the_peak_in_fewer_passes_than_a_climb(tmp_path, family):
    table = bnp.simulate_trajectories(1500, 5, 1, targets=1, family=family, random_sd=0.5, seed=2).visits
    ascent = ascent_on(table, tmp_path, formula=f"{table.columns[-1]} ~ time", random="1 + time", family=(family,))
    near, passes, peaks = ascent.climb(ascent.start(ascent.prior_start()), 2, 0), [], []
    for way in (ascent.climb, ascent.finish):
        before = ascent.engine.round
        peaks.append(way(near, 200, 1e-5).objective[0])
        passes.append(ascent.engine.round - before)
    assert peaks[1] > peaks[0] - 0.01
    assert passes[1] < passes[0]


@pytest.mark.parametrize("seed", range(5))
def test_mixing_far_from_any_peak_loses_nothing(tmp_path, seed):
    ascent = ascent_on(bnp.simulate_trajectories(60, 4, 2).visits, tmp_path, formula="y1 ~ time", random="1 + time")
    start = ascent.start(random_start(ascent, 1, 6, np.random.default_rng(seed)))
    assert ascent.approach(start, 1e-4).objective[0] >= ascent.step(start).objective[0] - 1e-6
