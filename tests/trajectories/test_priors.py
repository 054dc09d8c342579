import growth
import numpy as np
import pytest
from support import pair_classes

import bnp_dask as bnp

FORMULA = "y1 + y2 ~ time + I(time**2)"


@pytest.fixture(scope="module")
def cohort():
    return bnp.simulate_trajectories(400, random_sd=0.3, seed=8)


def fit(table, tmp_path, text, formula=FORMULA, **flags):
    (tmp_path / "prior.toml").write_text(text)
    return growth.fit(table, formula, prior=tmp_path / "prior.toml", **flags)


def test_a_normal_prior_gives_the_conjugate_posterior(tmp_path):
    table = bnp.simulate_trajectories(8, 3, 1).visits
    text = """
        [targets.y1]
        terms = { intercept = { mean = 2, sd = 0.3 }, time = { mean = -1, sd = 0.1 } }
        residual = { sd = 1.5, weight = 1e9 }
    """
    found = fit(table, tmp_path, text, "y1 ~ time", components=1, random="none").components_
    x, precision = np.column_stack([np.ones(24), table["time"]]) / 1.5, np.diag([0.3**-2, 0.1**-2])
    covariance = np.linalg.inv(x.T @ x + precision)
    np.testing.assert_allclose(found["mean"], covariance @ (x.T @ table["y1"] / 1.5 + precision @ [2, -1]), 1e-5)
    np.testing.assert_allclose(found["sd"], np.sqrt(np.diag(covariance)), 1e-5)


def test_a_class_with_its_own_prior_keeps_its_number_and_its_fixed_coefficient(cohort, tmp_path):
    level, _, bend = cohort.coefficients[2, 0]
    text = f'[classes.1.y1.terms]\nIntercept = {{ mean = {level}, sd = 0.1 }}\n"I(time**2)" = {{ fixed = {bend} }}'
    model = fit(cohort.visits, tmp_path, text, random="1 + time")
    row = model.components_.iloc[2]
    assert pair_classes(model, cohort.classes)[0] == [2, 3, 1]
    assert (row["mean"], row["sd"]) == pytest.approx((bend, 0), abs=1e-7)


def test_the_effects_covariance_can_be_fixed(cohort, tmp_path):
    text = "alpha = 0.5\n[targets.y1]\nrandom = { covariance = [[0.4, 0.01], [0.01, 0.02]], fixed = true }"
    model = fit(cohort.visits, tmp_path, text, random="1 + time")
    fixed = model.variances_.query("target == 'y1' and parameter != 'residual_sd'")
    np.testing.assert_allclose(fixed[["mean", "lower", "upper"]].T, [[0.4, 0.01, 0.02]] * 3)
    assert model.summary_["alpha"] == 0.5
    later = bnp.TrajectoryModel(FORMULA, random="1 + time", prior=model, verbose=False).fit(cohort.visits)
    np.testing.assert_allclose(later.variances_.loc[fixed.index[0], ["mean", "lower", "upper"]].astype(float), 0.4)
    assert later.summary_["alpha"] == 0.5


def test_an_earlier_run_as_prior_adds_up_to_the_whole_fit(cohort):
    flags = {"random": "1", "shared": "wave"}
    table = cohort.visits.assign(wave=np.sin(np.arange(len(cohort.visits))))
    late = table["subject"].cat.codes >= 340
    first = growth.fit(table[~late], FORMULA, **flags)
    second = growth.fit(table[late], FORMULA, prior=first, **flags).components_
    whole = growth.fit(table, FORMULA, warm=first, **flags).components_
    assert (np.abs(second["mean"] - whole["mean"]) < 0.3 * whole["sd"]).all()
    np.testing.assert_allclose(second["sd"], whole["sd"], rtol=0.1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[targets.y1.terms]\nage = { fixed = 0 }", "term 'age'"),
        ("[targets.y1.terms]\ntime = { mean = 0 }", "targets.y1.terms.time.sd"),
        ("[classes.2.y1]", "numbered"),
        (f"[targets.y1]\nrandom = {{ covariance = {np.eye(4).tolist()} }}", "--random"),
    ],
)
def test_a_mistake_is_named(cohort, tmp_path, text, words):
    with pytest.raises(bnp.InputError, match=words):
        fit(cohort.visits, tmp_path, text)


def test_the_plain_model_takes_no_covariance(cohort, tmp_path):
    with pytest.raises(bnp.InputError, match="--random: there is none"):
        fit(cohort.visits, tmp_path, "[targets.y1]\nrandom = { covariance = [[1]] }", random="none")
