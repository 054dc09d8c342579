"""Reading further children's counts as the fit read its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_encoding
from bnp_dask.runs.queries import Variables, read_as
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.labels import listed
from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block, missing
from bnp_storage.stores.ragged import Ragged

NO_CELLS = pd.DataFrame(
    {"task": missing("category", 0), "count": np.zeros(0, np.int32), "in_progress": np.zeros(0, bool)}
)


def traits_of(run: Run) -> dict[str, str]:
    return read_encoding(run.tree).covariates.kinds


def variables_of(run: Run) -> Variables:
    return Variables(traits_of(run), list(traits_of(run)))


def as_fitted(block: Block, encoding: CountEncoding) -> Block:
    encoding.covariates.check(block := read_as(block, NO_CELLS, encoding.covariates.kinds))
    return block


def ingest_new(run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
    traits, floor = list(traits_of(run)), schema.STATED_FLOOR.read(run.tree)
    return ingest("counts", source, cohort, replace(layout, subjects=None), traits=traits, optional=traits, floor=floor)


def check_new(run: Run, store: Ragged, say: Callable[[str], None]) -> None:
    tasks = store.columns["task"]["levels"]
    strangers = sorted(set(tasks) - set(schema.TASKS.read(run.tree)))
    if len(strangers) == len(tasks):
        raise InputError(f"None of the tasks is in the fit: {listed(strangers, 5)}. Check their spelling.")
    if strangers:
        say(f"Note: the fit does not know these tasks, so they are left out: {listed(strangers, 10)}.")
    known = schema.SITE_NAMES.read(run.tree)
    if len(known) > 1 and (others := sorted({site.name for site in store.sites} - set(known))):
        whose = (
            f"The fit does not know these sites: {listed(others, 5)}" if store.has_sites else "These data name no site"
        )
        say(f"Note: {whose}. Their children are taken to be at any of the fitted sites.")
