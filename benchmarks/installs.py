"""The peers, each installed apart from the product. One that cannot be had is skipped, with a message."""

import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / ".peers"
SCRIPTS = Path(__file__).with_name("peers")


def _install(name: str, program: Path, *steps: list[object]) -> Path | None:
    done = HOME / f"{name}.installed"
    try:
        for step in [] if done.exists() else steps:
            subprocess.run(list(map(str, step)), check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Skipping {name}: it could not be installed ({error}).", file=sys.stderr)
        return None
    done.touch()
    return program


def rscript() -> Path | None:
    create = [shutil.which("micromamba") or "conda", "create", "-y", "-p", HOME / "r", "-c", "conda-forge"]
    packages = ["r-base", "r-flexmix", "r-mvtnorm", "r-lme4", "r-survival", "r-survey"]
    return _install("R", HOME / "r/bin/Rscript", [*create, *packages])


def bayes_traj() -> Path | None:
    """The folder of its commands."""
    programs = HOME / "bayes_traj/bin"
    packages = ["torch==2.13.0", "bayes_traj", "numpy<2", "setuptools<81", "bottleneck<1.6"]
    create = [sys.executable, "-m", "venv", programs.parent]
    return _install("bayes_traj", programs, create, [programs / "python", "-m", "pip", "install", *packages])


def first_release() -> Path | None:
    """From this repository's history. It runs on the libraries that are installed."""
    HOME.mkdir(exist_ok=True)
    folder = HOME / "first-release"
    archive = ["git", "-C", HOME.parent, "archive", "--prefix", f"{folder.name}/", "-o", f"{folder}.tar", "556ff20"]
    return _install(folder.name, folder, archive, ["tar", "xf", f"{folder}.tar", "-C", HOME])
