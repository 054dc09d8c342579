import growth
import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp


@pytest.fixture(scope="module")
def table():
    visits = bnp.simulate_trajectories(120, 6, 1, binary=1, sites=3).visits
    number = visits["subject"].cat.codes
    arm = np.where(visits["site"] == "site3", "c", np.array(["a", "b"])[number % 2])
    return visits.assign(arm=arm, dose=number % 4 * 5, **{"body.mass": number / 7, "two words": np.sin(number)})


def fit(table, formula, random="none", **flags):
    return growth.fit(table, formula, random=random, components=1, **flags)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("time * arm", None),
        ("0 + arm + arm:time", None),
        ("C(dose) + log(time + 1) + I(time > 2)", None),
        ("poly(time, 3)", None),
        ("center(time) + scale(dose)", None),
        ("time + I(time^2) + `two words` + sqrt(body.mass)", "time + I(time**2) + `two words` + np.sqrt(`body.mass`)"),
        ("C(arm, ref='b')", "C(arm, contr.treatment('b'))"),
        ("bs(time, knots=[1, 2.5])", "bs(time, knots=[1, 2.5], lower_bound=0, upper_bound=4)"),
    ],
)
def test_terms_mean_what_they_do_on_one_table_although_sites_differ(table, ours, theirs):
    from formulaic import Formula

    x = Formula(theirs or ours, _ordering="none").get_model_matrix(table).to_numpy(float)
    model = bnp.TrajectoryModel(f"y1 ~ {ours}", random="none", components=1, verbose=False).fit(table)  # and a report
    np.testing.assert_allclose(model.components_["mean"], np.linalg.lstsq(x, table["y1"])[0], atol=1e-6)


@pytest.mark.parametrize("terms", ["ns(time, df=3) + arm", "bs(time, df=5):arm", "poly(center(time), 2)"])
def test_terms_mean_the_same_on_new_data(table, terms):
    model = fit(table, f"y1 ~ {terms}", "auto")
    pd.testing.assert_frame_equal(model.predict(table.tail(3)), model.predict(table).tail(3))


def test_a_natural_spline_is_straight_beyond_the_data(table):
    far = fit(table, "y1 ~ ns(time, df=4)").predict(pd.DataFrame({"time": [5, 6, 7]}))["y1_mean"]
    assert np.diff(far, 2) == pytest.approx(0, abs=1e-9)


def test_dates_count_from_the_first_visit_or_from_a_column(table):
    born = pd.Timestamp("2015-03-01") + pd.to_timedelta(table["subject"].cat.codes, "D")
    days = (table["time"] * 365).round()
    dated = table.assign(born=born, seen=born + pd.to_timedelta(days, "D"), months=days / 30.4375)
    dated["years"] = (days - days.groupby(table["subject"], observed=True).transform("min")) / 365.25
    for flags, plain in (({}, "years"), ({"time_origin": "born", "time_unit": "months"}, "months")):
        models = fit(dated, "y1 ~ seen", **flags), fit(dated, f"y1 ~ {plain}")
        np.testing.assert_allclose(*(model.components_["mean"] for model in models), rtol=1e-6)
        np.testing.assert_allclose(*(model.predict(dated.tail(1))["y1_mean"] for model in models), rtol=1e-6)


def test_the_kind_of_a_target_can_be_overridden(table):
    coded = table.assign(grade=table["b1"] + 1, word=table["b1"].map({0: "fail", 1: "pass"}))
    model = fit(coded, "b1 + grade + word ~ time", continuous="b1", binary=["grade", "word"])
    assert model.summary_["targets"] == {"b1": "continuous", "grade": "binary", "word": "binary"}
    np.testing.assert_allclose(model.components_["mean"][2:4], model.components_["mean"][4:])


@pytest.mark.parametrize(
    "code",
    [
        "I(open('{0}', 'w'))",
        "I(time.to_csv('{0}'))",
        "I(__import__('os').mkdir('{0}'))",
        "{{[open('{0}', 'w') for _ in time]}}",
        "C(arm, ref=open('{0}', 'w'))",
    ],
)
def test_a_formula_cannot_run_code(table, tmp_path, code):
    with pytest.raises(bnp.InputError, match="cannot"):
        fit(table, "y1 ~ " + code.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("formula", "flags", "words"),
    [
        ("y1 ~ time + dose + I(2 * time - dose)", {}, r"I\(2 \* time - dose\) is collinear with time, dose"),
        ("y1 ~ log(dose)", {}, r"log\(dose\) is infinite"),
        ("y1 ~ weight", {}, "weight"),
        ("y1 ~ I(arm * 2)", {}, "numbers"),
        ("y1 ~ time + (1 | subject)", {}, "--random"),
        ("y1 + time", {}, "needs targets"),
        ("arm ~ time", {}, "--binary"),
        ("I(0 * y1 + 3) ~ time", {}, "constant"),
        ("b1 ~ time", {"random": "1"}, "continuous"),
        ("y1 ~ poly(dose, 6)", {}, "poly"),
        ("y1 ~ C(y2)", {}, "more than 200"),
        ("y1 ~ time + time^2", {}, r"Write I\(time\^2\)"),
        ("y1 ~ (log(y2))**3", {}, r"Write I\(log\(y2\)\^3\)"),
        pytest.param("y1 ~ " + " + ".join(f"x{n}" for n in range(2000)), {}, "more than 200 terms", id="2000 terms"),
        pytest.param("y1 ~ " + " * ".join(f"x{n}" for n in range(30)), {}, "more than 200 terms", id="2**30 terms"),
        pytest.param(
            " + ".join(f"I(y1 + {n})" for n in range(50)) + " ~ bs(time, df=50)", {}, "2550 coefficients", id="wide"
        ),
    ],
)
def test_a_mistake_is_named(table, formula, flags, words):
    with pytest.raises(bnp.InputError, match=words):
        fit(table, formula, **flags)


def test_a_name_in_backticks_may_hold_any_operator(table):
    named = table.rename(columns={"time": "kg/m^2 ~ |"})
    found = fit(named, "y1 ~ `kg/m^2 ~ |` + I((`kg/m^2 ~ |` + 1)^2)", "auto").components_["mean"]
    np.testing.assert_allclose(found, fit(table, "y1 ~ time + I((time + 1)**2)", "auto").components_["mean"])


def test_a_new_level_is_an_error_and_not_a_dropped_row(table):
    with pytest.raises(bnp.InputError, match="level 'd'"):
        fit(table, "y1 ~ arm").assign(table.assign(arm="d"))
