"""The benchmarks that need no peer installed still run. No figure is checked here."""

import subprocess
import sys
from pathlib import Path


def test_benchmarks_print_their_tables():
    script = Path(__file__).parent.parent / "benchmarks/run.py"
    output = subprocess.check_output([sys.executable, script, "--scale", "0.001", "nmf", "costs"], text=True)
    assert "| NMF at 5 ranks |" in output
    assert "| An empty round on two Dask workers |" in output
