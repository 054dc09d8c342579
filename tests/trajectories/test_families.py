"""The contract that every family keeps. One is added here in a few lines, to show that it needs no other change."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from ascents import ascent_on, narrowed, random_start
from growth import fit
from scipy import stats
from scipy.special import expit, logsumexp

import bnp_dask as bnp
from bnp_dask.numerics.batches import map_arrays
from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.evaluation.uncertainty import uncertainty_of
from bnp_dask.trajectories.families import FAMILIES
from bnp_dask.trajectories.inference.ascent import SLACK
from bnp_dask.trajectories.inference.information import measure_information
from bnp_dask.trajectories.inference.local_step import reduce_rows, responsibilities_of
from bnp_dask.trajectories.outcomes.family import Claim
from bnp_dask.trajectories.outcomes.row_family import Constants
from bnp_dask.trajectories.results.posterior import Posterior


@helper
def geometric(y, linear, a, b):
    chance = 1 / (1 + exp(-linear))
    return y * linear - (y + 1) * log(1 + exp(linear)), y - (y + 1) * chance, (y + 1) * chance * (1 - chance), 0.0, 0.0


class Geometric(FAMILIES["poisson"]):
    name, visit = "added", staticmethod(geometric)

    @classmethod
    def claim(cls, column):
        return Claim.NONE

    def constants(self, keys, noise):
        return Constants(0.0, 0.0, 0.0, self.working(keys))

    def at_most(self, linear, keys, noise):
        return 1 - expit(linear) ** (keys + 1)

    def width(self, keys, noise):
        return np.ones_like(keys)

    def sample(self, linear, noise, rng):
        return rng.geometric(expit(-linear)) - 1.0


FLOOR, CEILING, RATINGS = -2.0, 2.5, 5
LINK = FAMILIES["monotone"]((), 0.0, 60.0, (1.0,), 4.0, (0.2, 0.8, 0.0))
KNOWN = {
    "binary": FAMILIES["binary"](("0", "1")),
    "ordinal": FAMILIES["ordinal"](tuple("12345"), 1),
    "censored": FAMILIES["censored"]((), FLOOR, CEILING),
    "monotone": LINK,
    "added": Geometric(),
}
"""What these would learn from a column."""


def normal(y, linear, noise, *_):
    return stats.norm.logpdf(y, linear, np.exp(noise[0] / 2))


def poisson(y, linear, noise, *_):
    return stats.poisson.logpmf(y, np.exp(linear))


def negative_binomial(y, linear, noise, *_):
    return stats.nbinom.logpmf(y, np.exp(-noise[0]), expit(-noise[0] - linear))


def inflated(count):
    def log_chance(y, linear, noise, *_):
        return np.logaddexp(np.where(y, -np.inf, noise[-1]), count(y, linear, noise)) - np.logaddexp(0, noise[-1])

    return log_chance


def cumulative_logit(y, linear, noise, family):
    sums = np.cumsum([0, *np.exp(noise)])
    thresholds = np.array([-np.inf, *sums - sums[family.anchor], np.inf])
    below, above = (thresholds[np.asarray(y, int) - down] - linear for down in (1, 0))
    return np.log(np.where(below > 0, expit(-below) - expit(-above), expit(above) - expit(below)))


def censored(y, linear, noise, *_):
    beyond = stats.norm.logcdf(np.where(y == FLOOR, y - linear, linear - y) / np.exp(noise[0] / 2))
    return np.where((y == FLOOR) | (y == CEILING), beyond, normal(y, linear, noise))


def linked(y, linear, noise, family):
    slope = (family.working(y + 1e-6) - family.working(y - 1e-6)) / 2e-6
    return normal(family.working(y), linear, noise) + np.log(slope)


SCIPY = {
    "gaussian": (normal, [0.0]),
    "monotone": (linked, [0.0]),
    "censored": (censored, [0.0]),
    "binary": (lambda y, linear, *_: stats.bernoulli.logpmf(y, expit(linear)), []),
    "ordinal": (cumulative_logit, [0.4, 0.0, 0.2]),
    "poisson": (poisson, []),
    "negbin": (negative_binomial, [-1.0]),
    "zip": (inflated(poisson), [-1.2]),
    "zinb": (inflated(negative_binomial), [-1.0, -1.2]),
    "added": (lambda y, linear, *_: stats.geom.logpmf(y + 1, expit(-linear)), []),
}
"""A value's log density, and the noise that is planted. A new family needs an entry."""
NAMES = [*FAMILIES, "added"]
FORMULA, QUADRATIC = f"{' + '.join(NAMES)} ~ time", "1 + time + I(time**2)"
alone_and_mixed = pytest.mark.parametrize("names", [*([name] for name in NAMES), NAMES], ids=[*NAMES, "mixed"])
any_effects = pytest.mark.parametrize("effects", range(4))
PLANTED, SPREAD = np.array([[-1.5, 0.2], [2.0, -0.3]]), 0.4
"""Each class's level and slope, and the standard deviation of its subjects' levels."""
COVARIANCE = np.array([[SPREAD**2, -0.02, 0.002], [-0.02, 0.02, -0.001], [0.002, -0.001, 0.0005]])
ERRORS = (1e-7, 1e-4, 1e-3, 3e-3)
"""In a subject's log likelihood, by their effects. Along its poorest axis, the rule has 15, 5 or 3 nodes."""


