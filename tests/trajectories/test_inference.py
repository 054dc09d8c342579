"""The variational machinery against closed forms and brute force."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.information import measure_information, places
from bnp_dask.trajectories.search import SHARD_SIZES, Search
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.statistics import triangle
from bnp_dask.trajectories.survey import Survey, read_block
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, gammaln, logsumexp
from support import engine_on

import bnp_dask as bnp
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories import centre
from bnp_dask.trajectories.priors import PriorFile, build_prior


def ascent_on(table, folder, prior=None, **flags):
    engine = engine_on("visits", table, folder)
    shards = engine.cohort.shards(SHARD_SIZES)
    survey = Survey(engine, shards, TrajectorySettings(**flags), False)
    design = survey.design(survey.recipe())
    return Ascent(engine, shards, design, build_prior(design, PriorFile.model_validate(prior or {})))


def random_start(ascent, candidates, classes, rng):
    design, size = ascent.design, len(ascent.design.random_terms)
    split, shape = design.recipe.n_continuous, (candidates, classes, len(design.scales), len(design.terms))
    roots = np.tril(rng.normal(0, 0.2, (candidates, split, size, size))) + 0.6 * np.eye(size)
    shares, precision = rng.dirichlet(np.full(classes, 5), candidates), rng.gamma(4, 0.5, (*shape[:2], split))
    return Expectations.at_point(shares, rng.normal(0, 0.6, shape), precision, roots @ roots.mT)


def visits_of(ascent):
    return ascent.engine.total(
        lambda shard: ascent.design.visits(read_block(shard, ascent.design.recipe))[0], ascent.shards
    )


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    targets=st.sampled_from(["y1", "y1 + y2", "b1", "y1 + b1 + y2"]),
    random=st.sampled_from([None, "1", "1 + time", "1 + time + I(time**2)"]),
    shared=st.sampled_from([None, "I(time**2)"]),
    pinned=st.booleans(),
    classes=st.integers(1, 4),
)
def test_the_elbo_never_falls(seed, targets, random, shared, pinned, classes):
    table = bnp.simulate_trajectories(40, 4, 2, binary=1, random_sd=0.7, missing=0.2, seed=seed).visits
    prior = {"classes": {1: {targets[:2]: {"terms": {"time": {"fixed": 0}}}}}} if pinned else None
    with tempfile.TemporaryDirectory() as folder:
        flags = {"formula": f"{targets} ~ time", "random": None if targets == "b1" else random, "shared": shared}
        ascent = ascent_on(table, Path(folder), prior, **flags)
        fits = ascent.start(random_start(ascent, 3, classes, np.random.default_rng(seed)))
        for move in [ascent.step] * 8 + [lambda fits: ascent.cycle(fits, 0)] * 5:
            before, fits = fits.elbo, move(fits)
            assert (fits.elbo >= before - 1e-8).all()


def test_the_elbo_is_a_tight_bound_on_the_exact_evidence(tmp_path):
    """With one class, the evidence is a one-dimensional integral over the residual precision."""
    ascent = ascent_on(bnp.simulate_trajectories(30, 4, 1).visits, tmp_path, formula="y1 ~ time", shared="I(time**2)")
    fits, visits, prior = (
        ascent.climb(ascent.start(random_start(ascent, 1, 1, np.random.default_rng(0))), 50, 1e-9),
        visits_of(ascent),
        ascent.prior,
    )
    spread, logs = visits.x @ prior.roots[0, 0], np.linspace(-1.5, 1.5, 151)
    joint = [
        stats.multivariate_normal.logpdf(visits.y[:, 0], cov=spread @ spread.T + np.eye(120) / np.exp(log))
        + stats.gamma.logpdf(np.exp(log), prior.shapes[0, 0], scale=1 / prior.rates[0, 0])
        + log
        for log in logs
    ]
    all_in_the_first_class = gammaln(31) - gammaln(32)
    exact = logsumexp(joint) + np.log(logs[1] - logs[0]) + all_in_the_first_class
    assert exact - 0.05 < fits.elbo[0] < exact


@pytest.fixture
def mixed(tmp_path):
    """More subjects than one strip of the kernel holds."""
    table = bnp.simulate_trajectories(140, 5, 2, binary=1, random_sd=1, missing=0.2).visits
    ascent = ascent_on(table, tmp_path, formula="y1 + y2 + b1 ~ time", random="1 + time + I(time**2)")
    return ascent, random_start(ascent, 1, 2, np.random.default_rng(1))


def brute_force(ascent, model):
    """(subject, class) log joint densities from dense covariance matrices."""
    visits, effects = visits_of(ascent), np.linalg.inv(model.effect_precision[0])
    joint = np.tile(model.log_shares, (len(visits.offsets) - 1, 1))
    for (n, k), d in itertools.product(np.ndindex(joint.shape), range(3)):
        rows = np.arange(*visits.offsets[n : n + 2])
        rows = rows[~np.isnan(visits.y[rows, d])]
        line, z, y = visits.x[rows] @ model.means[0, k, d], visits.z[rows], visits.y[rows, d]
        if d == 2:
            joint[n, k] += stats.bernoulli.logpmf(y, expit(line)).sum()
        elif len(rows):
            joint[n, k] += stats.multivariate_normal.logpdf(
                y, line, z @ effects[d] @ z.T + np.eye(len(y)) / model.precision[0, k, d]
            )
    return joint


def test_a_pass_at_a_point_is_the_marginal_likelihood(mixed):
    ascent, model = mixed
    totals = ascent.weigh(model)
    assert totals.evidence[0] == pytest.approx(logsumexp(brute_force(ascent, model), axis=1).sum(), abs=1e-6)


def test_scores_are_the_likelihoods_derivatives(mixed):
    ascent, model = mixed
    information = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False)
    joint, (coefficients, variances, effects) = brute_force(ascent, model), places(model)
    chances = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    root = np.linalg.cholesky(np.linalg.inv(model.effect_precision))
    for parameter in (coefficients[0, 1], coefficients[2, 0], variances[1], effects[0, 1], effects[1, 5]):
        step = 1e-6 * np.eye(information.scatter.shape[-1])[parameter]
        covariance = root @ (np.eye(3) + step[effects][:, triangle(3)[3]]) @ root.mT
        moved = Expectations.at_point(
            np.exp(model.log_shares),
            model.means + step[coefficients],
            model.precision * np.exp(-step[variances]),
            covariance,
        )
        slopes = (brute_force(ascent, moved) - joint) / 1e-6
        np.testing.assert_allclose(information.scatter[:, parameter, -1], (chances * slopes).sum(axis=0), 1e-3, 1e-3)


@pytest.mark.parametrize("random", [None, "1 + time"])
def test_no_random_restart_beats_the_search(tmp_path, random):
    table = bnp.simulate_trajectories(200, 5, 4, separation=2, random_sd=0.5 * bool(random), seed=3).visits
    ascent = ascent_on(table, tmp_path, formula="y1 + y2 ~ time", random=random)
    search = Search(ascent, None)
    ladder = ascent.engine.run(search.advance, search.cold, "test", 1e9)
    best = ladder.rungs[search.best(ladder)]
    for classes in range(2, 7):
        restarts = ascent.climb(
            ascent.start(random_start(ascent, 20, classes, np.random.default_rng(classes))), 60, 1e-3
        )
        assert restarts.elbo.max() < best.elbo[0] + 0.05
    assert centre.shares_of(best.totals.counts).min() > 0.02
