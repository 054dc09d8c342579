"""A fit, and everything that can be asked of its run. The command, the estimators and the flows all call these."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

from bnp_dask.engine.progress import Progress
from bnp_dask.fit import pipeline, reading
from bnp_dask.fit.job import Job
from bnp_dask.models import MODELS, PATTERNS, TRAJECTORIES, Settings, model_for
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.settings import Compute
from bnp_storage.errors import InputError
from bnp_storage.ingest import guess_kind
from bnp_storage.io import files
from bnp_storage.labels import listed, match_column
from bnp_storage.layout import Layout
from bnp_storage.shapes.subjects import SubjectTable, read_subjects, table_layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.encoding import showing_guesses

if TYPE_CHECKING:
    import xarray as xr

    from bnp_dask.relations.relating import Groups
    from bnp_dask.report.common.pages import Reading

Say = Callable[[str], None]


def to_terminal(message: str) -> None:
    Progress().say(message)


@dataclass(frozen=True)
class Source:
    """The runs that a command reads, with what a study's publication adds to them."""

    runs: list[Run]
    syllabus: Any = None
    limit: int | None = None
    names: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    publication: str | None = None
    listed: Callable[[Run], pd.DataFrame | None] = lambda _: None
    """A run's table of subjects."""
    say: Say = to_terminal

    def run(self, model: str | None) -> Run:
        """The only one, or else that of this model."""
        found = [run for run in self.runs if model in (None, run.model)]
        if len(found) > 1:
            raise InputError(f"The study has both models. Choose one with --model {' or --model '.join(MODELS)}.")
        if not found and (self.publication or not self.runs):
            raise InputError(f"This needs a run of {model or 'some model'}, and the publication has none here.")
        return (found or self.runs)[0]

    def layout(self, run: Run, given: Layout) -> Layout:
        return given if given.subjects else replace(given, subjects=self.listed(run))

    def reading(self, syllabus: Any = None, names: Mapping[str, str] | None = None, **flags: Any) -> Reading:
        """`names` are those of the first run's components."""
        from bnp_dask.report.page import reading_for

        has_tasks = any(run.model == PATTERNS.name for run in self.runs)
        found = reading_for(self.runs, syllabus or (self.syllabus if has_tasks else None), names, **flags)
        merged = {model: {**self.names.get(model, {}), **found.names.get(model, {})} for model in MODELS}
        return replace(found, names=merged, limit=self.limit, publication=self.publication)


class Queries(Protocol):
    """What each model's `queries` package offers."""

    def ingest_new(self, run: Run, source: Any, cohort: str, layout: Layout) -> Ragged:
        """A table, read as the fit read its own."""

    def check_new(self, run: Run, store: Ragged, say: Say) -> None:
        """Refuse data that the run cannot use, and say what it will leave out."""

    def variables_of(self, run: Run) -> queries.Variables: ...

    def groups_of(self, run: Run) -> Groups: ...

    def assign(self, run: Run, blocks: Iterable[Block]) -> Iterator[pd.DataFrame]: ...

    def predict(
        self, run: Run, source: Any, known: queries.Known, layout: Layout, say: Say, syllabus: Any
    ) -> pd.DataFrame: ...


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
    render: pipeline.Renderer | None = None,
) -> Run:
    return pipeline.fit(job, data, out, layout, compute, progress, render or render_report, overwrite)


def render_report(tree: xr.DataTree) -> str:
    """Matplotlib takes a while to load, and no query needs it."""
    from bnp_dask.report.page import render_run

    return render_run(tree)


def _queries(run: Run) -> Queries:
    return MODELS[run.model].load("queries")


def traits_of(run: Run) -> dict[str, str]:
    return _queries(run).variables_of(run).kinds


def layout_for(run: Run, given: Layout | None) -> Layout:
    """The fit's column names, but for those that the user has now given."""
    if given is None:
        return run.layout
    settings = {f.name: getattr(given, f.name) for f in fields(Layout) if f.name != "subjects"}
    changed = {name: value for name, value in settings.items() if value != getattr(Layout, name)}
    return replace(run.layout, **changed, subjects=given.subjects)


@contextmanager
def new_data(run: Run, data: Any, layout: Layout, say: Say) -> Iterator[Ragged]:
    with reading.scratch() as scratch, reading.locating(data, layout):
        store = reading.open_data(MODELS[run.model], data, lambda: _queries(run).ingest_new(run, data, scratch, layout))
        _queries(run).check_new(run, store, say)
        yield store


def _note_lacking(run: Run, store: Ragged | None, table: SubjectTable | None, say: Say) -> None:
    held = [*(store.columns if store else ()), *(store.traits if store else ()), *(table.names if table else ())]
    if lacking := [name for name in _queries(run).variables_of(run).predictors if not match_column(name, held)]:
        say(f"Note: these subjects have no {listed(lacking)}, so each counts as an average one. See --subjects.")


