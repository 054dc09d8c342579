"""Erasure reaches every run that it knows of, or says that it could not."""

import json
import os
import shutil

import pandas as pd
import psutil
import pytest

import bnp_dask as bnp
from bnp_dask.cli.app import app
from bnp_dask.erasure import from_runs
from bnp_dask.erasure.everywhere import erase_subject
from bnp_dask.runs import folders
from bnp_storage.ingest import ingest
from bnp_storage.io import files
from bnp_storage.stores import uses
from bnp_storage.stores.ragged import Ragged

pytestmark = pytest.mark.usefixtures("blank_charts")

VISITS = bnp.simulate_trajectories(40, components=1, targets=1).visits
CHILD = VISITS["subject"][0]


def command(*words):
    return app([str(word) for word in words], result_action="return_value", exit_on_error=False)


def model():
    return bnp.TrajectoryModel("y1 ~ time", random="1", components=1, workers=1, verbose=False)


def holds(run):
    listed = CHILD in (run / "members.csv").read_text()
    assert listed == (CHILD in (run / "effects.csv").read_text())
    assert listed == (CHILD in set(bnp.load(run).members_["subject"]))
    return listed


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    base = tmp_path_factory.mktemp("erasure")
    ingest("visits", VISITS, base / "live/first/data/cohort")
    model().fit(base / "live/first/data/cohort", out=base / "live/first/runs/a")
    return (base / "live").rename(base / "backup")


@pytest.fixture
def project(backup):
    """Restored to the place where it was made, which its links name."""
    live = shutil.copytree(backup, backup.with_name("live"))
    yield live / "first"
    shutil.rmtree(live)


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("change", [shutil.copytree, shutil.move])
def test_erasure_follows_a_project_that_is_copied_or_moved(project, tmp_path, change, first_release):
    if first_release:
        (record,) = (project / "data/cohort/uses").iterdir()
        record.write_text(json.dumps({"format": 1, "run": str(project / "runs/a")}))
        shutil.rmtree(project / "runs/a/.uses")
    change(project, second := tmp_path / "elsewhere/second")
    assert erase_subject(str(second / "data/cohort"), CHILD, None)["runs"] == 1
    assert not holds(second / "runs/a")
    if change is shutil.copytree:
        assert holds(project / "runs/a")
        assert erase_subject(str(project / "data/cohort"), CHILD, None)["runs"] == 1
        assert not holds(project / "runs/a")


def test_the_other_subjects_keep_their_own_coefficients(project):
    before = (project / "runs/a/effects.csv").read_text().splitlines()
    erase_subject(str(project / "data/cohort"), CHILD, None)
    assert before.pop(1).startswith(CHILD)
    assert (project / "runs/a/effects.csv").read_text().splitlines() == before


def test_a_cohort_that_is_copied_alone_leaves_the_originals_run_and_one_that_is_moved_does_not(project, tmp_path):
    shutil.copytree(project / "data/cohort", tmp_path / "copy")
    with pytest.raises(bnp.StoreError, match="original of this copy"):
        erase_subject(str(tmp_path / "copy"), CHILD, None)
    assert holds(project / "runs/a")
    shutil.move(project / "data/cohort", tmp_path / "moved")
    erase_subject(str(tmp_path / "moved"), CHILD, None)
    assert not holds(project / "runs/a")


def test_saved_runs_and_runs_that_already_held_the_fit_are_reached(project):
    cohort = project / "data/cohort"
    model().fit(cohort).save(project / "saved")
    bnp.load(project / "runs/a").save(project / "again")
    shutil.copytree(project / "runs/a", project / "held")
    model().fit(cohort, out=project / "held")
    assert erase_subject(str(cohort), CHILD, None)["runs"] == 4
    assert not any(holds(project / name) for name in ("saved", "again", "held", "runs/a"))


def test_a_run_that_is_gone_fails_the_erasure_until_it_is_forgotten(project):
    bnp.load(project / "runs/a").save(project / "kept")
    shutil.rmtree(project / "runs/a")
    for _ in range(2):
        with pytest.raises(bnp.StoreError, match=f"--forget {project}/runs/a"):
            command("erase", project / "data/cohort", CHILD)
    assert not holds(project / "kept")
    command("erase", project / "data/cohort", CHILD, "--forget", project / "runs/a")
    assert len(uses.links(project / "data/cohort", uses.RUN)) == 1


