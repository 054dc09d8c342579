"""The data of a fit or a query, as a cohort."""

import posixpath
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.runner import InProcess
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.fit.job import Job
from bnp_dask.models import MODELS, Model
from bnp_storage.errors import InputError
from bnp_storage.ingest.listing import joined_copy
from bnp_storage.io import files
from bnp_storage.io.threads import cores
from bnp_storage.layout import Layout
from bnp_storage.shapes.subjects import located, read_subjects, table_layout
from bnp_storage.stores.cohort import ROWS, is_cohort, latest_commit, open_cohort
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.encoding import showing_guesses
from bnp_storage.tables.sources import last_saved


def open_data(model: Model, data: Any, ingest: Callable[[], Ragged]) -> Ragged:
    """A cohort as it is, or a table through `ingest`."""
    with showing_guesses():
        store = open_cohort(data) if is_cohort(data) else ingest()
    if store.attrs["kind"] != model.kind:
        raise InputError(f"{data} is a cohort of {store.attrs['kind']}, and {model.name} need {model.kind}.")
    return store


def read(job: Job, data: Any, scratch: str, layout: Layout) -> Ragged:
    store = open_data(MODELS[job.model], data, lambda: job.ingest(data, scratch, layout))
    if not store.n_subjects:
        raise InputError(f"{data} holds no subjects.")
    if layout.subjects is None or not is_cohort(data):
        return store
    wanted = [*job.traits, *job.reading.get("columns", ())]
    with showing_guesses():
        table = read_subjects(layout.subjects, table_layout(layout), wanted)
    return joined_copy(store, table, files.join(scratch, ROWS))


def saved_at(data: Any) -> datetime | None:
    return datetime.fromisoformat(latest_commit(data)["time"]) if is_cohort(data) else last_saved(data)


@contextmanager
def locating(data: Any, layout: Layout) -> Iterator[None]:
    """An error about one subject gains the line that lists them."""
    try:
        yield
    except InputError as error:
        if layout.subjects is not None:
            raise located(error, layout.subjects, table_layout(layout)) from None
        raise error if data is None or is_cohort(data) else located(error, data, layout) from None


def unmatched(cohort: Cohort) -> Iterator[str]:
    """Cautions about the table of subjects."""
    if count := cohort.unmatched["not_listed"]:
        yield f"Subjects who have rows, but are not in the table of subjects: {count:,}."
    if count := cohort.unmatched["without_rows"]:
        yield f"Subjects in the table of subjects who have no rows, and so no part in the fit: {count:,}."


@contextmanager
def scratch() -> Iterator[str]:
    """A private folder for a cohort that is only needed during one command."""
    with tempfile.TemporaryDirectory(prefix="bnp-dask-") as folder:
        yield files.join(folder, "cohort")


def in_process(store: Ragged, scratch: str) -> Engine:
    """For a few rounds that write no run."""
    return Engine(Cohort(sites_of(store)), {POOLED: Home(InProcess(cores()), posixpath.dirname(scratch))})
