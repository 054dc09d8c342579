import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask import InputError


def test_held_values_and_the_axis_can_be_set(classes, command, tmp_path, words):
    out = tmp_path / "report.html"
    command("report", classes.run_.address, "--out", out, "--at", "age=40", "arm=<b>new</b>")
    assert "held at age = 40.0 and arm = <b>new</b>. That is outside the data's range" in words(out.read_text())
    command("report", classes.run_.address, "--out", out, "--time", "age")
    assert "across the cohort's range" in words(out.read_text())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--at", "age"], "as NAME=VALUE"),
        (["--at", "height=2"], "age, arm"),
        (["--at", "age=old"], "needs a number"),
        (["--at", "age=nan"], "needs a number"),
        (["--at", "arm=other"], "levels"),
        (["--time", "arm"], "not a numeric predictor"),
        (["--syllabus", "syllabus.csv"], "needs a run of patterns"),
        (["--out", "members.csv"], "must end in .html"),
        (["--site", "site1"], "Add --subject"),
        (["--subject", "child007"], "needs --out"),
        (["--subject", "child007", "--out", "{run}/child.html"], "inside a run folder"),
        (["--subject", "child007", "--out", "{run}/pages/child.html"], "inside a run folder"),
        (["--subject", "nobody", "--out", "child.html"], "no subject 'nobody'"),
        (["--subject", "child007", "--site", "site2", "--out", "child.html"], "at the site 'site2'"),
        (["--subject", "child007", "--with", "{run}", "--out", "child.html"], "the other model"),
    ],
)
def test_mistakes_are_refused(classes, command, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        command("report", classes.run_.address, *(flag.format(run=classes.run_.address) for flag in flags))
    assert not list(tmp_path.iterdir())


def test_a_childs_page_has_their_patterns_plan_and_forecast(patterns, classes, syllabus, command, tmp_path, words):
    out, child = tmp_path / "child.html", "child007"
    flags = ["--subject", child, "--with", classes.run_.address, "--syllabus", syllabus, "--out", out]
    command("report", patterns.run_.address, *flags)
    text = words(out.read_text())
    assert f"that of class {classes.members_.set_index('subject')['component'][child]} (" in text
    assert "Forecast, with 90% intervals" in text
    plan = patterns.plan(syllabus).query("subject == @child")
    assert len(plan)
    assert all(task in text for task in plan["task"])
    assert [subject for subject in patterns.members_["subject"] if subject in text] == [child]


def test_a_childs_forecast_is_that_of_predict(classes, visits):
    time, drawn = classes.plot_subject("child007").axes[0].lines[1].get_data()
    last = visits[visits["subject"] == "child007"].iloc[-1]
    rows = pd.DataFrame({"time": time, **last[["subject", "site", "age", "arm"]]})
    assert time[0] == last["time"] < time[-1]
    np.testing.assert_allclose(drawn, classes.predict(rows)["y1_mean"])


def test_an_id_at_two_sites_needs_its_site(visits, tmp_path):
    twice = visits.assign(subject=visits["subject"].replace("child002", "child001"))
    model = bnp.TrajectoryModel("y1 ~ time", components=1, verbose=False).fit(twice)
    with pytest.raises(InputError, match="Choose one with --site"):
        model.subject_report("child001", tmp_path / "child.html")
    model.subject_report("child001", tmp_path / "child.html", site="site2")
    assert "site2" in (tmp_path / "child.html").read_text()


def test_prior_draws_follow_the_prior_file(visits, tmp_path):
    prior = tmp_path / "prior.toml"
    prior.write_text("[targets.y1.terms]\nIntercept = {mean = 20, sd = 0.5}\ntime = {fixed = -2}\n")
    lines = bnp.TrajectoryModel("y1 ~ time", prior=prior).plot_prior(visits).axes[0].lines
    starts = np.array([line.get_ydata() + 2 * line.get_xdata() for line in lines[:40]])
    assert np.ptp(starts, axis=1).max() < 1e-6
    assert starts.mean() == pytest.approx(20, abs=4 * 0.5 / np.sqrt(40))
    assert lines[40].get_ydata().mean() == pytest.approx(visits["y1"].mean(), abs=0.3)


def test_the_prior_command_takes_an_earlier_run(classes, visits, command, tmp_path):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    model = ["--formula", classes.formula, "--random", "1", "--shared", "arm", "--prior", classes.run_.address]
    for name in ("prior.html", "prior.png"):
        command("prior", tmp_path / "visits.csv", *model, "--out", tmp_path / name)
    assert "Numbered bundles" in (tmp_path / "prior.html").read_text()
    assert (tmp_path / "prior.png").read_bytes().startswith(b"\x89PNG")