def test_the_same_id_in_a_fit_of_other_data_is_not_erased_unasked(project):
    model().fit(VISITS.assign(y1=-VISITS["y1"]), out=project / "runs/a", overwrite=True)
    with pytest.raises(bnp.StoreError, match="other data"):
        erase_subject(str(project / "data/cohort"), CHILD, None)
    assert holds(project / "runs/a")


@pytest.mark.parametrize("first_release", [False, True])
def test_a_fit_killed_after_writing_its_members_is_reached(project, monkeypatch, first_release):
    def killed(*_):
        raise KeyboardInterrupt

    cohort, run = project / "data/cohort", project / "killed"
    with monkeypatch.context() as patch:
        patch.setattr("bnp_dask.fit.pipeline._write", killed)
        with pytest.raises(KeyboardInterrupt):
            model().fit(cohort, out=run)
    for name in ("members.csv", "subjects.zarr") if first_release else ():
        (run / folders.STAGE / name).rename(run / name)
    assert CHILD in next(run.rglob("members.csv")).read_text()
    assert erase_subject(str(cohort), CHILD, None)["runs"] == 2
    assert not any(CHILD in table.read_text() for table in run.rglob("*.csv"))
    assert files.names(run / ".work") == ["README"]
    assert len(model().fit(cohort, out=run).members_) == 39


@pytest.mark.parametrize("named", [False, True])
def test_a_level_that_only_the_subject_had_goes_with_them(tmp_path, monkeypatch, named):
    ingest("visits", VISITS.assign(note=(VISITS["subject"] == CHILD).map({True: "Jamie", False: "-"})), tmp_path / "c")
    model().fit(tmp_path / "c", out=tmp_path / "run")
    assert "Jamie" in Ragged(tmp_path / "run/subjects.zarr").columns["note"]["levels"]
    if named:
        monkeypatch.setattr(from_runs, "_levels_of_model", lambda _: {"Jamie"})
        for _ in range(2):
            with pytest.raises(bnp.StoreError, match="only an erased subject had"):
                erase_subject(str(tmp_path / "c"), CHILD, None)
        model().fit(tmp_path / "c", out=tmp_path / "run", overwrite=True)
    erase_subject(str(tmp_path / "c"), CHILD, None)
    assert not any(b"Jamie" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_files_written_outside_the_stores_are_named(project, capsys):
    run, rows = project / "runs/a", project / "rows.csv"
    VISITS.to_csv(rows, index=False)
    command("predict", run, rows, "--out", project / "predicted.csv")
    command("assign", run / "model.zarr", rows, "--out", project / "assigned.csv")
    command("assign", run, rows, "--out", project / "deleted.csv")
    (project / "deleted.csv").unlink()
    for child in VISITS["subject"].unique()[:2]:
        bnp.load(run).subject_report(child, project / f"{child}.html")
    moved = project.rename(project.with_name("moved"))
    command("erase", moved / "data/cohort", CHILD, "--json")
    expected = sorted(str(moved / name) for name in ("predicted.csv", "assigned.csv", f"{CHILD}.html"))
    assert json.loads(capsys.readouterr().out)["outside"] == expected
    assert not any(CHILD in path.read_text() for path in moved.rglob("*.json"))


def test_an_erasure_that_left_the_subject_is_an_error(project, monkeypatch):
    monkeypatch.setattr(from_runs, "write_tables", lambda *_: None)
    with pytest.raises(bnp.StoreError, match="still in"):
        erase_subject(str(project / "runs/a"), CHILD, None)
    monkeypatch.undo()
    erase_subject(str(project / "runs/a"), CHILD, None)
    assert not holds(project / "runs/a")


def test_a_table_is_closed_before_it_is_replaced(project, monkeypatch):
    table, replace = project / "runs/a/moved.csv", os.replace
    pd.DataFrame({"subject": [CHILD, "other"], "before": 1, "after": 2}).to_csv(table, index=False)

    def as_on_windows(source, target):
        assert str(target) not in [file.path for file in psutil.Process().open_files()]
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert from_runs.erase_from_run(str(project / "runs/a"), CHILD, None)
    assert table.read_text() == "subject,before,after\nother,1,2\n"
