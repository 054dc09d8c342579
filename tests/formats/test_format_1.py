"""Cohorts, runs and a study that the first release wrote open whole. `make_format_1.py` made them."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flows.studies import cli, files_holding

import bnp_dask as bnp
from bnp_dask.engine.progress import Progress
from bnp_flows.night import run_night
from bnp_flows.study import Study
from bnp_storage.stores.cohort import open_cohort

RUNS = ["patterns", "mixed", "plain"]
TRAJECTORIES = ["mixed", "plain"]
DRAWS = 64
"""Behind each of the stored answers of the patterns."""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def take(unpacked, tmp_path, monkeypatch):
    """Each test works in a folder with the tables and answers, and takes a copy of the stores that it needs."""
    monkeypatch.chdir(tmp_path)
    for table in unpacked.glob("*.csv"):
        shutil.copy(table, tmp_path)
    shutil.copytree(unpacked / "answers", "answers")
    return lambda *names: [shutil.copytree(unpacked / name, name) for name in set(names)]


@pytest.fixture
def ask(capsys):
    def result(*words):
        capsys.readouterr()
        cli(*words, "--json")
        return json.loads(capsys.readouterr().out)

    return result


def answers(name, *words):
    """Today's and the release's."""
    cli(*words, "--out", "now.csv")
    return pd.read_csv("now.csv"), pd.read_csv(f"answers/{name}.csv")


def assert_same(now, then):
    pd.testing.assert_frame_equal(now[list(then)], then, check_dtype=False, rtol=1e-9, atol=1e-9)


def assert_same_means(now, then, mean):
    """To Monte Carlo error. A mean's draws spread less than the count, whose 90% interval is some 3.3 SD wide."""
    lower, upper = (then.filter(like=bound).iloc[:, 0] for bound in ("lower", "upper"))
    errors = (now[mean] - then[mean]) / ((upper - lower + 1) / 3.3 * np.sqrt(2 / DRAWS))
    assert errors.abs().max() < 4
    assert np.sqrt((errors**2).mean()) < 1


@pytest.mark.parametrize("run", RUNS)
def test_a_run_loads_with_its_tables_and_draws(take, run):
    take(run)
    model, summary = bnp.load(run), json.loads(Path(run, "summary.json").read_text())
    assert (summary["format"], model.n_components_) == (1, 2)
    assert_same(model.components_, pd.read_csv(f"{run}/components.csv"))
    assert_same(
        model.members_.astype({"subject": str}).filter(regex="subject|p_"),
        pd.read_csv(f"{run}/members.csv").filter(regex="subject|^p_"),
    )
    assert set(model.summary()["component"]) == set(summary["components"])
    assert model.posterior_["posterior"].sizes["draw"] > 1
    assert bnp.load(f"{run}/model.zarr").components_.equals(model.components_)
    assert model.save("copy").members_.equals(bnp.load("copy").members_)


@pytest.mark.parametrize("run", TRAJECTORIES)
def test_trajectories_answer_as_they_did(take, run):
    take(run)
    assert_same(*answers(f"{run}-assign", "assign", run, "new-visits.csv"))
    assert_same(*answers(f"{run}-assign", "assign", f"{run}/model.zarr", "new-visits.csv"))
    now, then = answers(f"{run}-predict", "predict", run, "visit-rows.csv")
    # A binary target's chance then came from the probit approximation to an integral that is now exact.
    chances = then.filter(["passed_mean", "passed_log_density"])
    assert_same(now, then.drop(columns=list(chances)))
    np.testing.assert_allclose(now[list(chances)], chances, rtol=0.03, atol=2e-3)


def test_patterns_assign_and_predict_as_they_did(take):
    take("patterns")
    now, then = answers("patterns-assign", "assign", "patterns", "new-counts.csv")
    assert_same(now, then[["subject", "site"]])
    new, old = (table[["p_1", "p_2"]].to_numpy() for table in (now, then))
    share = (DRAWS * (new + old) + 1) / (2 * DRAWS + 2)
    assert (np.abs(new - old) < 4 * np.sqrt(2 * share * (1 - share) / DRAWS)).all()
    now, then = answers("patterns-predict", "predict", "patterns", "new-counts.csv", "--given", "new-counts.csv")
    assert_same(now, then[["subject", "task", "count"]])
    assert_same_means(now, then, "count_mean")


@pytest.mark.parametrize(("name", "flags"), [("plan", ["--given", "new-counts.csv"]), ("plan-fitted", [])])
def test_patterns_plan_as_they_did(take, name, flags):
    take("patterns")
    now, then = answers(f"patterns-{name}", "plan", "patterns", *flags)
    assert_same(now, then[["subject", "site", "task", "status", "so_far"]])
    # A task in progress then meant "at least", and now means "more than".
    finished = ~then["subject"].isin(then["subject"][then["status"] == "in progress"])
    assert_same_means(now[finished], then[finished], "expected")


