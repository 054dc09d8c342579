"""The contract that every family keeps. One is added here in a few lines, to show that it needs no other change."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ascents import ascent_on, random_start, rows_of
from growth import fit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

import bnp_dask as bnp
from bnp_dask.numerics.batches import map_arrays
from bnp_dask.numerics.elementary import exp
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.inference.information import measure_information
from bnp_dask.trajectories.outcomes.rowwise import RowFamily


@helper
def poisson_row(y, mean, variance):
    rate = exp(mean + variance / 2)
    return y * mean - rate - math.lgamma(y + 1), y - rate, rate


@dataclass
class PoissonMixture:
    weights: np.ndarray
    rates: np.ndarray

    def mean(self):
        return (self.weights * self.rates).sum(axis=0)

    def quantile(self, level):
        below = (self.weights * stats.poisson.cdf(np.arange(200)[:, None, None], self.rates)).sum(axis=1) < level
        return below.sum(axis=0).astype(float)

    def log_density(self, y):
        return logsumexp(stats.poisson.logpmf(y, self.rates), axis=0, b=self.weights)


class Poisson(RowFamily):
    name, kind, precedence, coefficient_sd, support = "added", "count", 200, 3.0, "only counts"
    expected_row = staticmethod(poisson_row)

    @classmethod
    def recognises(cls, column):
        return column.name == "added"

    def encode(self, name, values):
        return np.where((values >= 0) & (values % 1 == 0), values, np.inf)

    def derivatives(self, y, linear):
        return y - np.exp(linear), np.exp(linear)

    def mean(self, linear):
        return np.exp(linear)

    def sample(self, linear, rng):
        return rng.poisson(np.exp(linear))

    def predictive(self, responsibilities, mean, variance):
        return PoissonMixture(responsibilities, np.exp(mean + variance / 2))

    def methods(self, name):
        return "Counts were Poisson, with a log link."


def normal_log_density(y, linear, z, own):
    covariance = np.eye(len(y)) / own["residual"]
    if "effects" in own:
        covariance += z @ np.linalg.inv(own["effects"]) @ z.T
    return stats.multivariate_normal.logpdf(y, linear, covariance)


SCIPY = {
    "gaussian": normal_log_density,
    "binary": lambda y, linear, *_: stats.bernoulli.logpmf(y, expit(linear)).sum(),
    "added": lambda y, linear, *_: stats.poisson.logpmf(y, np.exp(linear)).sum(),
}
"""The log density of one subject's visits. A new family needs an entry."""
NAMES = [*FAMILIES, "added"]
PLANTED = np.array([[-1.5, 0.2], [2.0, -0.3]])


@pytest.fixture(autouse=True, scope="module")
def _added():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "added", Poisson)
        yield


def planted(subjects, seed, visits=6, missing=0.15):
    """Two classes, with a target of each family that bears its name."""
    rng = np.random.default_rng(seed)
    owners, time = np.repeat(np.arange(subjects), visits), rng.integers(0, 40, subjects * visits) / 10
    level, slope = PLANTED[(np.arange(subjects) % 3 == 0).astype(int)[owners]].T
    targets = {name: FAMILIES[name]().sample(level + slope * time, rng).astype(float) for name in NAMES}
    table = pd.DataFrame(targets).mask(rng.random((len(time), len(NAMES))) < missing)
    return table.assign(subject=owners, time=time)


def with_effects(name, random):
    return random if FAMILIES[name].summation.takes_random_effects else None


def brute_force(ascent, model):
    """(subject, class) log joint densities."""
    rows = rows_of(ascent).outcomes
    joint = np.tile(model.log_shares, (len(rows[0].offsets) - 1, 1))
    for n, k in np.ndindex(joint.shape):
        for outcome, (offsets, x, z, y), expected in zip(ascent.design.outcomes, rows, model.outcomes, strict=True):
            seen = offsets[n] + np.flatnonzero(~np.isnan(y[offsets[n] : offsets[n + 1]]))
            own = {name: moments.mean[0, k] for name, moments in expected.items()}
            if len(seen):
                joint[n, k] += SCIPY[outcome.family.name](y[seen], x[seen] @ own["coefficients"], z[seen], own)
    return joint


