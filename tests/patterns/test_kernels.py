import numba
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bnp_dask.numerics.lanes import LANES
from bnp_dask.numerics.reseeding import reseedable
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.evaluation.diagnostics import r_hat_and_ess
from bnp_dask.patterns.intake import evident_floor
from bnp_dask.patterns.mcmc.augmentation import draw_uniforms
from bnp_dask.patterns.mcmc.child_moves import _bound_gains, _set_terms, new_proposals
from bnp_dask.patterns.mcmc.child_step import move_children
from bnp_dask.patterns.mcmc.ownership import FROZEN
from bnp_dask.patterns.model.cells import NEVER, Cells, Child
from bnp_dask.patterns.model.ladder import at_least, draw_at_least, log_densities
from bnp_dask.patterns.model.noise import POISSON_DISPERSION, score_tail
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import cell_rates
from bnp_dask.patterns.predictive.quantiles import count_quantiles


def distribution(rate, dispersion, poisson):
    return stats.poisson(rate) if poisson else stats.nbinom(dispersion, dispersion / (dispersion + rate))


def ladder(mean, dispersion, odds, poisson, method, counts):
    """A method of SciPy's for each rung, on the first axis, and the rungs' chances."""
    rungs = np.arange(30).reshape(-1, *[1] * np.broadcast(mean, counts).ndim)
    chance = odds / (1 + odds)
    chances = np.where(rungs == 0, 1 - chance, chance * 8 / 9.0**rungs)
    return getattr(distribution(mean * 3.0**rungs / (1 + 3 * chance), dispersion, poisson), method)(counts), chances


def more_than(counts, *model):
    tails, chances = ladder(*model, "sf", counts)
    return (tails * chances).sum(axis=0)


@pytest.mark.parametrize("poisson", [False, True])
def test_log_densities_match_scipy(poisson):
    rng = np.random.default_rng(0)
    rates, dispersion = 10 ** rng.uniform(-3, 6, 2000), 10 ** rng.uniform(-2, 4, 2000)
    odds = 10 ** rng.uniform(-5, 0, 2000) * (not poisson)
    counts = np.minimum(rng.poisson(rates * rng.lognormal(0, 2, 2000)), 2**30).astype(np.int32)
    logs, chances = ladder(rates, dispersion, odds, poisson, "logpmf", counts)
    expected = logs[0] if poisson else logsumexp(logs, axis=0, b=chances)
    np.testing.assert_allclose(log_densities(counts, rates, dispersion, odds, poisson), expected, 1e-6, 1e-5)


def test_the_ladder_leaves_the_mean_alone_and_has_a_power_law_tail():
    counts, (mean, r, odds) = np.arange(200_000, dtype=np.int32), (np.full(200_000, x) for x in (5.0, 4.0, 0.2))
    chances = np.exp(log_densities(counts, mean, r, odds, False))
    assert chances.sum() == pytest.approx(1, abs=1e-6)
    assert chances @ counts == pytest.approx(5, rel=1e-3)
    tails = at_least(np.array([900, 8100]), mean[:2], r[:2], odds[:2], False)
    assert tails[0] == pytest.approx(chances[900:].sum(), rel=1e-3)
    assert tails[0] / tails[1] == pytest.approx(81, rel=0.02)


