"""The embedded Prefect server: on loopback, behind a password, and gone when the command is, however it ends.

Prefect's own temporary server runs no schedules, outlives a killed command, and dies first on Ctrl-C.
Every use of Prefect's internals is here.
"""

import importlib
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from bnp_dask.machine import LOOPBACK, collect_garbage_seldom
from bnp_storage.errors import UserError
from bnp_storage.io import files

START_SECONDS = 300
LOG = "bnp-dask-server.log"


@contextmanager
def prefect_api(ui_port: int | None = None) -> Iterator[bool]:
    """Enter before importing Prefect, which reads these settings once. Gives whether the server is ours.

    With `ui_port`, the server also runs schedules and serves the UI.
    """
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        _check_reachable()
        yield False
        return
    home, port = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser(), _free(ui_port or 0)
    files.make_folder(home)
    login = os.environ.setdefault("PREFECT_API_AUTH_STRING", f"study:{secrets.token_urlsafe(18)}")
    os.environ["PREFECT_API_URL"] = f"http://{LOOPBACK}:{port}/api"
    os.environ["no_proxy"] = f"{LOOPBACK},{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
    settings = {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_UI_ENABLED": str(ui_port is not None),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "NOTSET",
    }
    command = [sys.executable, "-P", "-m", __name__, str(port), "once" if ui_port is None else "serve"]
    # Two servers must not create the database at once.
    with (
        open(home / LOG, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log,
        FileLock(home / "bnp-dask-server.lock", mode=0o600) as starting,
        subprocess.Popen(
            command, env=os.environ | settings, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as server,
    ):
        importlib.import_module("prefect.flows")  # On another core, while the server starts.
        _await(server, port, home / LOG)
        starting.release()
        try:
            yield True
        finally:
            _flush()


def _free(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return probe.getsockname()[1]
    except OSError:
        raise UserError(f"Port {port} is in use. Choose another with --port, or set PREFECT_API_URL.") from None


def _await(server: subprocess.Popen, port: int, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)
    raise UserError(f"Prefect's server did not start. See {log}.")


def _check_reachable() -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except Exception as error:
        raise UserError(
            f"The Prefect server in PREFECT_API_URL cannot be used ({type(error).__name__}). "
            "Check it and PREFECT_API_AUTH_STRING, or unset it to use the embedded server."
        ) from None


def _flush() -> None:
    """Prefect sends logs and task states in the background, and the server must outlast that."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def _serve(port: int, once: bool) -> None:
    os.umask(0o077)  # The home may be an older, open one.
    servers: list = []

    def follow_parent() -> None:
        sys.stdin.buffer.read()  # The pipe closes when the command ends, even if it is killed.
        for server in servers:
            server.should_exit = True
        time.sleep(5 if servers else 0)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    collect_garbage_seldom()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=once, final=True)
    servers.append(uvicorn.Server(uvicorn.Config(app, host=LOOPBACK, port=port, log_level="error")))
    servers[0].run()
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "once")
