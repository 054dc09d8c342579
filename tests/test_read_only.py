"""An install that can write neither beside its code nor under HOME."""

import os
import subprocess
import sys
import tempfile

import pytest

from bnp_dask.machine import spare_home

KERNEL = """
import os
from bnp_dask.numerics.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(2), sum(double.stats.cache_hits.values()), os.environ["MPLCONFIGDIR"], os.environ["PREFECT_HOME"])
"""


def test_kernels_are_still_compiled_only_once(tmp_path):
    (tmp_path / "program.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()  # A file in a folder's place stops root too.
    env = {"HOME": str(tmp_path / "__pycache__" / "home"), "TMPDIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, tmp_path / "program.py"], env=env, text=True) for _ in range(2)]
    home = tmp_path / f"bnp-dask-home-{os.getuid()}"
    assert [run.split() for run in runs] == [["4", hits, f"{home}/matplotlib", f"{home}/.prefect"] for hits in "01"]


@pytest.mark.parametrize("planted", ["open", "link"])
def test_a_cache_that_others_could_have_written_is_passed_over(tmp_path, monkeypatch, planted):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = tmp_path / f"bnp-dask-home-{os.getuid()}"
    if planted == "link":
        usual.symlink_to(tmp_path)
    else:
        usual.mkdir()
        usual.chmod(0o777)
    assert (chosen := spare_home.__wrapped__()) != str(usual)
    assert os.lstat(chosen).st_mode & 0o777 == 0o700
