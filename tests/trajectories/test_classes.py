"""Only classes that are really there, with the figures of the whole class and not of one band."""

import numpy as np
import pandas as pd
import pytest
from growth import ONE, THREE, TWO, errors_in_sds, fit, growth, heavy, skewed, table
from scipy import stats
from support import pair_classes

import bnp_dask as bnp


@pytest.mark.parametrize("lines", [ONE, THREE], ids=["one", "three"])
@pytest.mark.parametrize("misfit", [{"levels": skewed}, {"errors": heavy}], ids=["skew", "heavy tails"])
def test_misfit_adds_bands_and_no_class(lines, misfit):
    cohort = growth(600, lines, **misfit)
    model = fit(cohort.visits)
    assert model.summary_["n_bands"] > model.n_components_ == len(lines)
    assert pair_classes(model, cohort.classes)[1] > 0.98
    assert errors_in_sds(model.components_, lines).max() < 3


def test_a_class_is_the_average_of_its_bands(banded):
    bands = table(banded, "bands")
    sums = bands.assign(part=bands["share"] * bands["mean"]).groupby(["component", "term"])[["part", "share"]].sum()
    np.testing.assert_allclose(sums["part"] / sums["share"], banded.components_["mean"], rtol=2e-3)
    np.testing.assert_allclose(sums["share"][::2], banded.classes_["share"], atol=1e-3)
    assert bands.groupby("component")["band"].nunique().tolist() == banded.classes_["bands"].tolist()
    members = banded.members_
    assert members["band"].map(bands.groupby("band")["component"].first()).tolist() == members["component"].tolist()


def test_a_classs_intervals_are_those_of_a_mixed_model_of_its_subjects(banded, lopsided):
    """In a balanced design those are the mean of the subjects' own regressions, and its standard error."""
    lines = pd.DataFrame(np.polyfit(np.arange(5), lopsided.visits["y"].to_numpy().reshape(-1, 5).T, 1)[::-1].T)
    by_class, found = lines.groupby(lopsided.classes.to_numpy()), banded.components_
    np.testing.assert_allclose(found["sd"], by_class.sem().to_numpy().ravel(), rtol=0.15)
    assert errors_in_sds(found, by_class.mean()).max() < 1
    np.testing.assert_allclose(
        banded.posterior_["posterior"]["coefficients"].std("draw").data.ravel(), found["sd"], 0.1
    )
    share, classes = (lopsided.classes == 1).mean(), banded.classes_
    np.testing.assert_allclose(classes["upper"] - classes["lower"], 3.92 * np.sqrt(share * (1 - share) / 1200), 0.1)


def test_a_classs_variances_hold_the_scatter_of_its_bands(banded):
    found = banded.variances_
    assert found["component"].tolist() == [1, 2, 1, 1, 1, 2, 2, 2]
    assert errors_in_sds(found, [1, 1] + [2**2, 0, 0.3**2] * 2).max() < 3
    assert ((found["upper"] - found["lower"]) < 0.8 * found["mean"])[found["term"].eq(found["other_term"])].all()


def test_curves_are_the_classes_lines(banded):
    curves, found = table(banded, "curves"), banded.components_.set_index(["term", "component"])
    level, slope = (found.loc[term].loc[curves["component"]].reset_index() for term in ("Intercept", "time"))
    np.testing.assert_allclose(curves["mean"], level["mean"] + slope["mean"] * curves["time"], rtol=1e-4)
    first = curves["time"] == 0
    np.testing.assert_allclose(curves.loc[first, ["lower", "upper"]], level.loc[first, ["lower", "upper"]], rtol=1e-4)
    assert curves["time"].agg(["min", "max"]).tolist() == [0, 4]


def test_centiles_part_the_subjects_as_they_say(banded, lopsided):
    centiles = table(banded, "centiles").query("time in (0, 2, 4)")
    assert len(centiles) == 2 * 7 * 3
    y = lopsided.visits["y"].to_numpy().reshape(-1, 5)
    for row in centiles.itertuples():
        own, level = (lopsided.classes == row.component).to_numpy(), row.centile / 100
        below, curves = y[own, int(row.time)] < row.value, lopsided.own[own] @ [1, row.time]
        assert below.mean() == pytest.approx(level, abs=3 * np.sqrt(level * (1 - level) / own.sum()))
        if row.centile > 3:  # The unseen levels end at a sharp edge, which the noise hides.
            assert row.curve == pytest.approx(np.quantile(curves, level), abs=curves.std() / 4)


