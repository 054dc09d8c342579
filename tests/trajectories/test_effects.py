"""The time axis, the random effects that the evidence chooses, and each subject's own coefficients."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from growth import TWO, fit, growth, table

import bnp_dask as bnp


@pytest.fixture(scope="module")
def visits():
    cohort = growth(150, effects=(2, 0.8))
    return cohort.visits.assign(age=cohort.by_row(np.random.default_rng(0).uniform(20, 60, 150)))


def test_each_target_gets_the_effects_that_it_has():
    spreads = {"plain": (0, 0), "level": (1.5, 0), "both": (1.5, 0.5)}
    targets = {name: growth(300, effects=sds, seed=n).visits["y"] for n, (name, sds) in enumerate(spreads.items())}
    visits = growth(300).visits.assign(**targets, flag=np.random.default_rng(9).integers(2, size=1500))
    model = fit(visits, "plain + flag + level + both ~ time")
    assert model.summary_["random"] == {"plain": "none", "flag": "none", "level": "1", "both": "1 + time"}
    assert model.summary_["n_bands"] == 1
    own = ["level_Intercept", "both_Intercept", "both_time"]
    assert list(table(model, "effects")) == ["subject", *(name + end for name in own for end in ("", "_sd"))]
    pd.testing.assert_frame_equal(bnp.load(model.run_.address).assign(visits), model.members_)


def test_classes_are_not_taken_for_random_effects():
    visits = growth(200, TWO, effects=(0, 0)).visits
    chosen, plain = fit(visits), fit(visits, random="none")
    assert chosen.summary_["random"] == {"y": "none"}
    pd.testing.assert_frame_equal(chosen.components_, plain.components_, rtol=1e-4)
    assert not Path(chosen.run_.path("effects.csv")).exists()


def test_single_visits_have_no_time_axis_and_no_effects(visits):
    summary = fit(visits[::6]).summary_
    assert (summary["time"], summary["random"]) == (None, {"y": "none"})


@pytest.mark.parametrize(
    ("formula", "name", "time", "random"),
    [
        ("y ~ age + time", "time", None, "1 + time"),
        ("y ~ age + x", "x", None, "1 + x"),
        ("y ~ dose + week", "week", None, "1 + week"),
        ("y ~ dose + x", "x", "X", "1 + x"),
        ("y ~ log(time + 1)", "time", None, "1 + log(time + 1)"),
        ("y ~ ns(time, df=2)", "time", None, "1 + time"),
        ("y ~ age + `days in care`", "days in care", None, "1 + days in care"),
        ("y ~ log(`days in care` + 1)", "days in care", None, "1 + log(days in care + 1)"),
    ],
)
def test_the_slope_is_along_the_time_axis(visits, formula, name, time, random):
    rows = visits.assign(dose=np.sin(np.arange(len(visits)))).rename(columns={"time": name})
    model = fit(rows, formula, time=time, components=1)
    assert (model.summary_["time"], model.summary_["random"]["y"]) == (name, random)
    curve = table(model, "curves")
    assert curve["time"].iloc[[0, -1]].tolist() == [0, 4]
    assert curve["mean"].iloc[-1] - curve["mean"].iloc[0] == pytest.approx(4, abs=0.8)


@pytest.mark.parametrize(
    ("time", "words"),
    [("age", "same at all of a subject's visits"), ("week", "There are: age, time"), ("arm", "not a numeric")],
)
def test_a_time_axis_that_cannot_be_one_is_refused(visits, time, words):
    with pytest.raises(bnp.InputError, match=words):
        fit(visits.assign(arm=np.where(visits["age"] > 40, "a", "b")), "y ~ age + time + arm", time=time)


def test_own_coefficients_are_the_best_linear_unbiased_predictions(visits):
    rows = visits.sample(frac=0.7, random_state=0)
    model = fit(rows, "y ~ time + age", components=1)
    fixed, (noise, a, b, c) = model.components_["mean"].to_numpy(), model.variances_["mean"]
    found = table(model, "effects").set_index("subject")
    for subject, own in rows.groupby("subject"):
        x = np.column_stack([np.ones(len(own)), own["time"], own["age"]])
        covariance = np.linalg.inv(x[:, :2].T @ x[:, :2] / noise**2 + np.linalg.inv([[a, b], [b, c]]))
        mean = fixed[:2] + covariance @ x[:, :2].T @ (own["y"] - x @ fixed) / noise**2
        np.testing.assert_allclose(found.loc[subject, ["y_Intercept", "y_time"]], mean, atol=1e-3)
        np.testing.assert_allclose(found.loc[subject, "y_time_sd"], np.sqrt(covariance[1, 1]), rtol=0.05)


def test_own_coefficients_over_several_bands_are_calibrated(banded, lopsided):
    found = table(banded, "effects").set_index("subject").loc[lopsided.classes.index]
    errors = (found[["y_Intercept", "y_time"]] - lopsided.own) / found[["y_Intercept_sd", "y_time_sd"]].to_numpy()
    np.testing.assert_allclose(errors.mean(), 0, atol=0.15)
    np.testing.assert_allclose(errors.std(), 1, atol=0.1)
