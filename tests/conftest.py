import os
import shutil
import threading
import uuid
from contextlib import nullcontext
from unittest.mock import patch

import fsspec
import pytest
from hypothesis import settings

from bnp_dask.machine import collect_garbage_seldom

# Before anything imports Prefect or botocore: neither may look beyond this machine.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY"] = "false"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# OpenBLAS keeps its threads, but they sleep when idle and do not spin on the other worker's core.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
collect_garbage_seldom()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

FIRST = ("tests/patterns/test_recovery.py", "tests/trajectories/test_uncertainty.py")
"""Each worker compiles one model's kernels. A slow file must not be left to run alone at the end."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*map(item.nodeid.startswith, FIRST), True].index(True))


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a power cut could tell. The commands and workers that tests start do wait."""
    with patch("os.fsync", os.fstat):
        yield


@pytest.fixture(scope="session", autouse=True)
def _drawing_in_this_process():
    """It has loaded Matplotlib already. The commands that tests start do use a process of their own."""
    with patch("bnp_dask.cli.fit.drawer", lambda _: nullcontext()):
        yield


@pytest.fixture
def blank_charts(monkeypatch):
    """For tests that read no chart. Reports are worded and their figures built, but not turned into SVG."""
    from bnp_dask.report.common.canvas import Figure

    monkeypatch.setattr(Figure, "savefig", lambda _, text, **__: text.write("<svg></svg>"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--no-first-run", *(f"--disable-{name}" for name in quiet)]
        )


@pytest.fixture(scope="module")
def s3():
    """Moto's S3 alone. Its usual server searches all of its services at every request."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    with pytest.MonkeyPatch.context() as changed:
        changed.setenv("NO_PROXY", "127.0.0.1")
        changed.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "test", "secret": "test"})
        yield fsspec.filesystem("s3")
    server.shutdown()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return f"s3://{name}"
