import os
import shutil
import signal
import subprocess

import httpx
import pytest
from engine.processes import free_port, module, until
from flows.studies import Files


class Server:
    """A real Prefect server on loopback, behind a password."""

    def __init__(self, home):
        self.home, self.port = home, free_port()
        self.env = {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": f"http://127.0.0.1:{self.port}/api",
            "PREFECT_API_AUTH_STRING": "test:test",
            "PREFECT_SERVER_API_AUTH_STRING": "test:test",
        }
        self.api = httpx.Client(
            base_url=self.env["PREFECT_API_URL"], auth=("test", "test"), trust_env=False, timeout=60
        )

    def prefect(self, *words, **options):
        with (self.home / "prefect.log").open("ab") as log:
            return subprocess.Popen(
                [*module("prefect"), *map(str, words)],
                env=os.environ | self.env | options.pop("env", {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def answers(self):
        try:
            return self.api.get("/health").is_success
        except httpx.TransportError:
            return False

    def find(self, what, **filters):
        return self.api.post(f"/{what}/filter", json=filters).raise_for_status().json()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("prefect"))
    process = server.prefect("server", "start", "--host", "127.0.0.1", "--port", server.port, "--no-ui")
    try:
        until(server.answers)
        yield server
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def _published(tmp_path_factory):
    study = Files(tmp_path_factory.mktemp("published"))
    study.night()
    return study


@pytest.fixture
def study(_published, tmp_path, blank_charts):
    """A study of trajectories that has published once."""
    shutil.copytree(_published.store, tmp_path / "store")
    return Files(tmp_path)
