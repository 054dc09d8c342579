"""What a reader is told of counts, ratings, bounded scores and skewed measures."""

import re

import numpy as np
import pytest

import bnp_dask as bnp
from bnp_dask.trajectories.results.overview import remarks

LEVELS = ["none", "mild", "moderate", "severe", "very severe"]
FORMULA = "seizures + pain + score + cost + relapse ~ time + offset(log(days))"
NAMED = {"family": {"seizures": "zinb", "cost": "monotone"}, "levels": {"pain": LEVELS}}
NAMES = {"zinb1": "seizures", "ordinal1": "pain", "censored1": "score", "monotone1": "cost", "binary1": "relapse"}


@pytest.fixture(scope="module")
def table():
    families = [name[:-1] for name in NAMES]
    made = bnp.simulate_trajectories(100, 5, 2, family=families, exposure=True, separation=7, random_sd=0.6).visits
    made = made.rename(columns=NAMES | {"exposure": "days"})
    made = made.assign(pain=made["pain"].map(dict(enumerate(LEVELS, 1))))
    return made[(made["subject"] != "subject007") | (made["time"] < 2.4)]


@pytest.fixture(scope="module")
def mixed(table, tmp_path_factory):
    model = bnp.TrajectoryModel(FORMULA, random="1", components=2, workers=1, verbose=False, **NAMED)
    return model.fit(table, out=tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="module")
def page(mixed, words):
    with open(mixed.run_.path("report.html")) as file:
        return words(file.read())


def test_each_family_is_stated_with_its_source_and_scale(mixed, page):
    sources = {"seizures": "named", "pain": "named", "score": "evidence", "cost": "named", "relapse": "column"}
    assert mixed.summary_["family_source"] == sources
    said = " ".join(remarks(mixed.run_.tree))
    for text in (said, page):
        assert "seizures is a negative binomial count with extra zeros, with offset(log(days)) (zinb, as set)" in text
        assert "(censored, chosen by its column and the evidence)" in text
        assert "For a normal model of score instead, pass --continuous score." in text
        assert "in log rates, apart from the extra zeros" in text


def test_a_warm_start_says_that_it_kept_the_family(table, tmp_path):
    model = bnp.TrajectoryModel("score ~ time", random="none", components=1, workers=1, verbose=False)
    first = model.fit(table, out=tmp_path / "first").summary_
    model.fit(table.iloc[5:], warm=str(tmp_path / "first"))
    assert (first["family_source"], model.summary_["family_source"]) == ({"score": "evidence"}, {"score": "kept"})
    assert "kept from an earlier run" in " ".join(remarks(model.run_.tree))


def test_the_methods_claim_no_bound(page):
    assert not re.search("ELBO|lower bound|by variational inference|take none", page)
    for said in ("Log evidence", "adaptive quadrature", "cumulative logit", "log link", "Quantile residual"):
        assert said in page


def test_ratios_and_the_families_own_parameters_are_shown(mixed, page):
    slopes = mixed.components_.query("term == 'time' and component == 1").set_index("target")["mean"]
    for target, kind in (("seizures", "rate"), ("pain", "odds"), ("relapse", "odds")):
        shown = re.search(rf"{target}, as {kind} ratios Class time 1 · .*? ([\d.]+) [\d.]+ to", page)[1]
        assert float(shown) == pytest.approx(np.exp(slopes[target]), abs=0.01)
    zeros = mixed.variances_.query("parameter == 'zero_inflation'")["mean"].iloc[0]
    assert re.search(f"Extra zeros Class seizures 1 · [^%]* {zeros:.0%}", page)
    for said in ("Dispersion Class seizures", "Thresholds of pain", "severe|very severe", "cost: learned link"):
        assert said in page
    assert all(f"{target}: distribution" in page for target in NAMES.values())


def test_a_subjects_forecast_is_in_values_that_the_target_takes(mixed, table, words, tmp_path):
    mixed.subject_report("subject007", tmp_path / "one.html")
    page, level = words((tmp_path / "one.html").read_text()), f"(?:{'|'.join(LEVELS)})"
    assert re.search(rf" \d+ to \d+ {level} \(\d\.\d\) {level} to {level} ", page)
    assert f"Counts are for days = {table[table['subject'] == 'subject007']['days'].iloc[-1]:.2f}" in page


def test_curves_and_axes_stay_in_range(mixed, table):
    """Too few scores reach the ceiling to show it, so the fit knows only their floor."""
    ranges = {"seizures": (0, np.inf), "pain": (1, 5), "score": (0, np.inf), "cost": (0, np.inf), "relapse": (0, 1)}
    for figure in (mixed.plot(), mixed.plot_subject("subject007"), mixed.plot_prior(table)):
        for axes, (low, high) in zip(figure.axes, ranges.values(), strict=True):
            drawn = np.concatenate([line.get_ydata() for line in axes.lines if len(line.get_ydata()) > 2])
            bottom, top = axes.get_ylim()
            assert low - 1e-9 <= drawn.min() < drawn.max() <= high + 1e-9
            assert low - bottom <= 0.04 * (top - bottom) >= top - high
        assert [label.get_text() for label in figure.axes[1].get_yticklabels()] == LEVELS


def test_the_prior_of_a_count_allows_for_its_exposure(table, tmp_path):
    (prior := tmp_path / "prior.toml").write_text("[targets.seizures.terms]\nIntercept.fixed = 1\ntime.fixed = 0\n")
    model = bnp.TrajectoryModel("seizures ~ time + offset(log(days))", family="poisson", prior=prior)
    assert model.plot_prior(table, at={"days": 7}).axes[0].lines[0].get_ydata() == pytest.approx(7 * np.e)
