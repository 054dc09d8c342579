"""Workers and threads follow the memory that there is, and an adaptive cluster follows the fit."""

import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster
from engine.processes import until
from engine.steps import subjects_and_sum

import bnp_dask as bnp
from bnp_dask.engine import local, sizing
from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.parking import Parking
from bnp_dask.engine.placement import pooled_runner
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.settings import Compute
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest

GB = 10**9


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return Cohort(sites_of(ingest("visits", bnp.simulate_trajectories(40, 3).visits, tmp_path_factory.mktemp("c"))))


@pytest.fixture
def machine(monkeypatch):
    return lambda gigabytes: monkeypatch.setattr("distributed.system.MEMORY_LIMIT", gigabytes * GB)


@contextmanager
def in_threads(workers, threads=1, memory_limit=64 * GB):
    """Dask's workers count the whole of this process against their limit, so they are told not to watch it."""
    unwatched = {f"distributed.worker.memory.{action}": False for action in ("target", "spill", "pause")}
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False, "protocol": "tcp"}
    with (
        dask.config.set(unwatched),
        LocalCluster(n_workers=workers, threads_per_worker=threads, memory_limit=memory_limit, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("gigabytes", "cores", "shards", "size"),
    [(8, 12, 1, (6, 2)), (32, 48, 2, (24, 2)), (64, 12, 2, (12, 1)), (8, 12, 4, (2, 4)), (8, 12, 6, None)],
)
def test_a_cluster_is_sized_by_memory(machine, gigabytes, cores, shards, size):
    machine(gigabytes)
    assert sizing.cluster_size(shards * GB, cores) == (size and sizing.Size(*size))


def test_threads_are_sized_by_memory(machine):
    machine(8)
    assert [sizing.room_here(int(shards * GB), 48) for shards in (0.1, 6, 7.4)] == [(48, 1), (10, 1), (1, 1)]
    threads, held = sizing.room_here(20 * GB, 48)
    assert 4 * GB < sizing.BASE_BYTES + (threads - 1) * sizing.THREAD_BYTES + held * 20 * GB < 8 * GB
    machine(0.5)
    with pytest.raises(InputError, match=r"at least 0\.55 GB .* has 0\.50 GB"):
        sizing.room_here(GB, 48)


def test_a_fit_that_outgrows_its_cluster_goes_on_with_fewer_workers(machine, monkeypatch, cohort, tmp_path, capsys):
    machine(8)
    sizes = []
    monkeypatch.setattr(local, "local_cluster", lambda *size: sizes.append(size) or in_threads(1, memory_limit=0))
    with (
        pooled_runner(Compute(workers=12), GB, str(tmp_path), Progress()) as runner,
        Engine(cohort, {POOLED: Home(runner, str(tmp_path))}) as engine,
    ):
        for shards in (1, 4, 6):
            engine.reserve(shards * GB)
            assert engine.total(subjects_and_sum, cohort.shards((4, 4)))[0] == 40
    assert sizes == [(6, 2), (2, 4)]
    assert "Using this process alone" in capsys.readouterr().err


def test_only_workers_too_small_for_any_fit_are_refused():
    with in_threads(1, memory_limit=int(0.7 * GB)) as client, pytest.raises(InputError, match=r"at least 0\.74 GB"):
        OnCluster(client).reserve(GB)
    with in_threads(1, memory_limit=GB) as client:
        assert 0 < OnCluster(client).reserve(GB) < 0.2


@pytest.mark.parametrize("name", ["patterns", "trajectories"])
def test_a_cohort_larger_than_memory_gives_the_same_answer(name, request, machine, monkeypatch, tmp_path, capsys):
    case, fetch, fetched = request.getfixturevalue(name), Parking.fetch, []
    monkeypatch.setattr(Parking, "fetch", lambda *given: fetched.append(1) or fetch(*given))
    monkeypatch.setattr(sizing, "SMALL_BYTES", 0)
    machine((sizing.BASE_BYTES + 100) / GB)
    case.fit(tmp_path, Compute(checkpoint_seconds=0), Progress())
    assert (case.read(tmp_path), len(fetched) > 100) == (case.answer, True)
    assert "read from disk" in capsys.readouterr().err


def test_an_adaptive_cluster_grows_from_zero_and_keeps_the_shards(cohort, tmp_path):
    with in_threads(0, memory_limit=2 * GB) as client:
        client.cluster.adapt(minimum=0, maximum=4, interval="20ms", wait_count=2)
        workers, shards = client.cluster.scheduler.workers, cohort.shards((4, 4))
        with Engine(cohort, {POOLED: Home(OnCluster(client), str(tmp_path))}) as engine:
            engine.reserve(2 * GB)
            assert engine.total(subjects_and_sum, shards)[0] == 40
            holders = set(workers)
            assert len(holders) >= 3
            time.sleep(0.5)
            assert set(workers) == holders
        until(lambda: not workers, 20)
