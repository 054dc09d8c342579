"""The manual's examples run. A block is run if its fence says `sh run` or `python run`.

A block whose fence says `toml file=NAME` or `csv file=NAME` is first saved under that name.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from engine.processes import free_port, until

import bnp_dask as bnp
from bnp_dask.engine.progress import Progress
from bnp_flows.night import run_night
from bnp_flows.study import Study

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+) (run|file=\S+)\n(.*?)^```", re.M | re.S)


def run_examples(page, folder):
    environment = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    environment |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, action, text in BLOCK.findall(page.read_text()):
        if action != "run":
            (folder / action.removeprefix("file=")).write_text(text)
            continue
        program = ["bash", "-euc"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*program, text], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and BLOCK.search(page.read_text())], ids=lambda page: page.name
)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.slow
def test_a_site_set_up_as_the_manual_says_keeps_its_rows(tmp_path):
    """Only the port, the host and the folders are changed."""
    text, port = (ROOT / "docs/privacy.md").read_text(), free_port()
    for old, new in ((":8786", f":{port}"), ("--port 8786", f"--port {port}"), ("south.example.org", "127.0.0.1")):
        text = text.replace(old, new)
    text = text.replace("/srv/", f"{tmp_path}/").replace('"south/', '"certificates/')
    (setting_up, sharing), (site,) = (
        re.findall(rf"^```{kind}\n(.*?)^```", text, re.M | re.S) for kind in ("sh", "toml")
    )
    (tmp_path / "exports").mkdir()
    bnp.simulate_trajectories(60).visits.to_csv(tmp_path / "exports/visits.csv", index=False)
    bnp.simulate_patterns(60, 12, 1).counts.to_csv(tmp_path / "exports/counts-2026.csv", index=False)
    models = '[patterns]\nchains = 1\nmax_sweeps = 120\n[trajectories]\nformula = "y1 ~ time"\n'
    (tmp_path / "study.toml").write_text(f'name = "a"\nstore = "store"\n{site}{models}')
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PATH": f"{ROOT}/deploy:{Path(sys.executable).parent}:{os.environ['PATH']}"},
    }
    cluster = subprocess.Popen(["bash", "-ec", f"exec 2>dask.log\n{setting_up}wait"], start_new_session=True, **options)
    try:
        until(lambda: (log := tmp_path / "dask.log").exists() and log.read_text().count("Registered to") == 2)
        run_night(Study(tmp_path / "study.toml"), lambda _, work: work(), Progress(shown=False))
    finally:
        os.killpg(cluster.pid, signal.SIGKILL)
        cluster.wait()
    assert [len(list(tmp_path.glob(f"{store}/runs/*/*/members.csv"))) for store in ("store", "early-learning")] == [
        0,
        2,
    ]
    subprocess.run(["bash", "-ec", sharing.replace("clinic", str(os.getgid()))], check=True, **options)
    assert (tmp_path / "store/report.html").stat().st_mode & 0o077 == 0o040


@pytest.mark.slow
def test_the_tutorial_finds_what_it_says(tmp_path):
    run_examples(TUTORIAL, tmp_path)

    def table(name):
        return pd.read_csv(tmp_path / f"{name}.csv")

    def says(*cells):
        return f"| {' | '.join(map(str, cells))} |" in TUTORIAL.read_text()

    growth = json.loads((tmp_path / "growth/summary.json").read_text())
    assert (growth["n_components"], growth["n_bands"], growth["random"]) == (1, 2, {"log(vsae)": "1 + age2"})
    scores = np.exp(table("growth/centiles").pivot(index="centile", columns="time", values="curve"))
    assert scores.loc[[10, 50, 90], [0, 11]].to_numpy() == pytest.approx(
        np.array([[6, 12], [10, 39], [14, 125]]), abs=1
    )
    assert table("forecast")["beyond_follow_up"].tolist() == [False, True, False]

    assert table("three/classes")["size"].tolist() == [94, 57, 4]
    assert table("three/separation")["verdict"].tolist() == ["distinct", "slices of a continuum"]

    classes = table("rats/members").set_index("subject")["component"]
    counts = pd.crosstab(classes, table("rats").groupby("Rat")["Diet"].first())
    assert len(counts) == 2
    assert all(says(*row) for row in counts.itertuples())
    assert (table("rats/classes")["recurrence"] > 0.9).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_flag_in_the_manual_exists():
    from bnp_dask.cli.app import app

    def flags(command):
        own = (
            {name for argument in command.assemble_argument_collection() for name in argument.names}
            if command.default_command
            else set()
        )
        return own.union(*(flags(command[name]) for name in command if not name.startswith("-")))

    lines = [line for page in PAGES for line in page.read_text().replace("\\\n", " ").splitlines()]
    used = {
        flag
        for line in lines
        for call in re.findall(r"(?:^ *|`)bnp-dask [^`|&]*", line)
        for flag in re.findall(r"--[a-z-]+", call)
    }
    assert len(used) > 15
    assert used - {"--help"} <= flags(app)
