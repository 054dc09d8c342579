"""How our own processes are set up."""

import gc
import os
import stat
import tempfile
from functools import cache

LOOPBACK = "127.0.0.1"
"""The only address on which our servers listen."""


def collect_garbage_seldom() -> None:
    """For a process of our own. Python's default spends a fifth of a short one searching modules for garbage."""
    gc.set_threshold(200_000)


@cache
def spare_home() -> str:
    """A folder of this user's alone, the same on each run, so that kernels are compiled once.

    Numba runs what it finds there, so a folder of that name that anyone else could have written is passed over.
    """
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = os.path.join(tempfile.gettempdir(), f"bnp-dask-home-{user}")
    if not os.path.lexists(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
    found = os.lstat(folder)
    # Windows has no such modes, and gives each user a temporary folder of their own.
    if os.name == "nt" or (found.st_uid, found.st_mode & ~stat.S_ISGID) == (user, stat.S_IFDIR | 0o700):
        return folder
    return tempfile.mkdtemp(prefix="bnp-dask-home-")


def replace_read_only_home() -> None:
    """For the libraries that write under HOME, which a locked-down container does not allow."""
    home = os.path.expanduser("~")
    if os.access(home, os.W_OK):
        return
    for variable, usual in (("MPLCONFIGDIR", ".config/matplotlib"), ("PREFECT_HOME", ".prefect")):
        if not os.environ.get(variable) and not os.access(os.path.join(home, usual), os.W_OK):
            os.environ[variable] = os.path.join(spare_home(), os.path.basename(usual))


MALLOC = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
"""For workers. Dask has glibc hand back each large array at once, and faulting it in again halves a step's speed."""
