"""A fit, and everything that can be asked of its run. The command, the estimators and the flows all call these."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

from bnp_dask.engine.progress import Progress
from bnp_dask.fit import pipeline, reading
from bnp_dask.fit.job import Job
from bnp_dask.models import MODELS, PATTERNS, TRAJECTORIES, Settings, model_for
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.settings import Compute
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores.ragged import Ragged

if TYPE_CHECKING:
    import xarray as xr

Say = Callable[[str], None]


class Queries(Protocol):
    """What each model's `queries` package offers."""

    def ingest_new(self, run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
        """A table, read as the fit read its own."""

    def check_new(self, run: Run, store: Ragged, say: Say) -> None:
        """Refuse data that the run cannot use, and say what it will leave out."""

    def assign(self, run: Run, store: Ragged) -> Iterator[pd.DataFrame]: ...

    def predict(
        self, run: Run, source: Any, stores: Sequence[Ragged], layout: Layout, say: Say, syllabus: Any
    ) -> pd.DataFrame:
        """Given each subject's data in the first store that has them."""


def job_for(settings: Settings, earlier: Run | None = None) -> Job:
    return model_for(settings).load("job")(settings, earlier)


def fit(
    job: Job,
    data: Any,
    out: files.Address,
    layout: Layout,
    compute: Compute,
    progress: Progress,
    overwrite: bool = False,
) -> Run:
    return pipeline.fit(job, data, out, layout, compute, progress, render_report, overwrite)


def render_report(tree: xr.DataTree) -> str:
    """Matplotlib takes a while to load, and no query needs it."""
    from bnp_dask.report.page import render_run

    return render_run(tree)


def _queries(run: Run) -> Queries:
    return MODELS[run.model].load("queries")


def layout_for(run: Run, given: Layout | None) -> Layout:
    """The fit's column names, but for those that the user has now given."""
    changed = {f.name: getattr(given, f.name) for f in fields(Layout) if given and getattr(given, f.name) != f.default}
    return replace(run.layout, **changed)


@contextmanager
def new_data(run: Run, data: Any, layout: Layout, say: Say) -> Iterator[Ragged]:
    with reading.scratch() as scratch:
        store = reading.open_data(MODELS[run.model], data, lambda: _queries(run).ingest_new(run, data, scratch, layout))
        _queries(run).check_new(run, store, say)
        yield store


def assign(run: Run, data: Any, layout: Layout | None, say: Say) -> Iterator[pd.DataFrame]:
    with new_data(run, data, layout_for(run, layout), say) as store:
        yield from _queries(run).assign(run, store)


def assign_with_new_shares(run: Run, data: Any, layout: Layout | None, say: Say) -> tuple[pd.DataFrame, pd.DataFrame]:
    run.require(TRAJECTORIES.name, "--refit-shares")
    from bnp_dask.trajectories.queries import membership

    with new_data(run, data, layout_for(run, layout), say) as store:
        return membership.assign_with_new_shares(run, store)


def predict(run: Run, rows: Any, given: Any, layout: Layout | None, say: Say, syllabus: Any = None) -> pd.DataFrame:
    layout = layout_for(run, layout)
    if syllabus is not None:
        run.require(PATTERNS.name, "--syllabus")
    with ExitStack() as stack:
        stores = [] if given is None else [stack.enter_context(new_data(run, given, layout, say))]
        if given is None and run.subjects is None:
            say("Note: this run holds no subjects, so every row gets the population's prediction. See --given.")
        return _queries(run).predict(run, rows, [*stores, *filter(None, [run.subjects])], layout, say, syllabus)


def plan(
    run: Run, syllabus: Any, given: Any, limit: int | None, layout: Layout | None, say: Say
) -> Iterator[pd.DataFrame]:
    from bnp_dask.patterns.queries.plan import Planner
    from bnp_dask.patterns.results.schema import TASKS
    from bnp_dask.patterns.syllabus import read_syllabus

    run.require(PATTERNS.name, "A plan")
    planner = Planner(run, None if syllabus is None else read_syllabus(syllabus, TASKS.read(run.tree)), limit)
    with ExitStack() as stack:
        store = (
            run.require_subjects()
            if given is None
            else stack.enter_context(new_data(run, given, layout_for(run, layout), say))
        )
        yield from planner.plans(queries.blocks_of(store))


def relate(run: Run, data: Any, variables: list[str], layout: Layout | None) -> pd.DataFrame:
    import bnp_dask.trajectories.queries.relate

    return bnp_dask.trajectories.queries.relate.relate(run, data, variables, layout_for(run, layout))
