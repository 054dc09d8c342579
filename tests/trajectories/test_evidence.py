"""What a paper shows of the count: every count's fit, whether classes are distinct, and whether they recur."""

import numpy as np
import pytest
from growth import THREE, TWO, fit, growth, table

FIVE = [(10 * k, (-1) ** k) for k in range(5)]


def assert_every_count(model):
    evidence, sizes, curves = (table(model, name) for name in ("evidence", "evidence_classes", "evidence_curves"))
    counts, chosen = list(range(1, len(evidence) + 1)), evidence.query("chosen").squeeze()
    assert evidence["classes"].tolist() == counts
    assert chosen["classes"] == model.summary_["n_bands"] < counts[-1]
    assert sizes.groupby("classes").size().tolist() == counts
    np.testing.assert_allclose(sizes.groupby("classes")["size"].sum(), model.summary_["n_subjects"], atol=0.5)
    assert sizes.groupby("classes")["group"].max()[chosen["classes"]] == chosen["distinct"]
    drawn = set(zip(curves["classes"], curves["class"], strict=True))
    assert drawn == {(count, k) for count, k, size in sizes[["classes", "class", "size"]].to_numpy() if size >= 4.5}
    return evidence.set_index("classes")


def test_counts_are_of_bands_and_say_how_many_classes_those_form(banded):
    evidence = assert_every_count(banded)
    assert evidence["distinct"].tolist() == [1] + [2] * (len(evidence) - 1)
    curves = table(banded, "evidence_curves").query("classes == 2 and time in (0, 4)")
    np.testing.assert_allclose(curves["mean"], [10, 14, 26, 22], atol=0.3)


def test_a_large_cohort_and_its_warm_start_have_every_count():
    cohort = growth(6400, FIVE, effects=(0, 0), visits=3)
    first = fit(cohort.of(np.arange(6400) < 6100), random="none")
    second = fit(cohort.visits, random="none", warm=first)
    assert second.summary_["searched_at"] == 6100
    for model in (first, second):
        evidence = assert_every_count(model)
        assert model.n_components_ == evidence["bic"].idxmin() == 5
        assert evidence["log_likelihood"][:5].is_monotonic_increasing


def test_a_small_warm_start_has_every_count():
    cohort = growth(300, FIVE, effects=(0, 0))
    model = fit(cohort.visits, warm=fit(cohort.of(np.arange(300) < 290)))
    assert model.summary_["searched_at"] == 290
    assert assert_every_count(model)["bic"].idxmin() == 5


@pytest.fixture(scope="module")
def true():
    return fit(growth(300, THREE).visits, components=3)


@pytest.fixture(scope="module")
def slices():
    return fit(growth(300, effects=(1, 0)).visits, components=3, random="none")


def cautions(model):
    return " ".join(model.summary_["cautions"])


def test_true_classes_are_distinct_from_their_neighbours(true):
    pairs = table(true, "separation")
    assert pairs[["component", "neighbour", "verdict"]].to_numpy().tolist() == [[1, 2, "distinct"], [2, 3, "distinct"]]
    assert cautions(true) == ""
    assert_every_count(true)


def test_a_continuum_that_is_cut_up_is_called_slices(slices):
    assert table(slices, "separation")["verdict"].tolist() == ["slices of a continuum"] * 2
    assert "slices of a continuum" in cautions(slices)
    assert slices.classes_["bands"].tolist() == [1, 1, 1]
    assert slices.evidence_.query("chosen")["distinct"].item() == 1


def test_classes_on_one_curve_differ_only_in_noise():
    model = fit(growth(300, [TWO[0]] * 2, noise=[0.6, 1.8]).visits, components=2)
    (pair,) = table(model, "separation").itertuples()
    assert (pair.distinct, pair.verdict) == (False, "differ only in noise")
    assert pair.noise_ratio == pytest.approx(3, rel=0.15)
    assert "differ only in noise: 1 and 2" in cautions(model)


def test_true_classes_recur_and_slices_less(true, banded, slices):
    assert true.classes_["recurrence"].min() > 0.98
    assert banded.classes_["recurrence"].min() > 0.98
    assert slices.classes_["recurrence"].max() < 0.9
