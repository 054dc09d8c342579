import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bnp_dask.numerics.lanes import LANES
from bnp_dask.numerics.reseeding import reseedable
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.evaluation.diagnostics import r_hat_and_ess
from bnp_dask.patterns.mcmc.augmentation import allocate_counts, draw_uniforms
from bnp_dask.patterns.mcmc.child_moves import Proposals, _bound_gains
from bnp_dask.patterns.model.cells import Cells, Child
from bnp_dask.patterns.model.encoding import CountEncoding, count_octaves
from bnp_dask.patterns.model.noise import POISSON_DISPERSION, draw_at_least, log_densities
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import cell_rates
from bnp_dask.patterns.predictive.quantiles import count_quantiles
from bnp_dask.patterns.queries.forecasts import NO_CELLS
from bnp_storage.stores.block import Block


def distribution(rate, dispersion, poisson):
    return stats.poisson(rate) if poisson else stats.nbinom(dispersion, dispersion / (dispersion + rate))


@pytest.mark.parametrize("poisson", [False, True])
def test_log_densities_match_scipy(poisson):
    rng = np.random.default_rng(0)
    rates, dispersion = 10 ** rng.uniform(-3, 6, 2000), 10 ** rng.uniform(-2, 4, 2000)
    counts = rng.poisson(rates * rng.gamma(2, 0.5, 2000)).astype(np.int32)
    expected = distribution(rates, dispersion, poisson).logpmf(counts)
    np.testing.assert_allclose(log_densities(counts, rates, dispersion, poisson), expected, 1e-8, 1e-7)


@pytest.mark.parametrize(
    ("least", "rate", "dispersion", "poisson"),
    [(3, 8.0, 2.0, False), (30, 4.0, 3.0, False), (9, 2.0, 0.3, False), (12, 3.0, 1.0, True)],
)
def test_censored_counts_follow_the_truncated_distribution(least, rate, dispersion, poisson):
    rng, whole = stream(1), distribution(rate, dispersion, poisson)
    drawn = np.array([draw_at_least(least, rate, dispersion, poisson, rng) for _ in range(8000)])
    grid = least + np.arange(60)
    gaps = (drawn[:, None] <= grid).mean(axis=0) - (1 - whole.sf(grid) / whole.sf(least - 1))
    assert drawn.min() == least
    assert np.abs(gaps).max() < 1.63 / np.sqrt(len(drawn))


@pytest.mark.parametrize("count", [5, 100, 5000])
def test_a_count_is_split_in_proportion_and_its_noise_is_gamma(count):
    children, loadings, r = 20_000, np.array([[1.0, 3.0, 6.0]]), 2.0
    cells = Cells(
        np.arange(children + 1),
        np.zeros(children, np.int32),
        np.full(children, count, np.int32),
        np.zeros(children, bool),
        np.zeros(children, np.int8),
    )
    # A huge shape holds the strengths at 1, so that the exposures are sums of the noise alone.
    model, rng = (Model(loadings, np.array([r]), np.zeros(3), np.full(3, 1e12), np.ones(3), False), stream(2))
    uniforms = draw_uniforms(cells.counts, rng)
    allocated, exposure = allocate_counts(cells, -1, model, np.ones((children, 3)), uniforms, rng)
    assert allocated.sum() == count * children
    assert stats.chisquare(allocated[0], count * children * loadings[0] / 10).pvalue > 1e-3
    assert abs(exposure[0, 0] * (r + 10) - children * (r + count)) < 4 * np.sqrt(children * (r + count))


@pytest.mark.parametrize(("scale", "tolerance"), [(1, 0), (100, 0), (30_000, 0.1)])
def test_predictive_quantiles_are_those_of_the_mixture(scale, tolerance):
    rates, dispersion = scale * np.array([[2.0, 9.0, 30.0]]), np.array([[3.0, 5.0, 8.0]])
    levels, grid = np.array([0.05, 0.5, 0.95]), np.arange(0, 200 * scale, 1 + scale // 1000)
    exact = grid[np.searchsorted(distribution(rates.T, dispersion.T, False).cdf(grid).mean(axis=0), levels)]
    found = count_quantiles(rates, dispersion, False, levels, np.ones(1, np.uint64), *reseedable())
    np.testing.assert_allclose(found[0], exact, rtol=tolerance)


def test_diagnostics_match_arviz():
    import arviz

    rng = np.random.default_rng(3)
    chains = np.zeros((4, 400))
    for t in range(1, 400):
        chains[:, t] = 0.7 * chains[:, t - 1] + rng.normal(size=4)
    assert r_hat_and_ess(chains) == pytest.approx((arviz.rhat(chains), arviz.ess(chains)), rel=0.05)
    apart = chains + np.arange(4)[:, None]
    assert r_hat_and_ess(apart)[0] == pytest.approx(arviz.rhat(apart), rel=1e-3)


def test_only_a_few_counts_far_beyond_their_task_are_capped():
    ordinary = [3] * 90 + [20] * 10
    counts = {
        "typo": [*ordinary, 9999],
        "long tail": [*ordinary, 100, 400, 1500],
        "rare pattern": [*ordinary, *[2000] * 5],
        "seldom seen": [2000, 3000],
        **{f"other {i}": ordinary for i in range(20)},
    }
    rows = pd.DataFrame([(task, n, False) for task in counts for n in counts[task]], columns=list(NO_CELLS))
    block, encoding = Block(np.zeros(1), np.zeros(1), np.array([len(rows)]), rows), CountEncoding(list(counts), 0)
    capped = encoding.with_caps(count_octaves(encoding.cells(block), len(counts))).cells(block).counts
    assert capped.tolist() == rows["count"].replace(9999, 32).tolist()


@pytest.mark.parametrize("poisson", [False, True])
def test_no_offer_gains_more_than_its_bound(poisson):
    rng, lanes = np.random.default_rng(4), LANES
    for _ in range(200):
        rates, r = (
            10 ** rng.uniform(-2, 3, 6),
            np.full(6, POISSON_DISPERSION) if poisson else 10 ** rng.uniform(-1, 2, 6),
        )
        counts, loadings = rng.poisson(rates * rng.gamma(1, 2, 6)), rates[:, None] * rng.gamma(0.3, 3, (6, lanes))
        proposals = Proposals(np.arange(lanes), np.ones(lanes), rng.gamma(3, 1 / 3, lanes), np.zeros(lanes))
        bound_gains(proposals, Child(counts * 1.0, r, rates, np.arange(6), loadings.T.copy()), loadings)
        after = distribution(rates + (loadings * proposals.strengths).T, r, poisson).logpmf(counts)
        assert (proposals.bounds >= (after - distribution(rates, r, poisson).logpmf(counts)).sum(axis=1) - 1e-6).all()


@numba.njit
def bound_gains(proposals, child, loadings):
    _bound_gains(proposals, child, len(loadings), loadings, 0)


def test_a_rate_is_the_product_of_loadings_and_strengths():
    rng = np.random.default_rng(5)
    loadings, strengths = rng.gamma(1, 2, (40, 6)), rng.gamma(3, 1, (30, 6)) * (rng.random((30, 6)) < 0.5)
    children, tasks = np.nonzero(rng.random((30, 40)) < np.linspace(0, 1, 30)[:, None])
    rates = cell_rates(np.searchsorted(children, np.arange(31)), tasks.astype(np.int32), loadings, strengths)
    np.testing.assert_allclose(rates, (strengths @ loadings.T)[children, tasks], rtol=1e-12, atol=1e-20)
