"""Predictors of class, weights and events, against closed forms where the classes are plain to see."""

import numpy as np
import pandas as pd
import pytest
from growth import ONE, TWO, errors_in_sds, fit, growth, table
from kept import assert_is_the_pooled_fit
from scipy.special import expit, logit

import bnp_dask as bnp
from bnp_dask.engine.runner import InProcess
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest

pytestmark = pytest.mark.usefixtures("blank_charts")
EVENT = {"event": "status", "event_time": "ended"}
RATES = np.array([[0.05, 0.03], [0.25, 0.03]])


def followed(size=600, lines=TWO, seed=0, late=0.0):
    """With constant hazards of two causes, and a treatment that halves them. Subjects enter up to `late`."""
    cohort, rng = growth(size, lines, seed=seed), np.random.default_rng(seed + 1)
    second, treated = cohort.classes.to_numpy() == 2, rng.integers(2, size=size)
    times = rng.exponential(1 / RATES[second.astype(int)]) * 2.0 ** (treated[:, None] - 0.5)
    people = pd.DataFrame(
        {
            "subject": cohort.classes.index,
            "second": second,
            "sex": np.where(rng.random(size) < 0.3 + 0.4 * second, "m", "f"),
            "treated": treated,
            "entry": np.floor(rng.uniform(0, late + 1, size)),
            "ended": times.min(axis=1).clip(max=6),
            "status": (1 + times.argmin(axis=1)) * (times.min(axis=1) < 6),
        }
    ).query("ended > entry")
    visits = cohort.visits.merge(people).query("entry <= time <= ended")
    return visits[["subject", "time", "y"]], people


@pytest.fixture(scope="module")
def joint():
    visits, people = followed()
    return (
        visits,
        people,
        fit(visits, subjects=people, components=2, membership="sex", hazard="treated", compare="entry", **EVENT),
    )


def test_the_odds_ratio_is_that_of_the_two_by_two_table(joint):
    _, people, model = joint
    cells, row = pd.crosstab(people["second"], people["sex"]).to_numpy(), model.membership_.iloc[1]
    assert (row["component"], row["term"]) == (2, "sex[T.m]")
    assert row["mean"] == pytest.approx(np.log(cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0]), abs=0.01)
    assert row["sd"] == pytest.approx(np.sqrt((1 / cells).sum()), rel=0.02)
    share = model.classes_.iloc[1]
    assert share["upper"] - share["lower"] == pytest.approx(3.92 * people["second"].sem(), rel=0.1)


def test_a_subject_with_no_visit_gets_what_their_predictors_imply(joint):
    visits, people, model = joint
    new, shares = (
        pd.DataFrame({"subject": ["f", "m", "x"], "sex": ["f", "m", None]}),
        people.groupby("sex")["second"].mean(),
    )
    np.testing.assert_allclose(model.assign(subjects=new)["p_2"], [*shares, np.nan], atol=0.01)
    assert model.assign(visits[:3], subjects=new)["subject"].tolist()[-3:] == ["f", "m", "x"]
    for rows, subjects in ((new[["subject"]][:2], new), (new[["sex"]][:2], None)):
        np.testing.assert_allclose(
            model.predict(rows.assign(time=0), subjects=subjects)["y_mean"], 10 + 16 * shares, atol=0.4
        )
    with pytest.raises(InputError, match="has the level 'male'"):
        model.assign(subjects=new.assign(sex="male"))


def test_a_stored_run_assigns_its_own_subjects_as_the_fit_did(joint, tmp_path):
    visits, people, model = joint
    again = bnp.load(model.save(tmp_path / "run") and tmp_path / "run").assign(visits, subjects=people)
    pd.testing.assert_frame_equal(again, model.members_)


@pytest.mark.parametrize("late", [0, 3])
def test_curves_and_ratios_are_the_planted_ones_also_with_delayed_entry(late):
    visits, people = followed(2500, late=late)
    model = fit(visits, subjects=people, hazard="treated", **EVENT)
    for k, rates in enumerate(RATES, 1):
        curve, causes = (t.query(f"component == {k} and 2 < time < 5") for t in (model.survival_, model.incidence_))
        assert errors_in_sds(curve, np.exp(-rates.sum() * curve["time"])).max() < 3
        each = rates[causes["cause"].astype(int) - 1] / rates.sum()
        assert errors_in_sds(causes, each * -np.expm1(-rates.sum() * causes["time"])).max() < 3
    assert errors_in_sds(model.hazards_, np.log([5, 0.5, 1, 0.5])).max() < 3
    totals = model.incidence_.groupby(["component", "time"])["mean"].sum().to_numpy()
    np.testing.assert_allclose(totals + model.survival_["mean"], 1, atol=1e-6)