@contextmanager
def _subjects(run: Run, data: Any, layout: Layout | None, say: Say, own: bool) -> Iterator[Iterator[Block]]:
    """Those of `data`, or with `own` the run's in its place; and those of the table of subjects."""
    layout = layout_for(run, layout)
    with ExitStack() as stack:
        table = queries.subject_table(run, layout)
        if data is not None:
            store: Ragged | None = stack.enter_context(new_data(run, data, layout, say))
        elif table is None and not own:
            raise InputError("Give the new subjects' data, or a table of --subjects.")
        else:
            store = (run.subjects if table else run.require_subjects()) if own else None
        _note_lacking(run, store, table, say)
        yield queries.blocks_of(store, table)


def assign(run: Run, data: Any, layout: Layout | None, say: Say) -> Iterator[pd.DataFrame]:
    with _subjects(run, data, layout, say, own=False) as blocks:
        yield from _queries(run).assign(run, blocks)


def assign_with_new_shares(run: Run, data: Any, layout: Layout | None, say: Say) -> tuple[pd.DataFrame, pd.DataFrame]:
    run.require(TRAJECTORIES.name, "--refit-shares")
    from bnp_dask.trajectories.queries import membership

    if data is None:
        raise InputError("--refit-shares needs the new subjects' visits.")
    with new_data(run, data, layout_for(run, layout), say) as store:
        return membership.assign_with_new_shares(run, store)


def model_asked_about(runs: Sequence[Run], rows: Any, layout: Layout) -> str | None:
    """Of a study's two, the patterns if the rows name tasks."""
    if len(runs) < 2:
        return None
    how = layout_for(next(run for run in runs if run.model == PATTERNS.name), layout)
    return (TRAJECTORIES if guess_kind(rows, how) == "visits" else PATTERNS).name


def predict(run: Run, rows: Any, given: Any, layout: Layout | None, say: Say, syllabus: Any = None) -> pd.DataFrame:
    layout = layout_for(run, layout)
    if syllabus is not None:
        run.require(PATTERNS.name, "--syllabus")
    with ExitStack() as stack:
        table = queries.subject_table(run, layout)
        stores = [] if given is None else [stack.enter_context(new_data(run, given, layout, say))]
        if stores:
            _note_lacking(run, stores[0], table, say)
        elif run.subjects is None and table is None:
            say("Note: this run holds no subjects, so every row gets the population's prediction. See --given.")
        known = queries.Known([*stores, *filter(None, [run.subjects])], table)
        return _queries(run).predict(run, rows, known, layout, say, syllabus)


def plan(
    run: Run, syllabus: Any, given: Any, limit: int | None, layout: Layout | None, say: Say
) -> Iterator[pd.DataFrame]:
    from bnp_dask.patterns.queries.plan import Planner
    from bnp_dask.patterns.results.schema import TASKS
    from bnp_dask.patterns.syllabus import read_syllabus

    run.require(PATTERNS.name, "A plan")
    planner = Planner(run, None if syllabus is None else read_syllabus(syllabus, TASKS.read(run.tree)), limit)
    with _subjects(run, given, layout, say, own=True) as blocks:
        yield from planner.plans(blocks)


def risk(
    run: Run, horizons: Sequence[float], at: float | None, given: Any, layout: Layout | None, say: Say
) -> Iterator[pd.DataFrame]:
    from bnp_dask.trajectories.queries.risk import risks

    run.require(TRAJECTORIES.name, "A risk")
    with _subjects(run, given, layout, say, own=True) as blocks:
        yield from risks(run, blocks, horizons, at)


def relate(
    run: Run, data: Any, variables: Sequence[str], adjust: str | None, layout: Layout | None
) -> dict[str, pd.DataFrame]:
    """`relations` and `contrasts`. What `data` and the table of subjects lack may be among the run's own traits."""
    from bnp_dask.relations.relating import relate_store, related_traits

    layout, groups, names = layout_for(run, layout), _queries(run).groups_of(run), related_traits(variables, adjust)
    if not groups.divisions:
        raise InputError(f"{run.address} has no pattern to relate anything to.")
    with showing_guesses():
        sources = ((data, layout), (layout.subjects, table_layout(layout)))
        tables = [read_subjects(source, how, names) for source, how in sources if source is not None]
    store = run.require_subjects()
    if store.has_sites and (by_site := match_column(layout.site or "site", names)):
        everyone = store.everyone()
        tables.append(SubjectTable.of(everyone.sites, everyone.subjects, {by_site: pd.Categorical(everyone.sites)}))
    return relate_store(store, tables, groups, variables, adjust, layout.distinct_labels)
