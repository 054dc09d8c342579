import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.cli.shared import show_run
from bnp_dask.trajectories.results import causes


def fit(formula, data, **settings):
    return bnp.TrajectoryModel(formula, workers=1, verbose=False, **settings).fit(data)


@pytest.fixture
def told(words, capsys):
    """What the terminal and the report say."""

    def both(model):
        show_run(model.run_, as_json=False)
        return capsys.readouterr().out, words(Path(model.run_.path("report.html")).read_text())

    return both


def test_one_class_is_told_as_a_continuum(continuum, told):
    terminal, report = told(continuum)
    assert continuum.n_components_ == 1 < continuum.n_bands_
    for said in (
        "subjects lie on a continuum",
        "effects.csv",
        f"made of {continuum.n_bands_} bands, which are not subgroups",
        "levels of score that are not spread normally.",
        "The time axis is time.",
        "Random effects, chosen by the evidence: a level and a slope (1 + time) for score.",
    ):
        assert said in terminal
        assert said in report
    assert "subjects lie on a continuum" in continuum._repr_html_()
    assert "Ray and Lindsay" in report
    assert not re.search("entropy|odds|average.probability|recurrence|shares by site", terminal + report, re.I)


@pytest.mark.parametrize(
    ("departure", "cause"),
    [
        ("tails", causes.TAILS),
        ("spread", causes.OWN_SPREAD),
        ("skew", causes.SKEW),
        ("growth", causes.GROWING),
        ("slopes", causes.SLOPES),
    ],
)
def test_the_cause_of_the_bands_is_named(one_group, departure, cause):
    assert causes.causes_of_bands(fit("score ~ time", one_group(departure)).run_.tree)[1] == {cause: ["score"]}


def test_the_centile_plot_is_the_table(continuum):
    times, median = continuum.plot_centiles().axes[0].lines[0].get_data()
    rows = continuum.centiles_.query("centile == 50")
    np.testing.assert_allclose([times, median], [rows["time"], rows["curve"]])


def test_each_counts_curves_are_drawn(continuum):
    drawn = [line.get_ydata() for axes in continuum.plot_evidence_curves().axes for line in axes.lines]
    np.testing.assert_allclose(np.concatenate(drawn), continuum.evidence_curves_["mean"])
    assert set(continuum.evidence_classes_["classes"]) == set(continuum.evidence_["classes"])


@pytest.mark.parametrize("name", ["bands", "curves", "effects"])
def test_attributes_are_the_files(continuum, name):
    stored = pd.read_csv(continuum.run_.path(f"{name}.csv"))
    pd.testing.assert_frame_equal(getattr(continuum, f"{name}_"), stored, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_a_subjects_page_places_them_on_the_continuum(continuum, tmp_path, words):
    effects = continuum.effects_.set_index("subject")
    at_the_end = (effects["score_Intercept"] + 5 * effects["score_time"]).sort_values()
    subject = at_the_end.index[450]
    continuum.subject_report(subject, tmp_path / "page.html")
    text = words((tmp_path / "page.html").read_text())
    assert int(re.search(r"near centile (\d+) for score", text)[1]) == pytest.approx(75, abs=4)
    shown = float(re.search(r"score Intercept (\S+)", text)[1].replace("−", "-"))
    assert shown == pytest.approx(effects["score_Intercept"][subject], abs=0.05)


def test_fixed_classes_are_judged_in_pairs(one_group, told):
    near, far = one_group("spread", 300), one_group("", 100)
    data = pd.concat([near, far.assign(subject="far" + far["subject"], score=far["score"] + 12)])
    model = fit("score ~ time", data, components=3, random="1 + time", random_variance="class")
    terminal, report = told(model)
    assert sorted(model.separation_["verdict"]) == ["differ only in noise", "distinct"]
    for pair in model.separation_.itertuples():
        assert re.search(
            rf"Classes {pair.component} \(.{{,60}}\) and {pair.neighbour} \(.*?\) (are )?{pair.verdict}", report
        )
        assert pair.verdict in terminal
    for said in ("Random effects, as set", "Random effects by class", "a covariance for each class", "Hennig"):
        assert said in report
    assert "Bands were grouped" not in report


def test_the_methods_give_each_targets_own_effects(one_group, told):
    data = one_group("", 150).assign(noise=np.random.default_rng(1).normal(size=900))
    model = fit("score + noise ~ time", data, residual_variance="common")
    methods = told(model)[1].split("We analysed")[1]
    assert "a level and a slope (1 + time) for score; none for noise, with one common covariance" in methods
    assert "one common residual variance" in methods
    assert not hasattr(model, "separation_")


def test_the_prior_command_takes_the_models_settings(visits, command, tmp_path, words):
    visits.assign(wave=visits["time"].round()).to_csv(tmp_path / "visits.csv", index=False)
    flags = ["--random", "none", "--time", "wave", "--residual-variance", "common", "--random-variance", "class"]
    command("prior", tmp_path / "visits.csv", "--formula", "y1 ~ time + wave", *flags, "--out", tmp_path / "prior.html")
    assert "held at time =" in words((tmp_path / "prior.html").read_text())