@pytest.mark.parametrize(
    ("least", "model"),
    [
        (3, (8.0, 2.0, 0.1, False)),
        (30, (4.0, 3.0, 1e-4, False)),
        (9, (2.0, 0.3, 0.02, False)),
        (5_000_000, (4.0, 3.0, 0.01, False)),
        (12, (3.0, 1.0, 0.0, True)),
    ],
)
def test_censored_counts_follow_the_truncated_distribution(least, model):
    rng = stream(1)
    drawn = np.array([draw_at_least(least, *model, rng) for _ in range(6000)])
    grid = least + np.arange(60) * (1 + least // 20)
    gaps = (drawn[:, None] > grid).mean(axis=0) - more_than(grid, *model) / more_than(least - 1, *model)
    assert drawn.min() >= least
    assert np.abs(gaps).max() < 1.63 / np.sqrt(len(drawn))


@numba.njit
def tail_scores(least, rate, factor, r, poisson):
    return score_tail(least, rate, factor, r, poisson)


@pytest.mark.parametrize("poisson", [False, True])
@pytest.mark.parametrize(
    ("least", "rate", "r"), [(0.0, 3.0, 2.0), (4.0, 9.0, 0.4), (60.0, 5.0, 3.0), (800.0, 500.0, 30.0)]
)
def test_a_tail_and_its_slope_match_scipy(least, rate, r, poisson):
    slope, information, tail = tail_scores(least, rate, 2.0, POISSON_DISPERSION if poisson else r, poisson)
    lower, here, higher = (distribution(2 * rate * c, r, poisson).logsf(least - 1) for c in (1 - 1e-6, 1, 1 + 1e-6))
    assert (tail, slope) == pytest.approx((here, (higher - lower) / (2e-6 * rate)), rel=1e-4, abs=1e-8)
    assert information >= 0


@pytest.mark.parametrize("count", [5, 100, 5000])
def test_a_count_is_split_in_proportion_and_its_noise_is_gamma(count):
    children, loadings, r, rng = 20_000, np.array([[1.0, 3.0, 6.0]]), 2.0, stream(2)
    counts, nothing = np.full(children, count, np.int32), np.zeros(children, np.int32)
    cells = Cells(np.arange(children + 1), nothing.astype(int), np.zeros((children, 0)), nothing, counts, nothing > 0)
    # A huge shape holds the strengths at 1, so that the exposures are sums of the noise alone.
    sites, patterns = (np.ones((1, 1)), np.ones(1), np.zeros(0), True), (np.zeros(3), np.full(3, 1e12), np.ones(3))
    model, rules = Model(loadings, np.array([[r, NEVER]]), *sites, *patterns, False), np.full(3, FROZEN)
    *_, allocated, exposure, _ = move_children(
        cells, model, np.ones((children, 3)), rules, children, rules[:0], draw_uniforms(counts, rng), rng
    )
    assert allocated.sum() == count * children
    assert stats.chisquare(allocated[0], count * children * loadings[0] / 10).pvalue > 1e-3
    assert abs(exposure[0, 0, 0] * (r + 10) - children * (r + count)) < 4 * np.sqrt(children * (r + count))


@pytest.mark.parametrize("least", [0, 20, 150])
@pytest.mark.parametrize(
    ("scale", "odds", "tolerance"), [(1, 1e-30, 0), (1, 0.1, 0.04), (20, 0.1, 0.04), (30_000, 0.02, 0.15)]
)
def test_forecasts_are_those_of_the_mixture_given_the_count_so_far(scale, odds, tolerance, least):
    least, levels = least * scale // (1 if tolerance else 5), np.array([0.05, 0.5, 0.95])
    model = (scale * np.array([[6.0], [9.0], [30.0]]), np.array([[3.0], [5.0], [8.0]]), odds, False)
    grid = least + np.unique(np.append(np.arange(200), np.geomspace(1, 1e5 * scale, 1500).astype(int)))
    beyond = (more_than(grid, *model) / more_than(np.array([least - 1]), *model)).mean(axis=0)
    means, r = (np.tile(values.T, 200) for values in model[:2])
    mean, quantiles = count_quantiles(
        means, r, 0 * r + odds, False, np.array([least]), levels, np.ones(1, np.uint64), *reseedable()
    )
    np.testing.assert_allclose(quantiles[0], grid[np.searchsorted(1 - beyond, levels)], rtol=tolerance)
    summed = least + beyond[0] / 2 + np.trapezoid(beyond, grid)
    assert mean[0] == pytest.approx(summed, rel=0.1 if summed > 1500 else 2e-3)


def test_diagnostics_match_arviz():
    import arviz

    rng = np.random.default_rng(3)
    chains = np.zeros((4, 400))
    for t in range(1, 400):
        chains[:, t] = 0.7 * chains[:, t - 1] + rng.normal(size=4)
    assert r_hat_and_ess(chains) == pytest.approx((float(arviz.rhat(chains)), float(arviz.ess(chains))), rel=0.05)
    apart = chains + np.arange(4)[:, None]
    assert r_hat_and_ess(apart)[0] == pytest.approx(float(arviz.rhat(apart)), rel=1e-3)


@pytest.mark.parametrize(
    ("lowest", "earlier", "floor"),
    [
        ([0, 0, 0, 900, 700], 0, 3),
        ([4, 900, 700], 0, 1),
        ([40, 900, 700], 0, 0),
        ([40, 900, 700], 1, 1),
        ([0, 2, 9, 30, 80, 150, 260], 0, 0),
        ([0, 60, 50], 0, 0),
    ],
)
def test_a_floor_is_seen_only_in_a_sharp_edge(lowest, earlier, floor):
    assert evident_floor(np.array(lowest), 3000, earlier) == floor


@pytest.mark.parametrize("poisson", [False, True])
def test_no_offer_gains_more_than_its_bound(poisson):
    rng, lanes = np.random.default_rng(4), LANES
    for _ in range(200):
        rates, r = (
            10 ** rng.uniform(-2, 3, 6),
            np.full(6, POISSON_DISPERSION) if poisson else 10 ** rng.uniform(-1, 2, 6),
        )
        counts, loadings = rng.poisson(rates * rng.gamma(1, 2, 6)), rates[:, None] * rng.gamma(0.3, 3, (6, lanes))
        factors = rng.lognormal(0, 1, 6)
        cells = (np.resize(of, lanes) for of in (counts * 1.0, r, r, factors, rates, np.arange(6)))
        proposals = bound_gains(
            rng.gamma(3, 1 / 3, lanes), Child(*cells, loadings, loadings), loadings.astype(np.float32)
        )
        before = distribution(factors * rates, r, poisson).logpmf(counts)
        after = distribution(factors * (rates + (loadings * proposals.strengths).T), r, poisson).logpmf(counts)
        assert (proposals.bounds >= (after - before).sum(axis=1) - 1e-6).all()


@numba.njit
def bound_gains(strengths, child, loadings):
    proposals = new_proposals(LANES, LANES)
    proposals.strengths[:] = strengths
    _set_terms(proposals, child, len(loadings))
    _bound_gains(proposals, child, len(loadings), loadings, 0)
    return proposals


def test_a_rate_is_the_product_of_loadings_and_strengths():
    rng = np.random.default_rng(5)
    loadings, strengths = rng.gamma(1, 2, (40, 6)), rng.gamma(3, 1, (30, 6)) * (rng.random((30, 6)) < 0.5)
    children, tasks = np.nonzero(rng.random((30, 40)) < np.linspace(0, 1, 30)[:, None])
    rates = cell_rates(np.searchsorted(children, np.arange(31)), tasks.astype(np.int32), loadings, strengths)
    np.testing.assert_allclose(rates, (strengths @ loadings.T)[children, tasks], rtol=1e-12, atol=1e-20)
