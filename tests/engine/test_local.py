"""The cluster that we start lets in only its owner."""

import asyncio
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import dask
import psutil
import pytest
from distributed.comm import connect

from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.keys import fresh_keys
from bnp_dask.engine.local import local_cluster


@pytest.fixture(scope="module")
def client():
    before = listening(psutil.Process())
    with local_cluster(1) as client:
        client.other_ports = before
        yield client


def listening(*processes):
    return {tuple(s.laddr) for process in processes for s in process.net_connections() if s.status == "LISTEN"}


def members(client):
    [nanny] = client.cluster.workers.values()
    return [client.scheduler.address, nanny.address, nanny.worker_address]


def worker_process(client):
    return psutil.Process(client.cluster.workers[0].pid)


def joins(address, **options):
    async def attempt():
        try:
            await (await asyncio.wait_for(connect(address, timeout=1, **options), 0.5)).close()
        except OSError:
            return False
        return True

    return asyncio.run(attempt())


def status(address):
    try:
        return build_opener(ProxyHandler({})).open(address).status
    except HTTPError as error:
        return error.code


def test_scheduler_nanny_and_worker_ask_for_this_runs_key(client):
    own = client.security.get_connection_args("client")
    stranger = fresh_keys().get_connection_args("client")
    stranger["ssl_context"].load_verify_locations(cadata=client.security.tls_ca_file)  # so that the server refuses
    for address in members(client):
        assert not joins(address.replace("tls", "tcp"))
        assert not joins(address, **stranger)
        assert joins(address, **own)


def test_the_dashboard_is_the_only_other_port(client):
    ports = {("127.0.0.1", urlsplit(address).port) for address in [*members(client), client.dashboard_link]}
    assert listening(psutil.Process(), worker_process(client)) - client.other_ports == ports


def test_no_secret_is_in_arguments_the_environment_or_scratch_files(client):
    key, token = client.security.tls_worker_key.splitlines()[1], client.dashboard_link.split("/")[-2]
    scratch = Path(dask.config.get("temporary-directory"))
    assert Path(client.cluster.workers[0].worker_dir).is_relative_to(scratch)
    worker = worker_process(client)
    seen = f"{worker.cmdline()}{worker.environ()}{[path.read_bytes() for path in scratch.rglob('*') if path.is_file()]}"
    assert key not in seen
    assert token not in seen
    assert scratch.stat().st_mode & 0o077 == 0


def test_the_dashboard_asks_for_its_token(client):
    root, token = re.fullmatch(r"(http://127.0.0.1:\d+)/(\w{32})/status", OnCluster(client).dashboard).groups()
    for page in ("", "status", "fit", "info/main/workers.html", "statics/css/base.css"):
        assert status(f"{root}/{token}/{page}") == 200
        assert status(f"{root}/{page}") == status(f"{root}/{'0' * 32}/{page}") == 403
    assert {status(f"{root}/{page}") for page in ("sitemap.json", "status/ws", token[:-1])} == {403}
    assert {status(f"{root}/{token}/{page}") for page in ("metrics", "api/v1", "json/identity.json")} == {404}


def test_every_worker_of_a_larger_cluster_starts():
    """Each nanny opens a connection and drops it, which must not close those of the workers."""
    with local_cluster(6) as client:
        assert len(client.nthreads()) == 6