@pytest.fixture(params=[*NAMES, " + ".join(NAMES)])
def at_a_point(request, tmp_path):
    """With more subjects than one strip of a kernel holds, and more distinct visits."""
    random = with_effects("gaussian" if "+" in request.param else request.param, "1 + time + I(time**2)")
    table = planted(140, 0).assign(time=lambda rows: rows["time"] + rows.index % 7 / 100)
    ascent = ascent_on(table, tmp_path, formula=f"{request.param} ~ time", random=random)
    return ascent, random_start(ascent, 1, 2, np.random.default_rng(1))


def test_a_pass_is_scipys_likelihood(at_a_point):
    ascent, model = at_a_point
    exact = logsumexp(brute_force(ascent, model), axis=1).sum()
    assert ascent.local_step(model).evidence[0] == pytest.approx(exact, abs=1e-6)


def test_scores_are_finite_differences(at_a_point):
    ascent, model = at_a_point
    information, size = (
        ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False),
        model.layout.size,
    )
    joint = brute_force(ascent, model)
    responsibilities = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    for step in np.random.default_rng(2).normal(size=(2, size)) * (np.arange(size) < size - 1):
        slopes = (brute_force(ascent, model.moved(np.tile(1e-7 * step, (1, 2, 1)))) - joint) / 1e-7
        np.testing.assert_allclose(
            information.scatter[..., -1] @ step, (responsibilities * slopes).sum(axis=0), 1e-3, 1e-3
        )


def test_sharding_changes_nothing(at_a_point):
    ascent, model = at_a_point
    whole = ascent.local_step(model)
    ascent.engine.release(ascent.shards)
    parts = replace(ascent, shards=ascent.engine.cohort.shards((35, 35)))
    assert len(parts.shards) == 4
    map_arrays(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-10), whole, parts.local_step(model))


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    random=st.sampled_from([None, "1", "1 + time", "1 + time + I(time**2)"]),
    shared=st.sampled_from([None, "I(time**2)"]),
    pinned=st.booleans(),
    beside=st.booleans(),
    classes=st.integers(1, 4),
)
def test_the_objective_never_falls(name, seed, random, shared, pinned, beside, classes):
    prior = {"classes": {1: {name: {"terms": {"time": {"fixed": 0}}}}}} if pinned else None
    flags = {"formula": f"{name}{' + gaussian' * beside} ~ time", "shared": shared}
    with tempfile.TemporaryDirectory() as folder:
        random = with_effects("gaussian" if beside else name, random)
        ascent = ascent_on(planted(40, seed), Path(folder), prior, random=random, **flags)
        fits = ascent.start(random_start(ascent, 3, classes, np.random.default_rng(seed)))
        for move in [ascent.step] * 8 + [lambda fits: ascent.cycle(fits, 0)] * 5:
            before, fits = fits.objective, move(fits)
            assert (fits.objective >= before - 1e-8).all()


@pytest.mark.parametrize("name", NAMES)
def test_intervals_cover(name):
    """Each error over its stated spread is standard normal, so the mean of n squares has a variance of 2 / n."""
    tables = [fit(planted(300, seed), f"{name} ~ time", components=2, random="none").components_ for seed in range(6)]
    squares = np.concatenate([((table["mean"] - PLANTED.ravel()) / table["sd"]) ** 2 for table in tables])
    independent = len(squares) / 2  # A class's level and slope err together.
    assert squares.mean() == pytest.approx(1, abs=3 * np.sqrt(2 / independent))
    assert squares.mean() > 0.3


@pytest.mark.parametrize("name", NAMES)
def test_the_planted_classes_are_distinct(name, request):
    if name == "binary":
        reason = "Six binary visits are so noisy that the two bands form one mode"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    table = planted(400, 7, visits=8)
    assert fit(table[table.index % 8 < 7], f"{name} ~ time").n_components_ == 2


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_fit_forecasts_new_visits(name, tmp_path):
    table = planted(400, 7, visits=8)
    last = table.index % 8 == 7
    model = bnp.TrajectoryModel(f"{name} ~ time", verbose=False).fit(table[~last])
    rows = model.predict(table[last]).dropna(subset=name)
    assert (model.summary_["families"], model.summary_["n_bands"]) == ({name: name}, 2)
    assert rows[name].between(rows[f"{name}_lower"], rows[f"{name}_upper"]).mean() > 0.9 - 3 * np.sqrt(0.09 / len(rows))
    errors = rows[name] - rows[f"{name}_mean"]
    assert abs(errors.mean()) < 3 * errors.sem()
    model.save(tmp_path / "run")
    loaded = bnp.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.predict(table[last]).dropna(subset=name), rows)
    pd.testing.assert_frame_equal(loaded.assign(table[~last]), model.members_)
