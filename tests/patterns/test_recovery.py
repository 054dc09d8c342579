"""Planted structure is found under default settings, but for shorter chains."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import pair_patterns

import bnp_dask as bnp
from bnp_dask.patterns import schedule
from bnp_dask.patterns.evaluation.diagnostics import MAX_R_HAT, MIN_ESS

pytestmark = pytest.mark.usefixtures("blank_charts")

QUICK = {"max_sweeps": 240, "verbose": False}


def test_planted_patterns_and_their_children_are_found():
    cohort = bnp.simulate_patterns(400, 40, 5, seed=1)
    model = bnp.PatternModel(**QUICK).fit(cohort.counts)
    ids, cosines = pair_patterns(model, cohort.loadings)
    found = model.members_.set_index("subject").loc[cohort.members.index, [f"p_{k}" for k in ids]].to_numpy() > 0.5
    assert model.n_components_ == 5
    assert cosines.min() > 0.97
    assert 2 * (found & cohort.members.to_numpy()).sum() / (found.sum() + cohort.members.to_numpy().sum()) > 0.95
    assert model.patterns_["prevalence"].is_monotonic_decreasing
    assert model.patterns_["stability"].min() > 0.7
    listed = model.patterns_.set_index("component")["tasks"].str.split("; ")
    for found, (_, planted) in zip(ids, cohort.loadings.items(), strict=True):
        assert set(listed[found]) == set(planted.index[planted > 0])


@pytest.mark.slow
def test_intervals_cover_the_planted_loadings():
    """A pattern's loadings share one scale, so they miss together: the error comes from the spread between patterns."""
    coverages = []
    for seed in (1, 2, 3):
        cohort = bnp.simulate_patterns(400, 40, 5, seed=seed)
        model = bnp.PatternModel(**QUICK).fit(cohort.counts)
        table = model.components_.set_index(["component", "task"])
        for found, planted in zip(pair_patterns(model, cohort.loadings)[0], cohort.loadings.T.to_numpy(), strict=True):
            bounds = table.loc[found].loc[cohort.loadings.index]
            coverages.append(((bounds["lower"] <= planted) & (planted <= bounds["upper"]))[planted > 0].mean())
    error = stats.t.ppf(0.99, len(coverages) - 1) * stats.sem(coverages)
    assert error < 0.1, "Too noisy to show anything."
    assert np.mean(coverages) > 0.95 - error


def test_a_fit_converges_under_the_default_settings():
    import arviz

    model = bnp.PatternModel(verbose=False).fit(bnp.simulate_patterns(300, 24, 3, seed=1).counts)
    assert model.n_components_ == 3
    assert model.summary_["converged"]
    for prevalence in model.posterior_["posterior"]["prevalence"].transpose("component", ...).to_numpy():
        assert arviz.rhat(prevalence) <= MAX_R_HAT
        assert arviz.ess(prevalence) >= MIN_ESS


def test_noise_alone_gives_no_pattern(tmp_path):
    model = bnp.PatternModel(**QUICK).fit(
        bnp.simulate_patterns(300, 25, 0, dispersion=1.5).counts, out=tmp_path / "run"
    )
    assert model.n_components_ == 0
    assert (tmp_path / "run/components.csv").read_text() == "component,task,mean,lower,upper\n"
    assert list(model.members_) == ["subject", "subgroup"]
    assert model.subgroups_["patterns"].tolist() == ["none"]


def test_a_pattern_too_rare_for_the_chains_sample_is_found_in_the_whole_cohort(monkeypatch):
    monkeypatch.setattr(schedule, "CHAIN_SUBJECTS", (300, 300))
    cohort = bnp.simulate_patterns(6000, 30, 3, prevalence=[0.3, 0.2, 0.006], scale=2, seed=2)
    model = bnp.PatternModel(**QUICK).fit(cohort.counts)
    assert model.n_components_ == 3
    assert pair_patterns(model, cohort.loadings)[1].min() > 0.95
    assert "a sample of 300 children" in model.summary_["diagnostics"]["covers"]


