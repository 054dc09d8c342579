"""The commands that bring their own Prefect server, as on a bare machine."""

import json
import os
import re
import signal

import httpx
import psutil
import pytest
from engine.processes import alive, finish, free_port, reaches, start, until
from flows.studies import TRAJECTORIES, cli


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return {"PREFECT_HOME": str(tmp_path_factory.mktemp("home")), "PREFECT_API_URL": ""}


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.slow
def test_the_demo_finds_what_it_planted_and_leaves_no_process(bare, tmp_path, capsys):
    demo = start("demo", "--out", tmp_path, env=bare)
    reaches(demo, lambda: any(tmp_path.glob("store/work/*/.work/members")))
    children = family(demo)
    until(lambda: not alive([psutil.Process(demo.pid)]), pause=0.2)
    until(lambda: not alive(children), 5)
    code, output = finish(demo)
    assert (code, "Traceback" in output) == (0, False), output
    assert "Patterns: 4 planted, 4 found" in output
    assert "Trajectories: 3 planted, 3 found" in output
    placed = [int(share) for share in re.findall(r"(\d+)%$", output, re.MULTILINE)]
    assert (len(placed), min(placed) >= 90) == (7, True), output
    cli("study", "status", tmp_path / "study.toml", "--json")
    assert os.path.exists(json.loads(capsys.readouterr().out)["patterns"]["latest"] + "/plan.csv")


@pytest.mark.slow
def test_the_schedule_fires_and_publishes(bare, study):
    # A sixth field counts seconds.
    study.write(f'{TRAJECTORIES}[schedule]\ncron = "* * * * * */5"\ntimezone = "Australia/Melbourne"')
    study.export(330)
    port, quickly = (
        free_port(),
        {
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
        },
    )
    serving = start("study", "serve", study.path, "--port", port, env=bare | quickly)
    try:
        until(lambda: len(study.status()["runs"]) == 2 or serving.poll() is not None, pause=0.3)
        assert httpx.post(f"http://127.0.0.1:{port}/api/flows/filter", trust_env=False).status_code == 401
        children = family(serving)
        os.killpg(serving.pid, signal.SIGINT)
    finally:
        _, output = finish(serving, 60)
    assert "Traceback" not in output, output
    until(lambda: not alive(children), 30)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_the_server_ends_with_an_interrupted_run(bare, study, blow):
    before = study.status()
    study.write(TRAJECTORIES + "checkpoint_seconds = 0\ncomponents = 4")
    run = start("study", "run", study.path, env=bare)
    reaches(run, lambda: any(study.store.glob("work/*/checkpoints")))
    children = family(run)
    os.killpg(run.pid, blow)
    code, output = finish(run, 60)
    assert (code, "Traceback" in output) == (130 if blow == signal.SIGINT else -blow, False), output
    until(lambda: children and not alive(children), 30)
    assert study.status() == before