def test_the_centiles_of_one_band_are_a_normals():
    model = fit(growth(200).visits, random="1 + time", components=1)
    found, (level, slope) = table(model, "centiles"), model.components_["mean"]
    (noise, a, b, c), time, z = model.variances_["mean"], found["time"], stats.norm.ppf(found["centile"] / 100)
    between = a + 2 * b * time + c * time**2
    np.testing.assert_allclose(found["curve"], level + slope * time + z * np.sqrt(between), rtol=1e-4)
    np.testing.assert_allclose(found["value"], level + slope * time + z * np.sqrt(between + noise**2), rtol=1e-4)


def test_assign_gives_classes_and_their_bands(banded, lopsided):
    assert list(banded.members_) == ["subject", "site", "p_1", "p_2", "component", "band"]
    pd.testing.assert_frame_equal(banded.assign(lopsided.visits), banded.members_)
    assert banded.summary_["diagnostics"]["entropy"] > 0.95 > banded.evidence_.query("chosen")["entropy"].item()


def test_refitted_shares_are_the_classes(banded, lopsided):
    chosen = (lopsided.classes == 2) | (np.arange(1200) % 10 == 0)
    members = banded.assign(lopsided.of(chosen).drop(columns="site"), refit_shares=True)
    shares = pd.DataFrame(members.attrs["shares"])
    np.testing.assert_allclose(shares["share"], lopsided.classes[chosen].value_counts(True).sort_index(), atol=0.01)
    np.testing.assert_allclose(members[["p_1", "p_2"]].mean(), shares["share"], atol=0.002)
    before = banded.members_.set_index("subject").loc[members["subject"]]
    assert (members["band"].to_numpy() == before["band"].to_numpy()).mean() > 0.99


def test_relate_gives_a_mean_for_each_class(banded, lopsided):
    others = lopsided.visits[["subject", "site"]].assign(iq=lopsided.by_row(90 + 10 * lopsided.classes))
    found = banded.relate(others, "iq")
    assert found["component"].tolist() == [1, 2]
    np.testing.assert_allclose(found["mean"], [100, 110], atol=0.1)


def test_sites_have_shares_of_the_classes(banded, lopsided):
    planted = pd.crosstab(lopsided.visits["site"], lopsided.by_row(lopsided.classes), normalize="index")
    np.testing.assert_allclose(banded.sites_["share"], planted.to_numpy().ravel(), atol=0.01)
    assert banded.validation_["holds"].all()
    assert banded.validation_["agreement"].min() > 0.99


@pytest.fixture(scope="module")
def later():
    """The second class is now the larger, and there is a third."""
    return growth(500, [*TWO[::-1], (55, 0)], effects=(2, 0.3), levels=skewed, seed=2)


@pytest.mark.parametrize("start", ["warm", "prior"])
def test_an_earlier_runs_classes_keep_their_ids(banded, later, start):
    model = fit(later.visits, **{start: banded})
    ids, agreement = pair_classes(model, later.classes)
    assert (ids, model.n_components_) == ([2, 1, 3], 3)
    assert agreement > 0.99
    assert model.summary_["n_bands"] > 3


def test_a_warm_start_from_the_bands_keeps_the_classes(banded, lopsided):
    model = fit(lopsided.of(np.arange(1200) >= 40), warm=banded)
    assert model.summary_["searched_at"] == 1200
    assert pair_classes(model, lopsided.classes[40:])[0] == [1, 2]
    assert errors_in_sds(model.components_, banded.components_["mean"]).max() < 1


def test_a_fixed_count_cannot_take_classes_of_several_bands_as_its_prior(banded, later):
    with pytest.raises(bnp.InputError, match="one band each"):
        fit(later.visits, prior=banded, components=8)


def test_a_row_is_beyond_the_follow_up_of_its_subjects_class():
    cohort = growth(200, TWO, visits=7)
    model = fit(cohort.visits[(cohort.by_row(cohort.classes) == 1) | (cohort.visits["time"] <= 3)])
    rows = pd.DataFrame({"subject": np.repeat(cohort.classes.drop_duplicates().sort_values().index, 6)})
    found = model.predict(rows.assign(time=[-1, 0, 3, 4, 6, 6.5] * 2))["beyond_follow_up"]
    assert found.tolist() == [True, False, False, False, False, True, True, False, False, True, True, True]
    curves = table(model, "curves")
    marked = curves.groupby(["component", "beyond_follow_up"])["time"].max()
    assert marked.to_dict() == pytest.approx({(1, False): 6, (2, False): 3, (2, True): 6}, abs=0.13)
