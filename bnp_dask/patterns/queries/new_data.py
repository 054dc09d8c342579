"""Reading further children's counts as the fit read its own."""

from collections.abc import Callable
from typing import Any

from bnp_dask.patterns.results import schema
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.labels import listed
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged


def ingest_new(run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
    return ingest("counts", source, cohort, layout, floor=schema.FLOOR.read(run.tree))


def check_new(run: Run, store: Ragged, say: Callable[[str], None]) -> None:
    tasks = store.columns["task"]["levels"]
    strangers = sorted(set(tasks) - set(schema.TASKS.read(run.tree)))
    if len(strangers) == len(tasks):
        raise InputError(f"None of the tasks is in the fit: {listed(strangers, 5)}. Check their spelling.")
    if strangers:
        say(f"Note: the fit does not know these tasks, so they are left out: {listed(strangers, 10)}.")
