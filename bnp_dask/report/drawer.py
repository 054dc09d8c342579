"""A process that draws one fit's report. It loads Matplotlib while a new command's other core has nothing to do."""

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bnp_dask.machine import collect_garbage_seldom


@contextmanager
def drawer(model: str) -> Iterator[Callable[[Any], str]]:
    """Its own session spares it a Ctrl-C, and it ends with its input if the command is killed."""
    words = [sys.executable, "-P", "-m", __name__, model]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:

        def render(tree: Any) -> str:
            page, _ = process.communicate(pickle.dumps(tree))
            if process.returncode:
                raise OSError("The report could not be drawn")
            return page.decode()

        try:
            yield render
        finally:
            process.kill()


def _serve(model: str) -> None:
    collect_garbage_seldom()
    from bnp_dask.report.page import rehearse, render_run

    rehearse(model)
    if tree := sys.stdin.buffer.read():
        sys.stdout.buffer.write(render_run(pickle.loads(tree)).encode())
    gc.freeze()


if __name__ == "__main__":
    _serve(sys.argv[1])
