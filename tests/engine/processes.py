"""Real processes for tests: the command, and Dask clusters on loopback."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-c", "from bnp_dask.cli import main; main()"]

# A shell ignores SIGINT for a job that it starts in the background, and every descendant inherits that.
_HEED_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"

# Python reports each rename and link before it happens, so a kill can land inside a write.
_AT_A_WRITE = """
import os, re, resource, signal, sys
def hook(event, args):
    if event in ("os.rename", "os.link") and re.search({pattern!r}, str(args[1])):
        seen.append(args[1])
        if len(seen) == {count}:
            {action}
seen = []
sys.addaudithook(hook)
"""

# By default each of Dask's processes wakes 150 times a second to watch itself.
_QUIET_WHEN_IDLE = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "2s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__INTERVAL": "200ms",
}


def module(name):
    """`python -m`, without the searches for garbage that take a fifth of a start."""
    code = f"import gc, runpy; gc.set_threshold(200_000); runpy.run_module({name!r}, None, '__main__', True)"
    return [sys.executable, "-c", code]


def dying_at(pattern, count=1):
    """Code that kills its process just before the `count`th file that matches would appear."""
    return _AT_A_WRITE.format(pattern=pattern, count=count, action="os.kill(os.getpid(), signal.SIGKILL)")


def filling_at(pattern, count=1):
    """Code that from then on has the system refuse to write more than 100 bytes, as a full disk would."""
    action = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    return _AT_A_WRITE.format(pattern=pattern, count=count, action=action)


def start(*words, prelude="", env=None):
    command = [*COMMAND[:-1], _HEED_CTRL_C + prelude + COMMAND[-1], *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, start_new_session=True, env=os.environ | (env or {}), **pipes)


def finish(process, seconds=240):
    """The exit code and everything printed. A process that hangs is ended, and fails the test."""
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output


def command(*words, **options):
    return finish(start(*words, **options))


def until(condition, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Waited too long."
        time.sleep(pause)
    return result


def reaches(process, condition):
    """Waits while the command runs. If it ends or hangs instead, the test fails with what it printed."""
    with suppress(AssertionError):
        # The first fits of a test run compile their kernels.
        until(lambda: condition() or process.poll() is not None, 420)
    if not condition():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        code, output = finish(process)
        raise AssertionError(f"The command did not get that far. Its exit code is {code}, and it printed:\n{output}")


def alive(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return running


def free_port():
    """Below those that the system hands out, which another socket could take before the server has started."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as probe:
            return probe.getsockname()[1]


class Cluster:
    """A scheduler and workers, started with Dask's own commands. `tls` is a folder of certificates."""

    def __init__(self, folder, workers=2, tls=None):
        self.folder, self.port, self.size = Path(folder), free_port(), workers
        self.protocol = "tls" if tls else "tcp"
        self.address = f"{self.protocol}://127.0.0.1:{self.port}"
        self.tls = tls and {"ca": str(tls / "ca.pem"), "cert": str(tls / "own.pem"), "key": str(tls / "own.key")}
        self.workers, self._started = [], []

    def _dask(self, *words):
        flags = ["--host", "127.0.0.1", "--protocol", self.protocol, "--dashboard-address", "127.0.0.1:0"]
        if self.tls:
            flags += ["--tls-ca-file", self.tls["ca"], "--tls-cert", self.tls["cert"], "--tls-key", self.tls["key"]]
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "dask.log").open("ab") as log:
            process = subprocess.Popen(
                [*module("dask"), *words, *flags],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ
                | _QUIET_WHEN_IDLE
                | {"PYTHONPATH": str(Path(__file__).parents[1]), "DASK_TEMPORARY_DIRECTORY": str(self.folder)},
            )
        self._started.append(process)
        return process

    def start(self):
        described = self.folder / "scheduler.json"
        described.unlink(missing_ok=True)
        self.scheduler = self._dask("scheduler", "--port", str(self.port), "--scheduler-file", str(described))
        return self.fill()

    def fill(self):
        """Start workers in place of any that have died."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        for _ in range(self.size - len(self.workers)):
            self.workers.append(self._dask("worker", self.address, "--no-nanny", "--no-dashboard", "--nthreads", "1"))
        return self

    def ready(self):
        from bnp_dask.engine.connect import remote_cluster

        until((self.folder / "scheduler.json").exists)
        with remote_cluster(self.address, self.tls) as client:
            client.wait_for_workers(self.size, timeout=180)
        return self

    @property
    def dashboard(self):
        port = json.loads((self.folder / "scheduler.json").read_text())["services"]["dashboard"]
        return f"http://127.0.0.1:{port}"

    def kill_worker(self):
        self.workers[0].kill()
        self.workers[0].wait()

    def stop(self):
        for process in self._started:
            process.kill()
            process.wait()
