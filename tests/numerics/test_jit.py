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


CALLBACKS = """
import numba, numpy as np
from bnp_dask.numerics.jit import call, callback, helper, kernel
from steps import double, negate
step = None

def template(start, count):
    values = numba.carray(start, count)
    for i in range(count):
        values[i] = step(values[i])

@kernel
def apply(address, values, count):
    call(address, values, count)

for one in (double, negate):
    values, made = np.arange(1.0, 4), callback(template, step=one)
    apply(made.address, values, 2)
    print(*values.astype(int), made.cache_hits)
print(len(apply.signatures))
"""
STEPS = "from bnp_dask.numerics.jit import helper\n@helper\ndef double(x):\n    return 2 * x\n"


def test_one_kernel_calls_each_helpers_own_callback(tmp_path):
    """Callbacks of one template are cached apart, and anew when their helper changes."""
    (tmp_path / "main.py").write_text(CALLBACKS)
    for sign, cached in (("-", 0), ("-", 1), ("-3 * ", 0)):
        (tmp_path / "steps.py").write_text(f"{STEPS}@helper\ndef negate(x):\n    return {sign}x\n")
        printed = subprocess.check_output([sys.executable, "-B", "-c", "import main"], cwd=tmp_path, text=True)
        negated = "-1 -2" if sign == "-" else "-3 -6"
        assert printed.splitlines() == [f"2 4 3 {cached}", f"{negated} 3 {cached}", "1"]
