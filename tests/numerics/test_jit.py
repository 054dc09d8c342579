"""Numba checks only a kernel's own file before it loads cached code, so the kernel's name must vouch for the rest."""

import subprocess
import sys

FILES = {
    "deep/factor.py": "@helper\ndef factor():\n    return 2",
    "middle/scale.py": "from deep.factor import factor\n@helper\ndef scale(x):\n    return factor() * x",
    "top/work.py": "from middle.scale import scale\n@kernel\ndef work(x):\n    return scale(x)",
}
CALL = "from top.work import work; print(work(10), sum(work.stats.cache_hits.values()), work.__qualname__)"


def call(folder):
    """The result, whether it came from the cache, and the name under which it is cached."""
    result, hits, name = subprocess.check_output([sys.executable, "-B", "-c", CALL], cwd=folder, text=True).split()
    return int(result), hits == "1", name


def test_a_kernel_is_compiled_anew_when_a_helper_in_another_folder_changes(tmp_path):
    for name, code in FILES.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f"from bnp_dask.numerics.jit import helper, kernel\n{code}\n")
    result, cached, name = call(tmp_path)
    assert (result, cached) == (20, False)
    assert call(tmp_path) == (20, True, name), "Numba no longer loads a kernel from its cache."
    helper = tmp_path / "deep/factor.py"
    helper.write_text(helper.read_text().replace("return 2", "return 3"))
    result, cached, new_name = call(tmp_path)
    assert new_name != name
    assert (result, cached) == (30, False), "Numba no longer names its cache files by `__qualname__`: see jit.py."
