"""The data of a fit or a query, as a cohort."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bnp_dask.fit.job import Job
from bnp_dask.models import MODELS, Model
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores.cohort import is_cohort, open_cohort
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.encoding import showing_guesses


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
    return store


@contextmanager
def scratch() -> Iterator[str]:
    """A private folder for a cohort that is only needed during one command."""
    with tempfile.TemporaryDirectory(prefix="bnp-dask-") as folder:
        yield files.join(folder, "cohort")