@pytest.fixture(autouse=True, scope="module")
def _added():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "added", Geometric)
        yield


def family_of(name):
    return KNOWN.get(name) or FAMILIES[name]()


def noise_of(name):
    return np.array(SCIPY[name][1])


def lines_of(name):
    """The link never gives a value below 0, so its lines keep clear of that."""
    return PLANTED + np.array([5 * (name == "monotone"), 0])


def planted(subjects, seed, visits=6, missing=0.15, spread=SPREAD):
    """Two classes, with a target of each family that bears its name. The index is the subject's number."""
    rng = np.random.default_rng(seed)
    owners, time = np.repeat(np.arange(subjects), visits), rng.integers(0, 400, subjects * visits) / 100
    table = pd.DataFrame({"subject": [f"{owner:04d}" for owner in owners], "time": time}, owners)
    for name in NAMES:
        level, slope = lines_of(name)[(owners % 3 == 0).astype(int)].T
        linear = level + slope * time + rng.normal(0, spread, subjects)[owners]
        values = family_of(name).sample(linear, noise_of(name), rng)
        table[name] = np.where(rng.random(len(time)) < missing, np.nan, values)
    return table


def ascent_of(table, folder, **flags):
    return ascent_on(table, folder, formula=FORMULA, families={name: family_of(name) for name in NAMES}, **flags)


def the_truth(ascent, covariance=COVARIANCE):
    """The planted model at a point."""
    start, outcomes = ascent.prior_start().with_classes([0, 0]), []
    for outcome, expected in zip(ascent.design.outcomes, start.outcomes, strict=True):
        noise = np.tile(noise_of(outcome.name), (1, 2, 1))
        values = {"coefficients": lines_of(outcome.name)[None], "shape": noise, "residual": np.exp(noise.sum(-1) / 2)}
        size = outcome.n_effects
        values["effects"] = np.tile(covariance[:size, :size], (1, 2, 1, 1))
        outcomes.append({name: kind.from_user(values[name], outcome.units) for name, kind in expected.items()})
    return replace(start, log_shares=np.log([[2 / 3, 1 / 3]]), outcomes=tuple(outcomes))


@cache
def grid(size, step):
    """The trapezoid rule for a standard normal: its nodes and their log weights."""
    nodes = np.array(list(product(np.arange(-6, 6.01, step), repeat=size)))
    nodes = nodes[np.vecdot(nodes, nodes) <= 36]
    return nodes, -np.vecdot(nodes, nodes) / 2 - logsumexp(-np.vecdot(nodes, nodes) / 2)


def own_predictors(outcome, expected, k, time):
    """In the user's units, by (node, visit); and the nodes' log weights."""
    size, powers = outcome.n_effects, np.asarray(time) ** np.arange(3)[:, None]
    nodes, log_weights = grid(size, (1, 0.05, 0.25, 0.5)[size])
    effects = nodes @ np.linalg.cholesky(expected["effects"].to_user(outcome.units)[0, k]).T if size else nodes
    return expected["coefficients"].to_user(outcome.units)[0, k] @ powers[:2] + effects @ powers[:size], log_weights