def test_a_risk_is_the_classes_and_sees_nothing_after_its_time(joint):
    visits, people, model = joint
    found = model.risk([1, 2], at=2).merge(people)
    assert found["risk"].isna().equals((found["status"] > 0) & (found["ended"] <= 2))
    rates = RATES.sum(axis=1)[found["second"].astype(int)] * 0.5 ** (found["treated"] - 0.5)
    assert (found["risk"] + np.expm1(-rates * found["horizon"])).abs().mean() < 0.05
    blind = model.risk([1, 2], 2, visits.query("time <= 2"), subjects=people.drop(columns=["status", "ended"]))
    np.testing.assert_allclose(blind["risk"][found["risk"].notna()], found["risk"].dropna(), rtol=1e-9)


def test_in_one_class_a_risk_still_follows_the_subjects_own_level():
    cohort, rng = growth(800, ONE), np.random.default_rng(5)
    rates = 0.1 * np.exp(0.6 * (cohort.own[:, 0] - 10))
    ended = rng.exponential(1 / rates)
    people = pd.DataFrame({"subject": cohort.classes.index, "status": ended < 6, "ended": ended.clip(max=6)})
    model = fit(cohort.visits.merge(people).query("time <= ended"), **EVENT)
    found = model.risk(2, at=3)["risk"]
    assert model.n_components_ == 1
    assert found.corr(pd.Series(-np.expm1(-2 * rates))) > 0.8


def test_modelling_dropout_mends_the_shares():
    rng, size = np.random.default_rng(0), 3000
    rising = rng.random(size) < 0.5
    last = rng.geometric(np.where(rising, 0.35, 0.05)) - 1
    visits = pd.DataFrame({"subject": np.arange(size).repeat(6), "time": np.tile(np.arange(6), size)})
    visits = visits.assign(y=rng.normal(size=size).repeat(6) + rng.normal(1.2 * rising.repeat(6) * visits["time"]))
    visits = visits.assign(status=(last < 5).repeat(6), ended=np.minimum(last + 1, 5).repeat(6))[
        visits["time"] <= last.repeat(6)
    ]
    alone, jointly = (fit(visits, components=2, **flags) for flags in ({}, EVENT))
    assert alone.classes_["share"].min() < 0.4
    assert jointly.classes_["lower"].max() < 0.5 < jointly.classes_["upper"].min()
    at_two = jointly.survival_.groupby("component").apply(
        lambda curve: curve[["mean", "lower", "upper"]].apply(lambda of: np.interp(2, curve["time"], of))
    )
    steepest = at_two.loc[at_two["mean"].idxmin()]
    assert steepest["lower"] < 0.65**2 < steepest["upper"] < 0.7


def test_predictors_and_events_that_split_a_continuum_make_no_class():
    cohort = growth(500, ONE)
    high = cohort.by_row(cohort.own[:, 0] > 10)
    model = fit(cohort.visits.assign(high=high, status=high, ended=5.0), membership="high", **EVENT)
    assert (model.n_components_, len(model.membership_)) == (1, 0)
    assert any("nothing to predict" in caution for caution in model.summary_["cautions"])


def test_weights_give_the_weighted_share_with_its_design_error_whatever_their_scale():
    cohort = growth(600, TWO)
    second = (cohort.classes == 2).to_numpy()
    weights = np.random.default_rng(0).uniform(1, 4, 600) * np.where(second, 1, 5)
    small, large = (fit(cohort.visits.assign(w=cohort.by_row(weights * scale)), weights="w") for scale in (1e-4, 1e4))
    for name in ("classes", "components"):
        pd.testing.assert_frame_equal(table(small, name), table(large, name), rtol=1e-5)
    row, share = small.classes_.iloc[1], np.average(second, weights=weights)
    assert row["share"] == pytest.approx(share, abs=1e-3)
    error = np.linalg.norm(weights * (second - share)) / weights.sum() / (share * (1 - share))
    assert logit(row["upper"]) - logit(row["lower"]) == pytest.approx(3.92 * error, rel=0.1)


