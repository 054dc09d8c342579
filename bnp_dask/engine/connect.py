"""Dask clients: for the user's own cluster, and the performance report of any."""

import contextlib
from collections.abc import Iterator

from distributed import Client, Security, default_client

from bnp_dask.engine import dask_internals
from bnp_dask.engine.cluster import ClusterError
from bnp_storage.errors import InputError
from bnp_storage.io import files


@contextlib.contextmanager
def remote_cluster(address: str, tls: dict[str, str] | None = None) -> Iterator[Client]:
    """`tls` names the authority's certificate `ca`, and our own `cert` and `key`."""
    # Dask logs a traceback for each try at a lost scheduler, which we report in one line.
    with dask_internals.silenced_logs():
        client = _connect(address, tls)
        try:
            dask_internals.send_without_batching(client)
            yield client
        finally:
            with contextlib.suppress(OSError, TimeoutError):
                client.close(timeout=5)


def _connect(address: str, tls: dict[str, str] | None) -> Client:
    security = None
    if tls:
        for path in tls.values():
            if not files.exists(path):
                raise InputError(f"The certificate or key {path} does not exist. Check `tls`.")
        security = Security(
            tls_ca_file=tls["ca"], tls_client_cert=tls["cert"], tls_client_key=tls["key"], require_encryption=True
        )
    try:
        return Client(address, security=security, set_as_default=False, timeout=10)
    except OSError, ValueError, RuntimeError:
        raise ClusterError(
            f"No Dask scheduler answers at {address}. Check that it runs, and its address and certificates."
        ) from None


def active_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


@contextlib.contextmanager
def reporting_performance(client: Client, address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    report = dask_internals.record_performance(client)
    yield
    files.write_bytes(address, report().encode())