def on_the_grid(outcome, expected, k, visits):
    """By node, the log joint density of one subject's effects and values."""
    seen = visits.dropna(subset=outcome.name)
    linear, log_weights = own_predictors(outcome, expected, k, seen["time"])
    each = SCIPY[outcome.name][0](seen[outcome.name].to_numpy(), linear, outcome.noise(expected)[0, k], outcome.family)
    return log_weights + each.sum(axis=1)


def brute_force(design, model, visits):
    """One subject's log likelihood."""
    pairs, classes = list(zip(design.outcomes, model.outcomes, strict=True)), range(model.n_classes)
    by_class = [sum(logsumexp(on_the_grid(*pair, k, visits)) for pair in pairs) for k in classes]
    return logsumexp(model.log_shares[0] + by_class)


def block_of(ascent):
    (shard,) = ascent.shards
    return ascent.engine.total(ascent.design.recipe.read, [shard])


def by_a_pass(ascent, model):
    """Each subject's log likelihood, in the data's units."""
    design, block = ascent.design, block_of(ascent)
    rows = design.rows(block)
    evidence = responsibilities_of(reduce_rows(rows, design), design, model)[1]
    for outcome, values in zip(design.outcomes, rows.values.T, strict=True):
        evidence += np.bincount(block.owners, np.where(np.isnan(values), 0, outcome.log_jacobians(values)))
    return evidence


@pytest.fixture(scope="module")
def visits():
    """Of more subjects than one strip of a kernel holds."""
    return planted(140, 0)


@pytest.fixture(scope="module")
def widest(visits, tmp_path_factory):
    return ascent_of(visits, tmp_path_factory.mktemp("widest"), random=QUADRATIC)


@pytest.fixture
def at_a_point(widest, names, effects):
    """With two classes that differ in every parameter."""
    truth = the_truth(ascent := narrowed(widest, names, effects))
    return ascent, truth.moved(np.random.default_rng(1).normal(0, 0.15, (1, 2, truth.layout.size)))


@any_effects
@alone_and_mixed
def test_a_pass_is_scipys_likelihood(at_a_point, visits, names, effects):
    (ascent, model), checked = at_a_point, [0, 1, 2, 127, 128, 138]
    evidence = by_a_pass(ascent, model)
    exact = [brute_force(ascent.design, model, visits.loc[subject]) for subject in checked]
    np.testing.assert_allclose(evidence[checked], exact, rtol=0, atol=np.sqrt(len(names)) * ERRORS[effects])
    assert ascent.local_step(model).evidence[0] + ascent.design.log_jacobian == pytest.approx(evidence.sum())


@pytest.mark.parametrize(("sd", "error"), [(2.2, 1e-3), (4, 1e-2)])
def test_four_binary_visits_with_a_large_variance(sd, error, tmp_path):
    """Where Laplace's approximation and variational bounds are furthest off."""
    table = planted(40, 1, visits=4, missing=0, spread=sd)
    ascent = ascent_on(table, tmp_path, formula="binary ~ time", random="1")
    model = the_truth(ascent, np.array([[sd**2]]))
    exact = [brute_force(ascent.design, model, table.loc[subject]) for subject in range(40)]
    np.testing.assert_allclose(by_a_pass(ascent, model), exact, rtol=0, atol=error)


@any_effects
@alone_and_mixed
def test_scores_are_finite_differences(at_a_point, names, effects):
    """Along random directions. A score is a quadrature of its own, and not the slope of one."""
    (ascent, model), change = at_a_point, 1e-4
    scores = ascent.engine.total(measure_information, ascent.shards, ascent.design, model, False).scatter[..., -1]
    steps = np.random.default_rng(2).normal(size=(3, *scores.shape))
    steps[..., -1] = 0
    steps /= np.linalg.norm(steps, axis=(1, 2), keepdims=True)
    above, below = (ascent.local_step(model.moved(sign * change * steps)).evidence for sign in (1, -1))
    slopes = (above - below) / (2 * change)
    np.testing.assert_allclose(np.tensordot(steps, scores), slopes, atol=1e-4 + ascent.n_subjects * ERRORS[effects])