def test_a_peak_that_oversampling_raised_is_no_class():
    cohort = growth(20_000, ONE, effects=(3, 0), noise=0.5)
    chance = 0.02 + 0.5 * expit(3 * (cohort.own[:, 0] - 15))
    sample = cohort.visits.assign(w=cohort.by_row(1 / chance))[
        cohort.by_row(np.random.default_rng(0).random(20_000) < chance)
    ]
    assert [fit(sample, **flags).n_components_ for flags in ({}, {"weights": "w"})] == [2, 1]


def test_a_site_that_keeps_its_rows_gives_the_pooled_answer(tmp_path):
    visits, people = followed(300)
    visits = visits.merge(people).assign(site=lambda t: np.where(t["subject"] < "s00150", "east", "west"))
    flags = {"formula": "y ~ time", "membership": "sex", "weights": "treated + 1", "compare": ("treated",), **EVENT}
    assert_is_the_pooled_fit(fit(visits, **flags), visits, InProcess(), tmp_path, **flags)


def test_a_baseline_value_applies_to_all_visits_as_a_table_of_subjects_does(tmp_path):
    visits, people = followed(200)
    whole = visits.merge(people[["subject", "sex", "treated"]])
    sparse = whole.assign(**{name: whole[name].where(whole["time"] == 0) for name in ("sex", "treated")})
    ingest("visits", visits, tmp_path / "cohort")
    cases = ((whole, None), (sparse, None), (visits, people), (tmp_path / "cohort", people))
    first, *others = (fit(rows, "y ~ time", shared="sex + treated", subjects=subjects) for rows, subjects in cases)
    for model in others:
        pd.testing.assert_frame_equal(model.components_, first.components_)
        np.testing.assert_allclose(model.predict(visits[:9])["y_mean"], first.predict(whole[:9])["y_mean"])


def test_dates_of_events_count_from_the_first_visit(joint):
    visits, people, _ = joint
    start, year = pd.Timestamp("2020-01-01"), pd.Timedelta(days=365.25)
    dated = fit(
        visits.assign(time=start + visits["time"] * year),
        subjects=people.assign(ended=start + people["ended"] * year),
        **EVENT,
    )
    np.testing.assert_allclose(
        dated.survival_["mean"], fit(visits, subjects=people, **EVENT).survival_["mean"], atol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "flags", "said"),
    [
        ({"treated": -2}, {"weights": "treated"}, r"people.csv, line 5: Subject 's00003': treated \(-2\) is negative"),
        ({"ended": -1}, EVENT, r"people.csv, line 5: Subject 's00003': a visit \(\d\) comes after ended \(-1\)"),
        ({"ended": np.nan}, EVENT, "line 5: Subject 's00003': only one of status and ended"),
        ({}, {"event": "treated + 1", "event_time": "ended"}, "Name the one that does with --censored"),
        ({}, {"event": "status"}, "--event needs --event-time"),
        ({}, {"membership": "height"}, "no column 'height'"),
        ({}, {"membership": "time"}, "'time' changes between rows"),
        ({"entry": 1}, {"membership": "entry"}, "sets fewer than 5 subjects apart"),
    ],
)
def test_bad_input_is_located(tmp_path, change, flags, said):
    visits, people = followed(60)
    for name, value in change.items():
        people.loc[3, name] = value
    people.to_csv(tmp_path / "people.csv", index=False)
    with pytest.raises(InputError, match=said) as caught:
        fit(visits, subjects=tmp_path / "people.csv", **flags)
    assert "s000" not in caught.value.public


def test_members_merge_with_the_users_frame_on_its_own_ids():
    visits = growth(40).visits.assign(subject=lambda rows: rows["subject"].str[1:].astype(int))
    for frame in (visits, visits.astype({"subject": str})):
        model = fit(frame, components=1)
        assert len(frame.merge(model.members_).merge(model.assign(frame)[["subject"]])) == len(frame)


def test_the_report_has_each_table_figure_and_sentence(joint, tmp_path):
    model = joint[2]
    model.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for said in (
        "Odds of membership",
        "sex: m",
        "no event yet",
        "Hazard ratios",
        "logistic regression on sex",
        "jointly",
    ):
        assert said in page
    assert [len(plot().axes) for plot in (model.plot_membership, model.plot_survival, model.plot_hazards)] == [1, 3, 2]
