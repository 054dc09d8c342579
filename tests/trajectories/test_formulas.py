import ast
from types import SimpleNamespace

import growth
import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.engine.summary import add_all
from bnp_dask.formula import expressions
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.terms import model_matrix, parse_terms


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


def learn(terms, frame, shards=1):
    """The matrix and what was learned, from shards of whole subjects, without a fit."""
    kinds = {name: "category" if frame[name].dtype == "category" else "number" for name in frame}
    source = SimpleNamespace(kinds=kinds, learned={}, used_rows=lambda rows: (rows, rows["subject"].to_numpy()))
    engine = SimpleNamespace(
        total=lambda step, parts, *args: add_all([step(part, *args) for part in parts]),
        cohort=SimpleNamespace(entries=lambda *_: [], sites={}),
    )
    parts = [rows for _, rows in frame.groupby(frame["subject"] * shards // (frame["subject"].max() + 1))]
    parsed = parse_terms(terms, "--formula")
    Learner(engine, parts, source, True).learn([factor for term in parsed for factor in term])
    return model_matrix(parsed, frame, source.learned)[0], source.learned


def visits_at(times):
    return pd.DataFrame({"subject": np.arange(len(times)) // 6, "time": np.asarray(times, float)})


def knots_of(terms, frame, shards=1):
    [learned] = learn(terms, frame, shards)[1].values()
    return learned["knots"]


EVEN = [0, 1, 3, 6, 12, 24] * 30
WAVES = {
    "even": EVEN,
    "baseline": EVEN + [0] * 70,
    "both": EVEN + [0] * 150 + [24] * 150,
    "years": np.array(EVEN) / 12 + 0.1,
}


@pytest.mark.parametrize("shards", [1, 7])
@pytest.mark.parametrize(
    ("waves", "call", "knots", "mixed"),
    [  # From R 4.5.3: attr(b, "knots"), and b[3, ] + 2 * b[4, ] + 3 * b[6, ]
        ("even", "bs(time, df=5)", [2.3333333, 8], [0.38878676, 1.9318439, 0.64219566, 0.037173686, 3]),
        ("baseline", "bs(time, df=5)", [0.75, 6], [0.14285714, 1.8928571, 0.85829493, 0.10599078, 3]),
        ("baseline", "ns(time, df=4)", [0.125, 1, 6], [1.912749, 0.21339036, 1.5168865, 2.2037827]),
        ("both", "ns(time, 3)", [3, 21.375], [-0.030873836, 2.4889389, 0.79353336]),
        ("years", "ns(time, df=3)", [0.29444444, 0.76666667], [-0.58975747, 2.9373967, 1.3317301]),
        ("even", "ns(time, df=1)", [], [2.906466]),
        (
            "even",
            "bs(time, df=4, degree=2, intercept=TRUE, Boundary.knots=c(0, 12))",
            [3],
            [0, 5.4166667, -15.972222, 16.555556],
        ),
        ("even", "splines::ns(time, knots=5, intercept=T, Bound=c(1, 30))", [5], [0.57780662, 2.5411342, 0.6926859]),
        ("even", "bs(time, knots=6 * 1:2, degree=1L)", [6, 12], [2.5, 0, 3]),
        ("even", "poly(time, degree=2)", [], [0.36819087, 0.080157232]),
        ("even", "scale(time, center=FALSE)", [], [7.6784004]),
    ],
)
def test_bases_are_those_of_r(waves, call, knots, mixed, shards):
    matrix, learned = learn(f"0 + {call}", visits_at(WAVES[waves]), shards)
    np.testing.assert_allclose([1, 2, 3] @ matrix.to_numpy()[[2, 3, 5]], mixed, rtol=1e-7, atol=1e-12)
    [found] = learned.values()
    np.testing.assert_allclose(np.unique(found.get("knots", []))[1:-1], knots, rtol=1e-7)


def test_a_fit_with_most_rows_at_baseline_does_not_jump():
    visits = visits_at(WAVES["baseline"])
    visits["y"] = np.sqrt(visits["time"]) + np.random.default_rng(0).normal(0, 0.1, len(visits))
    visits.loc[len(EVEN) :, "subject"] = 100 + np.arange(70)
    curve = fit(visits, "y ~ bs(time, df=5)").predict(pd.DataFrame({"time": [0, 0.01, 1]}))["y_mean"]
    np.testing.assert_allclose(curve, [0, 0, 1], atol=0.1)


@pytest.mark.parametrize("scale", [1e-6, 1, -365.25, 1e9])
def test_knots_are_near_the_quantiles_but_no_subjects_value_whatever_the_shards(scale):
    times = np.sort(2020 + np.random.default_rng(1).gamma(2, size=600)) * scale
    knots = knots_of("ns(time, df=4)", visits_at(times))
    assert knots == knots_of("ns(time, df=4)", visits_at(times), shards=100)
    assert not np.isin(knots, times).any()
    np.testing.assert_allclose(knots[4:-4], np.quantile(times, [0.25, 0.5, 0.75]), rtol=0, atol=np.ptp(times) / 500)
    assert 0 < times.min() - knots[0] < 0.11 * np.ptp(times)
    assert 0 < knots[-1] - times.max() < 0.11 * np.ptp(times)


@pytest.mark.parametrize(("subjects", "bound"), [(1, 37), (4, 37), (5, 36)])
def test_a_bound_is_exact_only_if_five_subjects_share_it(subjects, bound):
    assert knots_of("bs(time)", visits_at(EVEN + [36] * 6 * subjects), shards=35)[-1] == bound


def test_a_power_of_a_sum_gives_the_interactions_up_to_that_order(rows):
    columns = learn("(time + dose + smoker)^2 - 1", rows)[0].columns
    assert set(columns) == {"time", "dose", "smoker", "time:dose", "time:smoker", "dose:smoker"}


def test_a_stored_basis_keeps_its_knots():
    stored = {"bs(time, knots=[2], degree=1)": {"knots": [0, 0, 1, 5, 5]}}
    matrix, _ = model_matrix(parse_terms("0 + bs(time,knots=[2],degree=1)", ""), visits_at([1, 3]), stored)
    np.testing.assert_allclose(matrix, [[1, 0], [0.5, 0.5]])


@pytest.mark.parametrize(
    "call",
    [
        'C((arm),ref="b")',
        "bs(a.b,knots=(1.50,2e1,),degree=2)",
        "poly(x,2,raw=True)",
        "scale(-x**-2*(a-(b-c))/(d*e)+(-x)**(a**b)-(a**b)**.5)",
        "center((a>1)==(b<=-(c+1e-5)))",
    ],
)
def test_a_call_keeps_the_name_by_which_stored_runs_know_it(call):
    assert expressions.parse(call).text == ast.unparse(ast.parse(call))


@pytest.fixture(scope="module")
def rows():
    visits = visits_at(EVEN)
    number = visits["subject"]
    arm = pd.Categorical(np.array(list("abc"))[number // 10])
    return visits.assign(arm=arm, dose=number % 3 * 5.0, smoker=number % 2 * 1.0, **{"body mass": number / 7})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("poly(time, degree=2, raw=TRUE)", "time + I(time**2)"),
        ("stats::poly(time, 2, raw=T)", "time + I(time**2)"),
        ("poly(x=time, deg=2L, raw=FALSE)", "poly(time, 2)"),
        ("bs(time, knots=c(2,3), intercept=FALSE, Boundary.knots=c(0,24))", "bs(time, knots=[2, 3])"),
        ("ns(time, knots=seq(6, 18, by=6))", "ns(time, knots=[6, 12, 18])"),
        ("ns(time, knots=c(1:2, seq(4, 8, length.out=2)))", "ns(time, knots=[1, 2, 4, 8])"),
        ("ns(log(time + 1), knots=log(c(2, 7)))", "ns(log1p(time), knots=[log(2), log(7)])"),
        ("factor(arm, levels=c('c', 'b', 'z', 'a'))", "I(arm == 'b') + I(arm == 'a')"),
        ("factor(dose, c(10, 0, 5), c('x', 'y', 'z'))", "I(dose == 0) + I(dose == '5')"),
        ("factor(smoker, levels=c('yes', 'no'))", "I(1 - smoker)"),
        ("relevel(factor(smoker), ref='TRUE')", "I(1 - smoker)"),
        ("as.factor(dose)", "C(dose)"),
        ('relevel(factor(arm), ref="b")', "C(arm, ref='b')"),
        ("relevel(factor(dose), 2)", "C(dose, ref=5)"),
        ("relevel(factor(dose, labels=c('x', 'y', 'z')), 'z')", "C(dose, ref=10)"),
        ("scale(`body mass` * 7, scale=FALSE)", "I(subject - 14.5)"),
        ("scale(time, center=6, scale=2)", "I(time / 2 - 3)"),
        ("I((time - mean(time, na.rm=TRUE)) / sd(time)) + I(time - median(time))", "scale(time) + I(time - 4.5)"),
        ("I(smoker == TRUE) + I(smoker == 'No') + I(!smoker)", "smoker + I(1 - smoker) + I(smoker < 1)"),
        ("I(time * arm %in% c('a', 'c'))", "I(time * (arm != 'b'))"),
        ("I(!time %in% 1:3 & dose > 0 | time == 1)", "I(pmax((time != 1) * (time != 3) * (dose > 0), time == 1))"),
        ("ifelse(time > 6, time - 6, 0)", "pmax(time - 6, 0)"),
        ("ifelse(arm == 'c', 'new', ifelse(dose > 99, arm, 'control'))", "I(arm == 'c')"),
        ("time * (arm == 'a')", "time * I(arm == 'a')"),
        ("log(time + 1, base=2) + cos(2 * pi * time)", "log2(time + 1) + I(time >= 0)"),
        ("I(time %% 2 + time %/% 2 * 2) + round(time / 7, 1)", "time + I(floor(time / 0.7 + 0.5) / 10)"),
    ],
)
def test_what_r_users_type(rows, typed, meant):
    np.testing.assert_allclose(learn(typed, rows, shards=3)[0], learn(meant, rows)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("bs(time, knots=quantile(time, 0.5))", "give only `df`"),
        ("bs(time, knots=k)", r"as in c\(2, 3\)"),
        ("bs(time, knots=30)", "between the boundary knots, 0 and 24"),
        ("bs(time, knots=1:1e9)", "from 1 to 1000"),
        ("bs(time, df=2)", "df must be a whole number from 3"),
        ("bs(time, Boundary.knots=24)", "two different numbers"),
        ("bs(time, df=4, Boundary.knots=c(30, 40))", "no row lies between"),
        ("bs(time, df=30, degree=1)", "would jump"),
        ("ns(pmax(time, 6), df=2)", "every knot falls on that boundary"),
        ("ns(0 * time)", "only one value"),
        ("ns(time, degree=2)", "takes: x, df, knots, intercept, Boundary.knots"),
        ("poly(time, 2, raw='yes')", "TRUE or FALSE"),
        ("factor(arm, levels=c('a', 'b'))", "leave out c"),
        ("factor(arm, ordered=TRUE)", "Leave out `ordered`"),
        ("relevel(factor(dose), ref=5)", '"0", "5", "10". A number without quotes'),
        ("relevel(arm, ref=b)", 'as "b"'),
        ("I(dose = 5)", "write `==`"),
        ("I(dose > 1 && time > 1)", "Write `&`"),
        ("I(1 < time < 3)", "do not chain"),
        ("arm %in% c('a', 'b')", r"inside I\(\)"),
        ("time / 12", r"write I\(time / 12\)"),
        ("data$time", "the column alone"),
        ("s(time)", r"write ns\("),
        ("ifelse(time > 12, NA, time)", "cells empty"),
        ("body mass", "backticks"),
        ("log(time", r"Expected `\)`"),
        (".", "Name them"),
    ],
)
def test_what_cannot_work_says_what_to_write(rows, typed, words):
    with pytest.raises(bnp.InputError, match=words):
        learn(typed, rows)


def test_an_r_formula_is_fitted_reported_and_read_back(table, tmp_path):
    formula = (
        "y1 ~ splines::ns(time, knots=c(1,2)) + (time > 3)"
        " + factor(dose, levels=c(15,10,5,0), labels=c('w','x','y','z'))"
        " + ifelse(arm %in% c('a','c'), 'old', 'new')"
    )
    model = bnp.TrajectoryModel(formula, components=1, verbose=False).fit(table, out=tmp_path / "run")
    assert model.components_["term"].str.endswith("[T.z]").sum() == 1
    pd.testing.assert_frame_equal(bnp.load(tmp_path / "run").predict(table.tail(3)), model.predict(table).tail(3))