def test_the_papers_model_has_neither_noise_nor_background():
    rng = np.random.default_rng(3)
    loadings = pd.DataFrame(
        np.kron(np.eye(3), np.ones((6, 1))) * rng.uniform(4, 9, (18, 1)), [f"t{v}" for v in range(18)]
    )
    counts = rng.poisson(((rng.random((200, 3)) < 0.5) * rng.gamma(5, 0.2, (200, 3))) @ loadings.T)
    wide = pd.DataFrame(counts, columns=loadings.index).reset_index(names="subject")
    model = bnp.PatternModel(likelihood="poisson", background=False, **QUICK).fit(wide)
    posterior = model.posterior_["posterior"]
    assert model.n_components_ == 3
    assert pair_patterns(model, loadings)[1].min() > 0.99
    assert "dispersion" not in posterior
    assert posterior["background"].max() < 1e-6


def test_tasks_in_progress_do_not_drag_the_forecast_down():
    cohort = bnp.simulate_patterns(300, 20, 2, scale=3, seed=4)
    counts = cohort.counts.assign(count=cohort.counts["count"] + 3)
    stopped = np.random.default_rng(4).integers(1, 30, len(counts))
    seen = counts.assign(count=np.minimum(counts["count"], stopped), open=stopped < counts["count"])
    tasks = pd.DataFrame({"task": cohort.loadings.index})
    # Nearly all of the patterns' counts are in progress, so their loadings take long to climb.
    forecast = bnp.PatternModel(floor=3, in_progress="open", max_sweeps=720, verbose=False).fit(seen).predict(tasks)
    assert seen["count"].mean() < 0.8 * counts["count"].mean()
    assert forecast["count_mean"].mean() == pytest.approx(counts["count"].mean(), rel=0.08)
    assert forecast["count_lower"].min() >= 3


@pytest.mark.parametrize("typo", [999, 5_000_000])
def test_one_absurd_count_is_reported_and_spoils_no_forecast(typo):
    cohort = bnp.simulate_patterns(250, 24, 2, seed=5)
    cohort.counts.loc[17, "count"] = typo
    model = bnp.PatternModel(**QUICK).fit(cohort.counts)
    assert model.n_components_ == 2
    assert pair_patterns(model, cohort.loadings)[1].min() > 0.95
    task = cohort.counts.loc[17, "task"]
    assert model.predict(pd.DataFrame({"task": cohort.loadings.index}))["count_mean"].max() < 30
    assert model.predict(cohort.counts)["count_mean"].max() < 100
    assert any(task in note and "typing errors" in note for note in model.summary_["cautions"])


def test_a_warm_fit_keeps_ids_and_finds_a_new_pattern():
    cohort = bnp.simulate_patterns(500, 30, 4, prevalence=[0.15, 0.2, 0.25, 0.45], seed=6)
    without = cohort.members.index[~cohort.members[4]]
    first = bnp.PatternModel(**QUICK).fit(cohort.counts[cohort.counts["subject"].isin(without)])
    second = bnp.PatternModel(**QUICK).fit(cohort.counts, warm=first)
    assert pair_patterns(second, cohort.loadings)[0] == [*pair_patterns(first, cohort.loadings[[1, 2, 3]])[0], 4]
    before, after = (model.subgroups_.set_index("patterns")["subgroup"] for model in (first, second))
    assert len(both := before.index.intersection(after.index)) > 3
    assert before[both].equals(after[both])
    assert after.drop(both).min() > before.max()


def test_priors_can_be_fixed_or_set_and_a_wrong_key_is_named(tmp_path):
    prior, counts = tmp_path / "prior.toml", bnp.simulate_patterns(60, 10, 1).counts
    prior.write_text("strength_shape = 2.5\nconcentration = {median = 0.01, spread = 0.1}\n")
    posterior = bnp.PatternModel(prior=prior, chains=2, **QUICK).fit(counts).posterior_["posterior"]
    assert (posterior["strength_shape"] == 2.5).all()
    assert 0.007 < posterior["concentration"].mean() < 0.014
    prior.write_text("concentraton = 1\n")
    with pytest.raises(bnp.InputError, match="concentraton"):
        bnp.PatternModel(prior=prior, **QUICK).fit(counts)
