"""What we use of Numba, Dask, Prefect and Zarr beyond their promises. A failure names what a new version has moved."""

import inspect
import os
import pkgutil
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import reduce
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    "numba": "bnp_dask/numerics/jit.py",
    "distributed": "bnp_dask/engine/dask_internals.py",
    "dask": "storage/bnp_storage/io/threads.py",
    "prefect": "flows/bnp_flows/server.py",
    "zarr": "storage/bnp_storage/stores/checked.py",
}
NAMES = {
    "numba": [
        "numba:config.CACHE_DIR",
        "numba.core.cpu:CPUTargetOptions._nrt",
        "numba.core.cpu:CPUTargetOptions.forceinline",
        "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
        "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
        "numba.core.base:BaseContext.get_value_type",
    ],
    "distributed": [
        "distributed.system:MEMORY_LIMIT",
        "distributed.utils:silence_logging_cmgr(level)",
        "distributed:Client.sync(callback_timeout)",
        "distributed:Scheduler.identity(n_workers)",
        "distributed:Scheduler.get_task_stream(start, stop)",
        "distributed:Scheduler.performance_report(start, last_count, code, mode)",
        "distributed:Worker.start_http_server",
    ],
    "dask": ["dask.system:CPU_COUNT"],
    "prefect": [
        "prefect.events.worker:EventsWorker.drain_all(timeout)",
        "prefect.logging.handlers:APILogWorker.drain_all(timeout)",
        "prefect.server.api.server:create_app(ephemeral, final)",
        "prefect.server.concurrency.lease_storage.filesystem:ConcurrencyLeaseStorage",
    ],
    "zarr": [
        "zarr.abc.store:Store._check_writable",
        "zarr.abc.store:Store.with_read_only(read_only)",
        "zarr.abc.store:Store.get(key, prototype, byte_range)",
        "zarr.abc.buffer:Buffer.as_numpy_array",
        "zarr.abc.buffer:Buffer.from_bytes",
    ],
}
INTERNAL = {
    "numba": r"(import|from) (numba|llvmlite)\b|_nrt\b",
    "distributed": r"distributed\.(system|utils|core|comm) import|\b_adaptive\b|\.(scheduler_comm|batched_stream|"
    r"stream_comms|http_application|http_server|asyncio_loop)\b|client\.(sync|scheduler)\b",
    "dask": r"dask\.(system|utils|core)\b",
    "prefect": r"prefect\.(server|events\.worker|logging\.handlers|_\w+)",
    "zarr": r"zarr\.(abc|core|storage\._)",
}


@contextmanager
def relying_on(library, what):
    try:
        yield
    except (ImportError, AttributeError, TypeError, KeyError, AssertionError) as error:
        pytest.fail(f"{library} {version(library)} has moved or changed {what} ({error!r}). Mend {FILES[library]}.")


def check_names(library):
    for name in NAMES[library]:
        path, _, parameters = name.partition("(")
        with relying_on(library, name):
            found = pkgutil.resolve_name(path)
            for parameter in re.findall(r"\w+", parameters):
                assert parameter in inspect.signature(found).parameters


@pytest.mark.parametrize("library", ["numba", "distributed", "dask", "zarr"])
def test_names_are_where_they_were(library):
    check_names(library)


def test_prefects_names_are_where_they_were(tmp_path):
    """In a process of its own, since importing Prefect fixes its settings and takes over logging."""
    command = [sys.executable, "-c", "import test_internals; test_internals.check_names('prefect')"]
    env = os.environ | {"PREFECT_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT / "tests", env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_dask_objects_hold_what_they_held():
    from distributed import Client, LocalCluster

    from bnp_dask.engine.dask_internals import is_adaptive

    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        objects = {"Client": client, "Scheduler": cluster.scheduler, "Worker": cluster.workers[0]}
        for path in (
            "Client.loop.asyncio_loop",
            "Client.scheduler_comm.interval",
            "Scheduler.http_application.applications",
            "Scheduler.http_server.request_callback",
            "Scheduler.monitor.count",
            "Worker.batched_stream.interval",
        ):
            owner, *attributes = path.split(".")
            with relying_on("distributed", path):
                reduce(getattr, attributes, objects[owner])
        for name in ("client_comms", "stream_comms"):
            with relying_on("distributed", f"the `interval` of Scheduler.{name}"):
                [stream] = getattr(cluster.scheduler, name).values()
                assert stream.interval > 0
        with relying_on("distributed", "the workers' fields in Scheduler.identity"):
            [worker] = cluster.scheduler.identity()["workers"].values()
            assert {"nthreads", "memory_limit", "status"} <= worker.keys()
        with relying_on("distributed", "Cluster._adaptive"):
            assert not is_adaptive(client)
            cluster.adapt(minimum=1, maximum=1)
            assert is_adaptive(client)


def test_numba_still_reinterprets_bits():
    import numba

    from bnp_dask.numerics.jit import reinterpret

    with relying_on("numba", "the code generation behind `intrinsic`"):
        assert numba.njit(lambda value: reinterpret(value))(1.5) == np.float64(1.5).view(np.int64)


def test_zarr_asks_nothing_more_of_a_store():
    from bnp_storage.stores.checked import CheckedStore

    with relying_on("zarr", f"the abstract methods of Store: {sorted(CheckedStore.__abstractmethods__)}"):
        assert not inspect.isabstract(CheckedStore)


@pytest.mark.parametrize("library", FILES)
def test_internals_are_used_in_one_file(library):
    sources = [path for package in ("bnp_dask", "storage", "flows") for path in (ROOT / package).rglob("*.py")]
    using = [path.relative_to(ROOT).as_posix() for path in sources if re.search(INTERNAL[library], path.read_text())]
    assert using == [FILES[library]]
