"""The manual's examples run. A block is run if its fence says `sh run` or `python run`.

A block whose fence says `toml file=NAME` or `csv file=NAME` is first saved under that name.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) (run|file=\S+)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, action, text in BLOCK.findall(page.read_text()):
        if action != "run":
            (tmp_path / action.removeprefix("file=")).write_text(text)
            continue
        program = ["bash", "-euc"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run([*program, text], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stderr}"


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
