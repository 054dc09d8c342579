"""Ties and wild values, each of which a mixture would give a class of its own."""

import numpy as np
import pytest
from growth import TWO, errors_in_sds, fit, growth, table
from support import pair_classes

from bnp_dask.trajectories.design.resolution import count_ties, least_spread


@pytest.mark.parametrize("step", [1, 0.1, 5])
def test_the_least_spread_is_the_error_of_rounding(step):
    exact = np.random.default_rng(0).normal(0, 2 * step, 5000)
    rounded = step * np.round(exact / step)
    least = rounded.std() * least_spread(count_ties(rounded), rounded.std())
    assert least == pytest.approx((rounded - exact).std(), rel=0.03)
    assert least_spread(count_ties(exact), exact.std()) < 1e-6


@pytest.mark.parametrize("random", ["auto", "none"])
def test_subjects_who_always_give_one_rating_have_no_band_without_noise(random):
    visits = growth(300, [(3.2, 0)], effects=(0.8, 0), noise=0.5, visits=3).visits
    visits["y"] = visits["y"].round().clip(1, 5)
    assert (visits.groupby("subject")["y"].nunique() == 1).sum() > 60
    model = fit(visits, random=random, continuous="y")
    assert table(model, "bands")["residual_sd"].min() > 0.999 / np.sqrt(12)
    if random == "auto":
        assert model.n_components_ == fit(visits).n_components_ == 1


@pytest.mark.parametrize("components", [None, 2])
def test_change_from_baseline_in_short_series_has_no_class_without_noise(components):
    """Those who came once or twice lie exactly on a line."""
    cohort = growth(400, visits=3)
    visits = cohort.visits.assign(y=cohort.visits["y"] - cohort.by_row(cohort.visits["y"][::3]))
    model = fit(visits[visits["time"] <= cohort.by_row(np.arange(400) % 3)], components=components)
    assert model.n_components_ == (components or 1)
    assert table(model, "bands")["residual_sd"].min() > 0.05


@pytest.fixture(scope="module")
def cohort():
    return growth(200, TWO, seed=3)


@pytest.fixture(scope="module")
def clean(cohort):
    return fit(cohort.visits)


@pytest.mark.parametrize("components", [None, 2])
@pytest.mark.parametrize("error", [15, 100, 1e5])
def test_one_wild_value_neither_makes_a_class_nor_widens_one(cohort, clean, error, components):
    visits = cohort.visits.assign(y=cohort.visits["y"] + error * (cohort.visits.index == 52))
    model = fit(visits, components=components)
    assert model.n_components_ == 2
    assert pair_classes(model, cohort.classes)[1] > 0.99
    assert errors_in_sds(clean.components_, model.components_["mean"]).max() < 0.5
    assert errors_in_sds(clean.variances_, model.variances_["mean"]).max() < 0.5
