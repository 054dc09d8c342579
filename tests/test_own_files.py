"""No command replaces an input, a store's own files, or anything else that it did not write."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

import bnp_dask as bnp
from bnp_dask.cli.app import app
from bnp_dask.runs import folders, swap
from bnp_storage.ingest import ingest
from bnp_storage.io import files

pytestmark = pytest.mark.usefixtures("blank_charts")

VISITS = bnp.simulate_trajectories(40, components=1, targets=1).visits


def command(*words):
    return app([str(word) for word in words], result_action="return_value", exit_on_error=False)


def model(**settings):
    return bnp.TrajectoryModel("y1 ~ time", components=1, workers=1, verbose=False, **settings)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def fitted():
    return model().fit(VISITS)


@pytest.fixture(scope="module")
def other():
    return model(seed=1).fit(VISITS[VISITS["subject"] != VISITS["subject"][0]])


@pytest.fixture
def project(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted.save("run")
    VISITS.to_csv("v.csv", index=False)
    return tmp_path


def test_simulate_replaces_nothing_unasked(project):
    before = contents(project)
    for flags in (["--out", "v.csv"], ["--out", "new.csv", "--truth", "v.csv"]):
        with pytest.raises(bnp.InputError, match="--overwrite"):
            command("simulate", "patterns", *flags)
    with pytest.raises(bnp.InputError, match="its own file"):
        command("simulate", "trajectories", "--out", "new.csv", "--truth", "./new.csv")
    assert contents(project) == before
    command("simulate", "patterns", "--subjects", 10, "--out", "v.csv", "--overwrite")
    assert "task" in (project / "v.csv").read_text()


@pytest.mark.parametrize(
    "words",
    [
        "predict run v.csv --out v.csv",
        "predict run v.csv --out hard.csv",
        "predict run soft.csv --out v.csv",
        "assign run v*.csv --out here/v.csv",
        "relate run v.csv y1 --out soft.csv",
        "predict run v.csv --out run/members.csv",
        "predict run v.csv --out here/run/classes.csv",
        "predict run/model.zarr v.csv --out run/model.zarr/zarr.json",
        "assign run cohort --out cohort/commits/000001.json",
        "simulate patterns --out run/summary.json --overwrite",
        "ingest visits v.csv --out run/checkpoints",
        "fit trajectories v.csv --formula y1~time --out cohort/versions/run",
        "fit trajectories run/members.csv --formula p_1~1 --out run --overwrite",
    ],
)
def test_out_spares_inputs_and_stores(project, words):
    ingest("visits", VISITS, "cohort")
    os.link("v.csv", "hard.csv")
    os.symlink("v.csv", "soft.csv")
    os.symlink(".", "here")
    before = contents(project)
    with pytest.raises(bnp.InputError, match=r"also an input|would change the files"):
        command(*words.split())
    assert contents(project) == before


@pytest.mark.parametrize("name", ["summary.json", ".work/notes.txt", ".work/README"])
def test_a_folder_that_only_looks_like_a_run_is_left_alone(project, fitted, name):
    for path in (project / "mine" / name, project / "mine/checkpoints/a.npz", project / "mine/sites.csv"):
        files.write_bytes(path, b"{}")
    before = contents(project)
    for attempt in (
        lambda: command("erase", "mine", "nobody"),
        lambda: model().fit(VISITS, out="mine", overwrite=True),
        lambda: fitted.save("mine", overwrite=True),
    ):
        with pytest.raises(bnp.InputError, match="not a"):
            attempt()
    assert contents(project) == before


def test_the_users_files_in_a_run_outlast_an_overwrite_and_an_erasure(project, other):
    mine = [project / "run" / name for name in ("patterns.csv", "plan.csv", "checkpoints/notes.csv", ".my.draft")]
    for path in mine:
        files.write_bytes(path, b"a,b\n1,2\n")
    other.save("run", overwrite=True)
    command("erase", "run", other.members_["subject"][0])
    with pytest.raises(bnp.InputError, match="no fit wrote"):
        model().fit(VISITS, out="run", overwrite=True)
    assert [path.read_bytes() for path in mine] == [b"a,b\n1,2\n"] * 4


def test_a_namesake_of_a_new_table_is_kept_and_so_is_the_fit(project, monkeypatch):
    (project / "run/sites.csv").write_text("mine")
    visits = bnp.simulate_trajectories(40, components=1, targets=1, sites=2).visits
    with pytest.raises(bnp.InputError, match=r"sites\.csv"):
        model().fit(visits, out="run", overwrite=True)
    assert (project / "run/sites.csv").rename(project / "mine.csv").read_text() == "mine"
    monkeypatch.delattr("bnp_dask.fit.pipeline.fit_cohort")
    assert len(model().fit(visits, out="run", overwrite=True).summary_["sites"]) == 2


def test_a_published_run_never_changes(project, fitted):
    run = project / "store/runs/trajectories/000001-0123456789ab"
    shutil.copytree("run", run)
    (run / ".whole").touch()
    before = contents(run)
    for attempt in (
        lambda: command("report", run),
        lambda: bnp.load(run).report(run / "report.html"),
        lambda: command("predict", run, "v.csv", "--out", run / "plan.csv"),
        lambda: fitted.save(run, overwrite=True),
    ):
        with pytest.raises(bnp.InputError, match="published run"):
            attempt()
    command("predict", run, "v.csv", "--out", "predicted.csv")
    assert contents(run) == before


def test_a_second_writer_stops_at_once_and_a_dead_one_holds_nothing(project, other):
    script = "from bnp_storage.io.locks import locked\nwith locked('run'):\n print(flush=True)\n input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        before = contents(project)
        for attempt in (
            lambda: model().fit(VISITS, out="run", overwrite=True),
            lambda: other.save("run", overwrite=True),
            lambda: command("erase", "run", VISITS["subject"][0]),
        ):
            with pytest.raises(bnp.StoreError, match="Another process"):
                attempt()
        assert contents(project) == before
        holder.kill()
    assert len(other.save("run", overwrite=True).members_) == len(bnp.load("run").members_) == 39


def test_a_full_disk_keeps_the_finished_run(project, other, monkeypatch):
    before, writing = contents(project / "run"), files.writing

    def full(address, **options):
        if str(address).endswith("report.html"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return writing(address, **options)

    monkeypatch.setattr(files, "writing", full)
    for attempt in (lambda: model(seed=2).fit(VISITS, out="run", overwrite=True), lambda: other.save("run", True)):
        with pytest.raises(OSError, match="No space"):
            attempt()
        assert before.items() <= contents(project / "run").items()
        assert not (project / "run" / swap.STAGE).exists()


@pytest.mark.parametrize("deletions", [0, 1, 4, 7])
def test_a_swap_that_is_cut_short_is_finished_by_the_next_reader(project, other, monkeypatch, deletions):
    remove, left = files.remove, [deletions]

    def dying(address):
        if swap.is_pending("run"):
            if not left[0]:
                raise KeyboardInterrupt
            left[0] -= 1
        remove(address)

    with monkeypatch.context() as patch:
        patch.setattr(files, "remove", dying)
        with pytest.raises(KeyboardInterrupt):
            other.save("run", overwrite=True)
    assert bnp.load("run").summary_ == other.summary_
    folders.tidy("run")
    expected = contents(project / other.run_.address)
    assert contents(project / "run") == {
        path: content for path, content in expected.items() if path.parts[0] != ".uses"
    }
