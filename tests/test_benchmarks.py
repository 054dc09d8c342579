"""The benchmarks that need no peer installed still run. No figure is checked here."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "benchmarks"


@pytest.mark.slow
def test_benchmarks_print_their_tables():
    script = FOLDER / "run.py"
    output = subprocess.check_output(
        [sys.executable, script, "--scale", "0.001", "nmf", "costs"], text=True, env=os.environ | {"BENCH_REPEATS": "1"}
    )
    assert "| NMF at 5 ranks |" in output
    assert "| An empty round on two Dask workers |" in output


@pytest.mark.slow
def test_class_benchmarks_print_again_from_their_cache(tmp_path):
    small = {
        "BENCH_SIZES": "50",
        "BENCH_SEEDS": "1",
        "BENCH_DEPARTURES": "none",
        "BENCH_MEASURES": "counts",
        "BENCH_JOBS": "1",
    }
    environment = os.environ | small | {"BENCH_CACHE": str(tmp_path / "scores"), "BENCH_VERSION": "test"}
    command = [sys.executable, FOLDER / "classes.py"]
    measured = subprocess.check_output(command, env=environment | {"BENCH_TOOLS": "bnp-dask"}, text=True)
    assert re.search(r"\| 50 \| none \| \d+% of 1 \|", measured)
    assert re.search(r"\| 50 \| counts \| [a-z]+ \d.* \| \d+% of 1 \|", measured)
    assert re.search(r"\| 50 \| \d+% of 1 \|", measured)
    assert subprocess.check_output(command, env=environment | {"BENCH_TOOLS": ""}, text=True) == measured