@any_effects
def test_sharding_changes_nothing(widest, effects):
    """Every family's sums are among those of the mixed pass."""
    whole = narrowed(widest, NAMES, effects)
    parts, found = replace(whole, shards=whole.engine.cohort.shards((35, 35))), []
    for ascent in (whole, parts):
        found.append(ascent.local_step(the_truth(ascent)))
        ascent.engine.release(ascent.shards)
    assert len(parts.shards) == 4
    map_arrays(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-9), *found)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Without a shared term, and with one."""
    folders = {shared: tmp_path_factory.mktemp("small") for shared in (None, "I(time**2)")}
    return [ascent_of(planted(40, 2), folder, random=QUADRATIC, shared=shared) for shared, folder in folders.items()]


@any_effects
@alone_and_mixed
def test_the_objective_never_falls(small, names, effects):
    rng = np.random.default_rng([effects, *"".join(names).encode()])
    shared, pinned, beside = rng.integers(2, size=3)
    prior = {"classes": {1: {names[0]: {"terms": {"time": {"fixed": 0}}}}}} if pinned else None
    ascent = narrowed(small[shared], [*names, *["gaussian"] * beside], effects, prior)
    fits = first = ascent.start(random_start(ascent, 2, rng.integers(1, 4), rng))
    slack = 1e-8 if ascent.design.is_conjugate else SLACK
    for move, steps in [(ascent.step, 1)] * 4 + [(lambda fits: ascent.cycle(fits, 0), 2)] * 3:
        before, fits = fits.objective, move(fits)
        assert (fits.objective >= before - steps * slack).all()
    assert (fits.objective > first.objective).all()


@pytest.fixture(scope="module")
def replicates(tmp_path_factory):
    return [ascent_of(planted(300, seed), tmp_path_factory.mktemp("replicate"), random="1") for seed in range(6)]


@pytest.mark.parametrize("name", NAMES)
def test_intervals_cover(name, replicates):
    """Of coefficients and noise. Errors over stated spreads are standard normal: n squares' mean has variance 2 / n."""
    squares = []
    for replicate in replicates:
        truth = the_truth(ascent := narrowed(replicate, [name], 1))
        found = uncertainty_of(ascent, ascent.climb(ascent.start(truth), 20, 0.01))
        squares.append((found.model.change_to(truth)[0] / np.linalg.norm(found.root, axis=-1))[:, :-2] ** 2)
    independent = np.size(squares) / 2  # A class's parameters err together.
    assert np.mean(squares) == pytest.approx(1, abs=3 * np.sqrt(2 / independent))
    assert np.mean(squares) > 0.3


def named(names):
    """The settings that choose each target's own family."""
    bounds = {"censored": (FLOOR, CEILING)} if "censored" in names else ()
    return {"family": {name: name for name in names}, "bounds": bounds}


def held_out(table):
    """All but the last visits of subjects 0 to 399; and the last visits of those and of the rest, who are strangers."""
    last = ~table.index.duplicated("last")
    return table[~last & (table.index < 400)], table[last]


def assert_calibrated(forecasts, name):
    """A discrete interval holds its level with its ends, and at most that without them."""
    for _, rows in forecasts.dropna(subset=name).groupby(lambda row: int(forecasts["subject"][row]) < 400):
        lower, upper, errors = rows[f"{name}_lower"], rows[f"{name}_upper"], rows[name] - rows[f"{name}_mean"]
        error = 3 * np.sqrt(0.09 / len(rows))
        assert rows[name].between(lower, upper).mean() > 0.9 - error
        assert rows[name].between(lower, upper, "neither").mean() < 0.9 + error
        assert abs(errors.mean()) < 3 * errors.sem()
        assert np.isfinite(family_of(name).encode(name, np.append(lower, upper))).all()


@pytest.fixture(scope="module", params=NAMES)
def alone(request):
    (known, new), name = held_out(planted(700, 7, visits=8, spread=0)), request.param
    return name, fit(known, f"{name} ~ time", **named([name])), new


def test_the_planted_classes_are_distinct(alone):
    name, model, _ = alone
    assert (model.summary_["families"], model.n_components_) == ({name: name}, 2)
    assert (model.summary_["elbo"] is not None) == FAMILIES[name].summation.is_conjugate


def test_forecasts_hold_for_known_subjects_and_strangers(alone):
    name, model, new = alone
    assert_calibrated(model.predict(new), name)


MEANS, SDS, WEIGHTS = np.array([[-2.0, 0, 1, 3], [1, 0.5, 7, 11]]), np.array([0, 0.3, 1.2, 0.05]), np.array([0.7, 0.3])


