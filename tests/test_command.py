"""The installed command, as a user runs it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import bnp_dask as bnp
from bnp_dask.cli.app import app
from bnp_dask.report.drawer import drawer

COMMAND = Path(sys.executable).with_name("bnp-dask")
FLAGS = {"patterns": ["--max-sweeps", 120, "--chains", 2], "trajectories": ["--formula", "y1 + y2 ~ time"]}


def run(*words, succeeds=True):
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stderr
    assert "Traceback" not in done.stderr
    return done


def call(*words):
    """In this process, where a new one would show nothing more."""
    app([str(word) for word in words], result_action="return_value", exit_on_error=False)


@pytest.fixture(scope="module", params=FLAGS)
def fitted(request, tmp_path_factory):
    model, folder = request.param, tmp_path_factory.mktemp(request.param)
    shape = ["--tasks", 20] if model == "patterns" else []
    call("simulate", model, "--subjects", 200, "--components", 2, "--sites", 2, *shape, "--out", folder / "data.csv")
    run("ingest", "counts" if shape else "visits", folder / "data.csv", "--out", folder / "cohort")
    run("fit", model, folder / "cohort", "--out", folder / "run", *FLAGS[model])
    return model, folder


def test_help_loads_no_numerical_library():
    script = "import sys, bnp_dask.cli; print({'numpy', 'pandas', 'prefect', 'distributed'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_fit_writes_the_run_folder_and_nothing_else(fitted):
    model, folder = fitted
    summary = json.loads(run("inspect", folder / "run", "--json").stdout)
    assert (summary["model"], summary["n_components"], summary["n_subjects"]) == (model, 2, 200)
    assert list(pd.read_csv(folder / "run/members.csv"))[:4] == ["subject", "site", "p_1", "p_2"]
    assert {path.name for path in (folder / "run").iterdir() if path.suffix != ".csv"} == {
        "summary.json",
        "report.html",
        "model.zarr",
        "subjects.zarr",
        ".uses",
    }


def test_a_commands_report_is_the_one_drawn_later_from_its_run(fitted, tmp_path):
    shutil.copytree(fitted[1] / "run", tmp_path / "run")
    (tmp_path / "run/report.html").unlink()
    call("report", tmp_path / "run")
    assert (tmp_path / "run/report.html").read_text() == (fitted[1] / "run/report.html").read_text()


def test_a_drawer_that_fails_says_so():
    with drawer("trajectories") as render, pytest.raises(OSError, match="could not be drawn"):
        render("not a run")


def test_plain_xarray_opens_the_stores_and_the_model_names_no_subject(fitted):
    _, folder = fitted
    tree, subjects = (
        xr.open_datatree(folder / "run/model.zarr", engine="zarr"),
        xr.open_zarr(folder / "run/subjects.zarr"),
    )
    assert {"chain", "draw", "component"} <= set(tree["posterior"].dims)
    assert subjects["membership"].shape == (200, 2)
    assert not any("subject" in node.dims for node in tree.subtree)
    assert str(subjects["subject"].to_numpy()[0]) not in (folder / "run/model.zarr/zarr.json").read_text()


def test_a_file_on_two_workers_gives_what_its_cohort_gives_in_the_process(fitted, tmp_path):
    model, folder = fitted
    done = run("fit", model, folder / "data.csv", "--out", tmp_path / "run", *FLAGS[model], "--workers", 2)
    assert "http://127.0.0.1:" in done.stderr
    for name in ("members.csv", "components.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (folder / "run" / name).read_bytes()


def test_a_finished_run_is_kept_unless_overwritten(fitted, tmp_path, capsys, blank_charts):
    model, folder = fitted
    bnp.load(folder / "run").save(tmp_path / "run")
    words, before = (
        ["fit", model, folder / "cohort", "--out", tmp_path / "run", *FLAGS[model]],
        (folder / "run/summary.json").read_text(),
    )
    call(*words)
    assert "already holds" in capsys.readouterr().err
    with pytest.raises(bnp.InputError, match="--overwrite"):
        call(*words, "--seed", 1)
    with pytest.raises(bnp.InputError, match="absent"):
        call("fit", model, tmp_path / "absent.csv", *words[3:], "--overwrite")
    assert (tmp_path / "run/summary.json").read_text() == before
    call(*words, "--seed", 1, "--overwrite", "--json")
    assert json.loads(capsys.readouterr().out)["settings"]["seed"] == 1


def test_a_fit_refuses_a_folder_that_holds_other_things(fitted, tmp_path):
    model, folder = fitted
    (tmp_path / "members.csv").write_text("mine")
    with pytest.raises(bnp.InputError, match="not a run"):
        call("fit", model, folder / "cohort", "--out", tmp_path, *FLAGS[model])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_predict_keeps_the_rows_as_typed_and_assign_repeats_the_members(fitted, tmp_path):
    model, folder = fitted
    rows = pd.read_csv(folder / "data.csv", dtype=str).sample(30, random_state=0).assign(note="007")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run("predict", folder / "run", tmp_path / "rows.csv", "--out", tmp_path / "out.csv")
    predicted = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert predicted[rows.columns].to_numpy().tolist() == rows.to_numpy().tolist()
    targets, marks = (["count"], ["basis"]) if model == "patterns" else (["y1", "y2"], ["beyond_follow_up"])
    figures = [f"{target}_{kind}" for target in targets for kind in ("mean", "lower", "upper", "log_density")]
    assert list(predicted) == [*rows, *figures, *marks]
    run("assign", folder / "run/model.zarr", folder / "data.csv", "--out", tmp_path / "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), pd.read_csv(folder / "run/members.csv"))


def test_erasing_from_a_cohort_reaches_its_runs(fitted):
    _, folder = fitted
    gone = pd.read_csv(folder / "run/members.csv")["subject"][3]
    assert json.loads(run("erase", folder / "cohort", gone, "--json").stdout)["runs"] >= 1
    assert gone not in (folder / "run/members.csv").read_text()
    assert len(remaining := bnp.load(folder / "run").members_["subject"]) == 199
    assert gone not in set(remaining)


def test_a_bad_count_is_one_message_and_leaves_nothing(tmp_path):
    (tmp_path / "counts.csv").write_text("subject,task,count\na,x,3\na,y,-2\n")
    done = run("fit", "patterns", tmp_path / "counts.csv", "--out", tmp_path / "run", succeeds=False)
    assert len(done.stderr.splitlines()) == 1
    assert "line 3" in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_damaged_or_newer_run_is_an_error(fitted, tmp_path):
    _, folder = fitted
    bnp.load(folder / "run").save(tmp_path / "run")
    next((tmp_path / "run/model.zarr/components/mean/c").rglob("0/0*")).parent.rename(tmp_path / "taken")
    with pytest.raises(bnp.StoreError, match="missing"):
        bnp.load(tmp_path / "run").summary()
    summary = tmp_path / "run/summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(bnp.StoreError, match="Upgrade"):
        bnp.load(tmp_path / "run")


@pytest.mark.parametrize(
    ("words", "shown", "hidden"),
    [
        ("fit trajectories", "--visit", "--mastery --task --in-progress"),
        ("fit patterns", "--in-progress", "--mastery --visit"),
        ("ingest", "--mastery", "--formula"),
    ],
)
def test_help_lists_only_the_flags_that_apply(words, shown, hidden, capsys):
    app([*words.split(), "--help"], result_action="return_value")
    flags = set(re.findall(r"^│ (--[a-z-]+)", capsys.readouterr().out, re.M))
    assert (shown in flags, flags & set(hidden.split())) == (True, set())
