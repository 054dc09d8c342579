"""Coverage and bias, by simulation with classes that overlap."""

import numpy as np
import pandas as pd
import pytest
from ascents import ascent_on, block_of

import bnp_dask as bnp
from bnp_dask.trajectories.evaluation.classification import classify
from bnp_dask.trajectories.evaluation.uncertainty import uncertainty_of
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import membership_of
from bnp_dask.trajectories.inference.search import FINAL_CYCLES, FINAL_TOLERANCE, Search
from bnp_dask.trajectories.results.classes import name_classes
from bnp_dask.trajectories.results.draws import N_DRAWS
from bnp_dask.trajectories.results.tables import class_table, coefficient_table

FORMULA = "y1 + b1 ~ time + I(time**2)"


def two_classes(cohort, folder, random):
    """A fit's tables of coefficients and shares, in the planted order, without the rest of a run."""
    ascent = ascent_on(cohort.visits, folder, formula=FORMULA, random=random)
    fits = Search(ascent.engine, ascent.design, lambda _: ascent.prior, 2).sketch()
    fits = ascent.climb(fits, FINAL_CYCLES, FINAL_TOLERANCE)
    likeliest = membership_of(block_of(ascent), ascent.design, fits.expected).argmax(axis=1)
    ids = np.array([1, 2] if np.mean(1 + likeliest == cohort.classes) > 0.5 else [2, 1])
    classes = name_classes(ascent, fits, uncertainty_of(ascent, fits), Grouping.one_each(2), False, lambda *_: ids)
    draws = classes.uncertainty.draw(N_DRAWS, np.random.default_rng(0))
    sorting = classify(classes.posterior.mixture.membership(block_of(ascent)))
    shares = class_table(classes.ids, classes.posterior, draws, sorting, np.ones(2))
    return coefficient_table(classes.posterior, classes.ids), shares


@pytest.mark.parametrize("random", ["none", "1 + time"])
def test_95_percent_intervals_cover(random, tmp_path):
    """A fit's intervals miss together, so the Monte Carlo error is that between fits."""
    covered, certainty = [], []
    for seed in range(20):
        cohort = bnp.simulate_trajectories(
            500, 4, 2, targets=1, binary=1, separation=1.2, random_sd=0.5 * (random != "none"), seed=seed
        )
        found, shares = two_classes(cohort, tmp_path / str(seed), random)
        checked = ((found, cohort.coefficients.ravel()), (shares[:1], 2 / 3))
        covered.append(pd.concat((rows["lower"] <= truth) & (truth <= rows["upper"]) for rows, truth in checked).mean())
        certainty.append(shares["average_probability"].mean())
    assert np.mean(certainty) < 0.93
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * np.std(covered, ddof=1) / np.sqrt(len(covered)))


@pytest.fixture(scope="module")
def cohort():
    return bnp.simulate_trajectories(1200, 6, 2, targets=1, binary=1, random_sd=1, separation=4, seed=1)


@pytest.fixture(scope="module")
def held(cohort):
    return pd.Series(np.arange(len(cohort.visits)) % 6 == 3)


@pytest.fixture(scope="module")
def model(cohort, held):
    return bnp.TrajectoryModel(FORMULA, random="1 + time", verbose=False).fit(cohort.visits[~held])


def test_forecasts_use_each_subjects_own_effects_and_are_calibrated(model, cohort, held):
    own, strangers = (model.predict(cohort.visits[held]), model.predict(cohort.visits[held].drop(columns="subject")))
    for rows in (own, strangers):
        assert rows["y1"].between(rows["y1_lower"], rows["y1_upper"]).mean() == pytest.approx(0.9, abs=0.03)
        assert rows["b1_mean"].mean() == pytest.approx(rows["b1"].mean(), abs=0.04)
    assert (own["y1"] - own["y1_mean"]).std() < 1.35
    assert own["y1_log_density"].mean() > strangers["y1_log_density"].mean() + 0.3


def test_the_model_alone_repeats_the_members_and_the_forecasts(model, cohort, held):
    alone, rows = bnp.load(model.run_.path("model.zarr")), cohort.visits[held].sample(50, random_state=0)
    pd.testing.assert_frame_equal(alone.assign(cohort.visits[~held]), model.members_)
    blind = alone.predict(rows.drop(columns=["y1", "b1"]), given=cohort.visits[~held])
    pd.testing.assert_frame_equal(blind, model.predict(rows)[blind.columns])


def test_refitted_shares_follow_the_new_cohort(model, cohort):
    chosen = cohort.classes[(cohort.classes == 2) | (np.arange(1200) % 8 == 0)]
    members = model.assign(cohort.visits[cohort.visits["subject"].isin(chosen.index)], refit_shares=True)
    first = members.attrs["shares"][0]
    assert first["lower"] < (chosen == 1).mean() < first["upper"] < 0.3
    assert members["p_1"].mean() == pytest.approx(first["share"], abs=0.002)


def test_relating_classes_to_a_number_and_a_category(model, cohort):
    noise = np.random.default_rng(2).normal(size=1200)
    others = pd.DataFrame({"iq": 90 + 10 * cohort.classes + noise, "arm": np.where(noise > 0, "a", "b")})
    table = model.relate(others.reset_index(names="subject"), ["iq", "arm"])
    np.testing.assert_allclose(table["mean"], [100, 110, 0.5, 0.5, 0.5, 0.5], rtol=0.01, atol=0.05)
    assert table["p_value"].iloc[0] < 1e-9 < 0.01 < table["p_value"].iloc[-1]
    with pytest.raises(bnp.InputError, match=r"has another row.* with a different 'y1'"):
        model.relate(cohort.visits, "y1")
