"""Where each site's rows live: with the coordinator, or on a cluster and in a store of the site's own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from bnp_dask.engine.runner import InProcess, Runner
from bnp_dask.engine.shards import POOLED
from bnp_dask.models import MODELS
from bnp_flows import store
from bnp_flows.faults import public_words
from bnp_flows.ledger import Ledger
from bnp_flows.study import Study
from bnp_storage.io.threads import cores


def location_of(study: Study, site: str) -> str:
    return site if study.sites[site].scheduler else POOLED


def locations_of(study: Study, sites: Iterable[str]) -> list[str]:
    """The coordinator always has a run folder, if only for the model."""
    return sorted({POOLED, *(location_of(study, site) for site in sites)})


def store_of(study: Study, location: str) -> str:
    return study.store if location == POOLED else str(study.sites[location].store)


@contextmanager
def reach(study: Study, location: str, performance_report: str | None = None) -> Iterator[Runner]:
    if location == POOLED:
        yield InProcess(cores())
        return
    from bnp_dask.engine import cluster, connect

    site = study.sites[location]
    tls = {name: study.resolve(path) for name, path in site.tls} if site.tls else None
    with (
        connect.remote_cluster(str(site.scheduler), tls) as client,
        connect.reporting_performance(client, performance_report),
    ):
        yield cluster.OnCluster(client, private=True)


def call_at[T](study: Study, location: str, function: Callable[..., T], *args: Any) -> T:
    with reach(study, location) as runner:
        return runner.call(function, *args)


def settle(study: Study, ledger: Ledger) -> list[str]:
    """Point each store at the runs in force, and delete those no longer kept. Returns what must wait.

    The commit has already decided everything, so the next run finishes whatever fails here.
    """
    latest, notes = {model: entry.name for model, entry in ledger.latest.items()}, []
    kept = {model: ledger.kept(model) for model in MODELS}
    for location in locations_of(study, study.sites):
        try:
            if location == POOLED:
                ledger.settle_reports()
            here = {m: name for m, name in latest.items() if location == POOLED or location in ledger.latest[m].sizes}
            call_at(study, location, store.settle, store_of(study, location), here, kept, ledger.number)
        except Exception as error:
            notes.append(
                f"The next run will update the store of {location or 'the coordinator'}. {public_words(error)}"
            )
    return notes