@pytest.mark.parametrize("name", NAMES)
def test_a_predictive_distribution_is_that_of_its_draws(name):
    """Two classes on four rows, whose counts reach tens of thousands."""
    family, noise, rng, count = family_of(name), noise_of(name), np.random.default_rng(0), 40_000
    means = MEANS + lines_of(name)[0, 0] - PLANTED[0, 0]
    found = family.predictive(np.tile(WEIGHTS[:, None], 4), means, np.tile(SDS**2, (2, 1)), noise[None, None])
    draws = family.sample(rng.normal(means[rng.choice(2, count, p=WEIGHTS)], SDS), noise, rng)
    assert (np.abs(found.mean() - draws.mean(axis=0)) <= 4 * stats.sem(draws) + 1e-4).all()
    for level in (0.05, 0.5, 0.8, 0.95):
        quantile, error = found.quantile(level), 4 * np.sqrt(level * (1 - level) / count)
        assert ((draws < quantile).mean(axis=0) <= level + error).all()
        assert ((draws <= quantile).mean(axis=0) >= level - error).all()
        assert np.isfinite(family.encode(name, quantile)).all()
    nodes, log_weights = grid(1, 0.005)
    for values in draws[:12]:
        each = SCIPY[name][0](values, means[:, None] + SDS * nodes, noise, family) + log_weights[:, None]
        exact = logsumexp(each, axis=(0, 1), b=WEIGHTS[:, None, None])
        np.testing.assert_allclose(found.log_density(values), exact, atol=2e-3)


@pytest.fixture(scope="module")
def mixed():
    """One class, whose subjects have levels of their own. `test_kept_rows.py` mixes families in two."""
    table = planted(700, 7, visits=5, spread=0.6)
    known, new = held_out(table[table.index % 3 == 0])
    return fit(known, FORMULA, random="1", components=1, **named(NAMES)), known, new


@pytest.fixture(scope="module")
def forecasts(mixed):
    return mixed[0].predict(mixed[2])


@pytest.mark.parametrize("name", NAMES)
def test_forecasts_hold_with_random_effects(name, forecasts):
    assert_calibrated(forecasts, name)


@pytest.mark.parametrize("name", NAMES)
def test_a_forecasts_density_is_a_ratio_of_likelihoods(name, mixed, forecasts):
    """But for the doubt about the coefficients, and a normal shape for each subject's effects."""
    model, known, _ = mixed
    posterior = Posterior.from_tree(model.run_.tree)
    d, rows = NAMES.index(name), forecasts.dropna(subset=name).head(8)
    outcome, expected, exact = posterior.design.outcomes[d], posterior.model.outcomes[d], []
    for row in range(len(rows)):
        before = known.loc[int(rows["subject"].iloc[row])]
        after = pd.concat([before, rows.iloc[[row]]])
        exact.append(np.subtract(*(logsumexp(on_the_grid(outcome, expected, 0, v)) for v in (after, before))))
    np.testing.assert_allclose(rows[f"{name}_log_density"], exact, rtol=0.03, atol=0.03)


def test_a_saved_fit_gives_the_same_answers(mixed, forecasts, tmp_path):
    model, known, new = mixed
    model.save(tmp_path / "run")
    loaded = bnp.load(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.predict(new), forecasts)
    pd.testing.assert_frame_equal(loaded.assign(known), model.members_)


@pytest.fixture(scope="module")
def levelled(tmp_path_factory):
    """By whether subjects have levels of their own."""
    tables = (planted(500, 3, visits=4, missing=0, spread=spread) for spread in (0, 0.8))
    return [ascent_of(table, tmp_path_factory.mktemp("levelled"), random="1 + time") for table in tables]


@pytest.mark.parametrize("effects", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_residuals_are_standard_normal(name, effects, levelled):
    ascent = narrowed(levelled[bool(effects)], [name], effects)
    (outcome,), (expected,) = ascent.design.outcomes, the_truth(ascent, np.diag([0.8**2, 1e-4])).outcomes
    block = block_of(ascent)
    (rows,), classes = ascent.design.rows(block).outcomes, (block.owners % 3 == 0).astype(int)
    residuals = outcome.residuals(outcome.reduce(rows), expected, rows, block.owners, classes)
    assert stats.kstest(residuals, "norm").pvalue > 1e-3
    assert residuals.std() == pytest.approx(1, abs=4 / np.sqrt(2 * len(residuals)))
