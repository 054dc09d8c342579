"""Covariates of the pace, and other variables by pattern."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp

SLOPE = -0.02


@pytest.fixture(scope="module")
def clinic():
    rng, size = np.random.default_rng(0), 240
    age, has = rng.uniform(24, 72, size), rng.random(size) < 0.35
    rates = rng.uniform(6, 18, 14) + np.outer(has, 25 * (np.arange(14) < 5))
    counts = rng.poisson(rng.lognormal(SLOPE * (age - 48), 0.2)[:, None] * rates * rng.gamma(8, 1 / 8, rates.shape))
    people = pd.DataFrame(
        {"subject": range(size), "age": age, "noise": rng.normal(size=size), "words": rng.normal(-4.0 * has)}
    )
    people.loc[:9, "age"] = np.nan
    flags = {"covariates": "age + noise", "compare": "words", "chains": 2, "max_sweeps": 120, "verbose": False}
    sheet = pd.DataFrame(counts).add_prefix("step ").rename_axis("subject")
    return bnp.PatternModel(subjects=people, **flags).fit(sheet), people


def test_the_slopes_are_the_planted_ones(clinic):
    pace = clinic[0].pace_
    assert (np.abs(pace["mean"] - [SLOPE, 0]) < 3 * pace["sd"]).all()
    assert pace["sd"][0] == pytest.approx(0.23 / 13.9 / np.sqrt(230), rel=0.4)
    assert any("10 subjects with no age" in caution for caution in clinic[0].summary_["cautions"])


def test_a_new_child_is_forecast_and_planned_for_from_their_age(clinic, tmp_path):
    model, new = clinic[0], pd.DataFrame({"subject": ["young", "old"], "age": [26, 70], "noise": 0.0})
    listed, typed = (
        model.predict(new[["subject"]].assign(task="step 9"), subjects=new),
        model.predict(new.assign(task="step 9")),
    )
    assert listed["count_mean"].tolist() == typed["count_mean"].tolist()
    assert listed["count_mean"][0] / listed["count_mean"][1] == pytest.approx(np.exp(-44 * SLOPE), rel=0.15)
    plan = model.plan(subjects=new).query("task == 'step 9'").set_index("subject").loc[["young", "old"]]
    np.testing.assert_allclose(plan["expected"], listed["count_mean"], atol=0.01)
    assert {*plan["basis"], *listed["basis"]} == {"covariates"}
    model.subject_report("young", tmp_path / "page.html", subjects=new)
    assert f"{listed['count_mean'][0]:.1f}" in (tmp_path / "page.html").read_text()


def test_a_variable_is_compared_by_pattern_and_by_subgroup(clinic):
    model, people = clinic
    pattern, subgroups = model.contrasts_.to_dict("records")
    assert (pattern["component"], pattern["has"], subgroups["subgroup"], subgroups["other_subgroup"]) == (1, True, 2, 1)
    assert pattern["lower"] < -4 < pattern["upper"]
    np.testing.assert_allclose(model.relate(people, "words")["mean"], model.relations_["mean"])
    assert model.relate(people, "noise", adjust="age", contrasts=True)["p_value"].min() > 0.01
    page = Path(model.run_.path("report.html")).read_text()
    assert all(said in page for said in ("What sets the pace", "The groups differ in words", "regression on age"))
