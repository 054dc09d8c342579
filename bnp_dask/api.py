"""Everything that can be asked of a finished run. The command, the estimators and the flows all call these."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from types import ModuleType
from typing import Any

import pandas as pd

from bnp_dask.fit import pipeline as fitting
from bnp_dask.fit.job import Job
from bnp_dask.runs import queries
from bnp_dask.runs.run import KINDS, Run
from bnp_dask.settings import PatternSettings, TrajectorySettings
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged

Say = Callable[[str], None]


def job_for(settings: PatternSettings | TrajectorySettings, earlier: Run | None = None) -> Job:
    """Each model is imported only when it is needed: its libraries take a while to load."""
    if isinstance(settings, PatternSettings):
        from bnp_dask.patterns.job import PatternJob

        return PatternJob(settings, earlier)
    from bnp_dask.trajectories.job import TrajectoryJob

    return TrajectoryJob(settings, earlier)


def _queries(run: Run) -> ModuleType:
    return importlib.import_module(
        {name: f"bnp_dask.{name}.queries" + ".forecasts" * (name == "patterns") for name in KINDS}[run.model]
    )


def layout_for(run: Run, given: Layout | None) -> Layout:
    """The fit's column names, but for those that the user has now given."""
    changed = {f.name: getattr(given, f.name) for f in fields(Layout) if given and getattr(given, f.name) != f.default}
    return replace(run.layout, **changed)


@contextmanager
def new_data(run: Run, data: Any, layout: Layout, say: Say) -> Iterator[Ragged]:
    with fitting.scratch() as scratch:
        store = fitting.open_data(run.model, data, lambda: _queries(run).ingest_new(run, data, scratch, layout))
        _queries(run).check_new(run, store, say)
        yield store


def assign(run: Run, data: Any, layout: Layout | None, say: Say) -> Iterator[pd.DataFrame]:
    with new_data(run, data, layout_for(run, layout), say) as store:
        yield from _queries(run).assign(run, store)


def assign_with_new_shares(run: Run, data: Any, layout: Layout | None, say: Say) -> tuple[pd.DataFrame, pd.DataFrame]:
    run.require("trajectories", "--refit-shares")
    with new_data(run, data, layout_for(run, layout), say) as store:
        return _queries(run).assign_with_new_shares(run, store)


def predict(run: Run, rows: Any, given: Any, layout: Layout | None, say: Say) -> pd.DataFrame:
    layout = layout_for(run, layout)
    with ExitStack() as stack:
        stores = [] if given is None else [stack.enter_context(new_data(run, given, layout, say))]
        if given is None and run.subjects is None:
            say("Note: this run holds no subjects, so every row gets the population's prediction. See --given.")
        return _queries(run).predict(run, rows, [*stores, *filter(None, [run.subjects])], layout)


def plan(
    run: Run, syllabus: Any, given: Any, limit: int | None, layout: Layout | None, say: Say
) -> Iterator[pd.DataFrame]:
    from bnp_dask.patterns.queries.plan import Planner
    from bnp_dask.patterns.syllabus import read_syllabus

    run.require("patterns", "A plan")
    tasks = run.tree["draws"].attrs["tasks"]
    planner = Planner(run, None if syllabus is None else read_syllabus(syllabus, tasks), limit)
    with ExitStack() as stack:
        store = (
            run.require_subjects()
            if given is None
            else stack.enter_context(new_data(run, given, layout_for(run, layout), say))
        )
        yield from planner.plans(queries.blocks_of(store))


def relate(run: Run, data: Any, variables: list[str], layout: Layout | None) -> pd.DataFrame:
    from bnp_dask.trajectories.queries.relate import relate as relate_classes

    return relate_classes(run, data, variables, layout_for(run, layout))
