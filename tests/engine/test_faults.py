"""After each fault the answer equals the uninterrupted one, and nothing hangs."""

import os
import signal

import psutil
import pytest
from engine.processes import alive, command, dying_at, filling_at, finish, reaches, start, until

from bnp_dask.engine.progress import Progress
from bnp_dask.settings import Compute

pytestmark = pytest.mark.usefixtures("blank_charts")


class Saboteur(Progress):
    """Kills a worker once, on the `count`th report of a stage."""

    def __init__(self, cluster, stage, count):
        super().__init__(shown=False)
        self.cluster, self.stage, self.left, self.said = cluster, stage, count, []

    def say(self, message):
        self.said.append(message)

    def update(self, stage, detail):
        self.left -= self.stage in stage
        if self.left == 0:
            self.left = -1
            self.cluster.kill_worker()


@pytest.mark.parametrize(
    ("model", "stage", "count", "checkpoint_seconds"),
    [("patterns", "sampling", 2, 0.3), ("trajectories", "searching", 2, 999), ("trajectories", "measuring", 1, 0)],
)
@pytest.mark.slow
def test_a_fit_goes_on_when_a_worker_is_killed(request, cluster, tmp_path, model, stage, count, checkpoint_seconds):
    case, progress = request.getfixturevalue(model), Saboteur(cluster, stage, count)
    case.fit(tmp_path, Compute(scheduler=cluster.address, checkpoint_seconds=checkpoint_seconds), progress)
    assert any("A worker was lost" in line for line in progress.said)
    assert case.read(tmp_path) == case.answer


def resumes(case, out, compute=None):
    assert not (out / "summary.json").exists()
    run = case.fit(out, compute or Compute(workers=1))
    assert run.summary["resumed_from_round"] > 0
    assert case.read(out) == case.answer
    assert not [name for name in os.listdir(out) if name.startswith((".", "checkpoints"))]


def test_a_fit_resumes_after_its_scheduler_is_killed(trajectories, cluster, tmp_path):
    driver = start(*trajectories.words(tmp_path, "--scheduler", cluster.address))
    reaches(driver, (tmp_path / "checkpoints").exists)
    cluster.scheduler.kill()
    code, output = finish(driver, 90)
    cluster.stop()
    cluster.start().ready()
    assert code == 1
    assert "scheduler has gone" in output
    assert "Traceback" not in output, output
    resumes(trajectories, tmp_path, Compute(scheduler=cluster.address))


@pytest.mark.parametrize(
    ("model", "place", "count"),
    [("patterns", "/shards/", 12), ("trajectories", "/checkpoints/", 2), ("trajectories", "summary.json", 1)],
)
def test_a_fit_resumes_after_a_kill_inside_a_write(request, tmp_path, model, place, count):
    case = request.getfixturevalue(model)
    code, output = command(*case.words(tmp_path), prelude=dying_at(place, count))
    assert code == -signal.SIGKILL, output
    resumes(case, tmp_path)


@pytest.mark.parametrize("blow", ["Ctrl-C", "kill"])
def test_a_local_cluster_ends_with_its_driver(trajectories, tmp_path, blow):
    driver = start(*trajectories.words(tmp_path, "--workers", 2))
    reaches(driver, (tmp_path / "checkpoints").exists)
    children = psutil.Process(driver.pid).children(recursive=True)
    assert len(children) >= 2
    os.killpg(driver.pid, signal.SIGINT) if blow == "Ctrl-C" else driver.kill()
    until(lambda: not alive(children), 60)
    code, output = finish(driver)
    if blow == "Ctrl-C":
        assert (code, "Traceback" in output) == (130, False), output
    resumes(trajectories, tmp_path)


def test_a_fit_resumes_once_there_is_room_again(trajectories, tmp_path):
    code, output = command(*trajectories.words(tmp_path), prelude=filling_at("/checkpoints/"))
    assert code == 1
    assert output.splitlines()[-1].startswith("Error: File too large")
    assert "Traceback" not in output, output
    resumes(trajectories, tmp_path)
