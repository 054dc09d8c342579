"""The residual variance and the random effects' covariance, each common or by class."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from ascents import ascent_on, random_start
from growth import TWO, errors_in_sds, fit, growth

import bnp_dask as bnp
from bnp_dask.trajectories.priors.building import with_variances

NOISE = {"common": [1, 1], "class": [0.7, 1.4]}
EFFECTS = {"common": [(1.5, 0.6)] * 2, "class": [(1, 0.4), (2, 0.9)]}


@pytest.fixture(scope="module", params=product(NOISE, EFFECTS), ids=" ".join)
def flags(request):
    return dict(zip(("residual_variance", "random_variance"), request.param, strict=True))


@pytest.fixture(scope="module")
def cohort(flags):
    return growth(500, TWO, noise=NOISE[flags["residual_variance"]], effects=EFFECTS[flags["random_variance"]])


@pytest.fixture(scope="module")
def model(cohort, flags):
    return fit(cohort.of(np.arange(500) < 460), **flags)


def test_the_objective_never_falls(cohort, flags, tmp_path):
    """On rounded values, so that some steps meet the least variance."""
    visits = cohort.visits[:200].assign(y=lambda rows: (rows["y"] / 4).round())
    ascent = ascent_on(visits, tmp_path, formula="y ~ time", random="1 + time")
    ascent = replace(ascent, prior=with_variances(ascent.prior, *flags.values()))
    fits = ascent.start(random_start(ascent, 6, 3, np.random.default_rng(0)))
    for move in [ascent.step] * 10 + [lambda fits: ascent.cycle(fits, 0)] * 10:
        before, fits = fits.objective, move(fits)
        assert np.isfinite(fits.objective).all()
        assert (fits.objective >= before - 1e-8).all()


def test_parameters_are_counted(model, flags):
    k = model.evidence_["classes"]
    residuals, covariances = (k if kind == "class" else 1 for kind in flags.values())
    assert model.evidence_["parameters"].tolist() == (2 * k + k - 1 + residuals + 3 * covariances).tolist()


def test_the_planted_variances_are_found(model, flags):
    assert (model.n_components_, model.summary_["n_bands"]) == (2, 2)
    effects = EFFECTS[flags["random_variance"]][: 1 + (flags["random_variance"] == "class")]
    truth = [*NOISE[flags["residual_variance"]], *np.ravel([(a**2, 0, b**2) for a, b in effects])]
    assert errors_in_sds(model.variances_, truth).max() < 3
    first, second = model.variances_["mean"][:2]
    assert (first == pytest.approx(second)) == (flags["residual_variance"] == "common")
    assert ("class_effect_covariance" in model.posterior_["posterior"]) == (flags["random_variance"] == "class")


def test_a_run_as_the_prior_of_the_rest_gives_the_warm_fit_of_all(model, cohort, flags):
    rest, whole = fit(cohort.of(np.arange(500) >= 460), prior=model, **flags), fit(cohort.visits, warm=model, **flags)
    assert whole.summary_["searched_at"] == 460
    assert rest.summary_["random"] == whole.summary_["random"] == {"y": "1 + time"}
    for name in ("components_", "variances_"):
        assert errors_in_sds(getattr(whole, name), getattr(rest, name)["mean"]).max() < 0.5
    np.testing.assert_allclose(rest.components_["sd"], whole.components_["sd"], rtol=0.1)


def test_a_run_with_another_variance_model_is_no_prior(banded, lopsided):
    with pytest.raises(bnp.InputError, match="variance models"):
        fit(lopsided.visits, prior=banded, random_variance="class")


@pytest.mark.parametrize(("covariance", "random"), [([[0.5]], "1"), ([[0.5, 0.01], [0.01, 0.02]], "1 + time")])
def test_a_prior_files_covariance_sets_the_effects_of_its_target_alone(tmp_path, covariance, random):
    (prior := tmp_path / "prior.toml").write_text(
        f"[targets.y]\nrandom = {{ covariance = {covariance}, fixed = true }}"
    )
    first, second = (growth(100, effects=(0, 0), seed=seed).visits for seed in range(2))
    model = fit(first.assign(other=second["y"]), "other + y ~ time", prior=prior, random_variance="class")
    assert model.summary_["random"] == {"other": "none", "y": random}
    np.testing.assert_allclose(model.variances_["mean"][2:], np.array(covariance)[np.triu_indices(len(covariance))])