@pytest.mark.parametrize("run", RUNS)
def test_a_run_is_reported(take, run):
    take(run)
    cli("report", run)
    assert Path(run, "report.html").read_text().count("<svg") > 3


def test_a_childs_page_joins_both_models(take):
    take("patterns", "mixed")
    cli("report", "patterns", "--subject", "s003", "--with", "mixed", "--out", "child.html")
    page = Path("child.html").read_text()
    assert all(word in page for word in ("s003", "task01", "passed", "y2", "<svg"))


@pytest.mark.parametrize(("store", "run"), [("counts", "patterns"), ("visits", "mixed"), ("plain", "plain")])
def test_erasure_reaches_the_runs(take, store, run):
    """A cohort notes its runs' addresses. The counts have moved with theirs; the visits are as if they had not."""
    take(store, run)
    for link in Path().glob("visits/uses/*.json"):
        link.write_text(json.dumps(json.loads(link.read_text()) | {"run": str(Path(run).absolute())}))
    before = bnp.load(run).members_
    cli("erase", store, "s042")
    assert not files_holding("s042", Path(store), Path(run))
    pd.testing.assert_frame_equal(bnp.load(run).members_, before[before["subject"] != "s042"].reset_index(drop=True))


@pytest.mark.parametrize(
    ("kind", "flags", "subjects"),
    [("counts", ["--in-progress", "open"], 110), ("events", [], 3), ("visits", ["--visit", "time"], 109)],
)
def test_a_cohort_grows_as_if_it_were_read_at_once(take, ask, kind, flags, subjects):
    """The visits' s000 was erased, and stays out although the file that holds them comes again."""
    take(kind)
    both = [f"{kind}.csv", f"new-{kind}.csv"]
    grown = ask("ingest", kind, *both[kind != "visits" :], "--out", kind, *flags)
    ask("ingest", kind, *both, "--out", "fresh", *flags)
    if kind == "visits":
        cli("erase", "fresh", "s000")
    assert grown["subjects"] == subjects
    assert rows_of(kind).equals(rows_of("fresh"))


def rows_of(cohort):
    [block] = open_cohort(cohort).blocks()
    return block.rows.assign(subject=np.repeat(block.subjects, block.sizes)).sort_index(axis=1)


@pytest.mark.parametrize(
    ("start", "run", "words"),
    [
        ("--warm", "patterns", "patterns counts --chains 2 --max-sweeps 120"),
        ("--prior", "patterns", "patterns counts --chains 2 --max-sweeps 120"),
        ("--warm", "mixed", "trajectories visits --formula passed+y1+y2~time --random 1+time --shared group"),
        ("--prior", "mixed", "trajectories visits --formula passed+y1+y2~time --random 1+time --shared group"),
    ],
)
def test_a_fit_starts_from_an_old_run_and_keeps_its_ids(take, start, run, words, blank_charts):
    take(run, words.split()[1])
    cli("fit", *words.split(), start, run, "--out", "next", "--workers", 1)
    old, new = (bnp.load(name).members_.set_index("subject").filter(regex="^p_") for name in (run, "next"))
    assert list(new) == list(old)
    assert ((new > 0.5) == (old > 0.5)).to_numpy().mean() > 0.9


def night():
    """The stages of `study run`, without Prefect's server."""
    return run_night(Study("study/study.toml"), lambda _, work: work(), Progress(shown=False))


def test_a_study_has_its_next_night_then_erases_and_rolls_back(take, ask):
    def models():
        status = ask("study", "status", "study/study.toml")
        return {model: status[model] for model in ("patterns", "trajectories")}

    take("study")
    first = models()
    for kind in ("counts", "visits"):
        for site, rows in pd.read_csv(f"new-{kind}.csv").groupby("site"):
            rows.to_csv(f"study/{site}-{kind}.csv", mode="a", header=False, index=False)
    night()
    for model, status in models().items():
        old, new = bnp.load(first[model]["latest"]), bnp.load(status["latest"])
        assert len(status["runs"]) == 2
        assert (len(old.members_), len(new.members_)) == (100, 110)
        assert new.summary_["components"] == old.summary_["components"]
    cli("erase", "study/study.toml", "s042")
    assert not files_holding("s042", Path("study/store"))
    cli("study", "rollback", "study/study.toml")
    for model, status in models().items():
        assert status["latest"] == first[model]["latest"]
