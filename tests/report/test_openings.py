"""Names, verdicts on sites, dates, figures for a paper, and the record of forecasts."""

import os
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.report.common.sites import compared
from bnp_dask.report.figures import FIGURES
from bnp_dask.report.page import render_run, run_page
from bnp_dask.report.patterns.record import record_section


def curves(means, sites=("north",), size=60):
    """A class for each row of means at the times 0 to 4."""
    rng, values = np.random.default_rng(0), np.repeat(means, size, axis=0)
    table = pd.DataFrame({"subject": np.arange(len(values)).repeat(5), "month": np.tile(np.arange(5), len(values))})
    return table.assign(score=rng.normal(values).ravel(), site=np.resize(sites, len(values)).repeat(5))


def fit(table, formula="score ~ month + I(month**2)"):
    return bnp.TrajectoryModel(formula, workers=1, verbose=False).fit(table)


def test_a_class_is_named_by_its_start_and_its_change():
    model = fit(curves([[50, 60, 70, 80, 90], [30, 35, 40, 45, 50], [10] * 5, [50, 35, 30, 35, 50]]))
    groups = {group.name.partition(" · ")[2]: group.meaning for group in run_page(model.run_.tree).openings[0].groups}
    assert set(groups) == {
        "High start, rising fast",
        "Middle start, rising",
        "Low start, level",
        "High start, falling then rising",
    }
    assert groups["High start, rising fast"].startswith("On average, score rises from ")
    start, end = (float(word) for word in groups["High start, rising fast"].split()[5:8:2])
    assert (start, end) == pytest.approx((50, 90), abs=0.5)


def test_a_pattern_is_named_by_its_area_or_else_its_tasks(patterns, tmp_path, words):
    own = patterns.patterns_["tasks"][0].split("; ")
    tasks = patterns.components_["task"].unique()
    syllabus = pd.DataFrame({"task": tasks, "area": np.where(np.isin(tasks, own), "Talking", "")})
    text = words(Path(patterns.report(tmp_path / "r.html", syllabus=syllabus)).read_text())
    assert f"on all {len(own)} tasks of Talking, and no other." in text
    assert text.count("1 · Talking") >= 4
    assert f"and {len(own) - 1} more" in run_page(patterns.run_.tree).openings[0].groups[0].name


def test_the_users_names_stand_everywhere_and_stay_text(classes, command, tmp_path, words):
    command("report", classes.run_.address, "--name", "2=<i>Late</i> bloomers", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (words(page).count("2 · <i>Late</i> bloomers") > 4, "<i>" in page) == (True, False)
    with pytest.raises(bnp.InputError, match=r"no class 7 to name. It has 1 and 2"):
        classes.report(tmp_path / "r.html", names={7: "x"})


def test_sites_that_differ_by_chance_are_seldom_called_different():
    rng, sizes, alarms = np.random.default_rng(0), pd.Series({"a": 30, "b": 80, "c": 300}), 0
    truth = pd.Series([0.05, 0.3, 0.6])
    reach = 1.96 * np.sqrt(truth * (1 - truth) / sizes.sum())
    cohort = pd.DataFrame({"share": truth, "lower": truth - reach, "upper": truth + reach})
    rows = pd.MultiIndex.from_product([sizes.index, truth.index], names=["site", "component"]).to_frame(index=False)
    size = rows["site"].map(sizes)
    for _ in range(300):
        shares = rows.assign(share=rng.binomial(size, rows["component"].map(truth)) / size)
        alarms += compared(shares, sizes, cohort)["differs"].any()
    assert alarms <= 15


def test_a_site_that_lacks_a_class_is_named_in_the_opening(words):
    table = curves([[0, 3, 6, 9, 12], [0] * 5], ["north", "south", "west"], 90)
    assert "by no more than chance" in run_page(fit(table).run_.tree).openings[0].sites
    tree = fit(table[(table["site"] != "west") | (table["subject"] >= 90)]).run_.tree
    assert "west has nobody in class 2 (Rising), against 50% elsewhere" in run_page(tree).openings[0].sites
    assert "yes, but it lacks class 2 (Rising)" in words(render_run(tree))


def test_a_page_has_the_date_of_its_data(tmp_path):
    curves([[0] * 5]).to_csv(path := tmp_path / "visits.csv", index=False)
    os.utime(path, (datetime(2026, 3, 4, 12).timestamp(),) * 2)
    assert f"Data of 2026-03-04 · Fitted on {date.today()}" in render_run(fit(path).run_.tree)


def test_a_childs_forecast_reaches_their_next_visits(classes, visits):
    times = visits.loc[visits["subject"] == "child007", "time"].to_numpy()
    ahead = classes.plot_subject("child007").axes[0].lines[1].get_xdata()
    assert ahead[-1] - times[-1] >= 2 * np.median(np.diff(times)) - 1e-6


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_command_saves_a_figure_in_each_format(classes, patterns, command, tmp_path):
    for model, name, file, mark in (
        (classes, "individuals", "a.pdf", b"%PDF"),
        (classes, "curves", "b.png", b"\x89PNG"),
        (patterns, "tasks", "c.svg", b"<?xml"),
    ):
        command("report", model.run_.address, "--figure", name, "--out", tmp_path / file)
        assert (tmp_path / file).read_bytes().startswith(mark)
    for name, file, words in (
        ("tasks", "d.pdf", "has: sites, "),
        ("curves", "d.jpg", r"\.pdf"),
        ("survival", "d.pdf", "--event"),
    ):
        with pytest.raises(bnp.InputError, match=words):
            command("report", classes.run_.address, "--figure", name, "--out", tmp_path / file)
    assert len(FIGURES["trajectories"]) == len([name for name in dir(classes) if name.startswith("plot")]) - 2


def test_the_methods_cover_all_16_items_of_the_checklist(classes, visits):
    *paragraphs, checklist = run_page(classes.run_.tree).parts[""][-1].items
    assert {item.rstrip("abc") for item in checklist.columns["Item"]} == set(map(str, range(1, 17)))
    assert f"mean of y1 was {visits['y1'].mean():.3g}".replace("-", "−") in paragraphs[0]
    assert "BIC and ICL both prefer" in paragraphs[2]


def test_the_record_weighs_nights_by_their_tasks():
    figures = {
        "tasks": [10, 30],
        "error": [8, 4],
        "baseline_error": 9,
        "coverage": [0.5, 1],
        "observed": 1,
        "expected": 1,
    }
    said, _, chart = record_section(pd.DataFrame({"date": ["2026-01-01", "2026-02-01"], "site": "a", **figures})).items
    assert "out by 5.0 learn units on average, against 9.0 for each task's mean. The 90% intervals held 88%" in said
    assert list(chart.figure().axes[0].lines[0].get_ydata()) == [8, 4]
