"""Commands that write a page."""

from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from bnp_dask.cli.shared import DEFAULT_LAYOUT, LayoutFlags, ModelName, is_study, publication, say, with_runs
from bnp_dask.settings import TrajectorySettings
from bnp_storage.errors import InputError
from bnp_storage.labels import pairs_of

Held = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]


def report(
    run: str,
    /,
    *,
    out: str | None = None,
    syllabus: str | None = None,
    at: Held = (),
    time: str | None = None,
    subject: str | None = None,
    site: str | None = None,
    subjects: str | None = None,
    other: Annotated[str | None, Parameter(name="--with")] = None,
    name: tuple[str, ...] = (),
    figure: str | None = None,
    model: ModelName = None,
) -> None:
    """Write a run's report again, one of its figures, or one child's page.

    Args:
        run: A run folder, its model.zarr, or a study file, for the publication in force.
        out: The file to write. By default the run's own report.html.
        syllabus: A table of task, area and prerequisites, which orders and groups the tasks.
        at: NAME=VALUE for each predictor to hold at other than its mean or commonest level.
        time: The numeric predictor to draw the curves against.
        subject: Write this child's page, in place of the report. It needs --out.
        site: The child's site, if their id is used at several. At one that keeps its rows, the page is written there.
        subjects: A table of subjects, for a child whose variables have changed, or who has no rows yet.
        other: A run of the other model, to add to the child's page.
        name: ID=NAME: your own name for a pattern or a class. Repeat it for several.
        figure: Write this figure alone, as --out's .pdf, .svg or .png. A wrong name lists them.
        model: Which of a study's models --figure and --name are for.
    """
    from bnp_dask.api import Source
    from bnp_dask.report import figures, page
    from bnp_dask.report.subject import write_subject_page
    from bnp_dask.runs.outputs import check_output
    from bnp_storage.io import files

    held, names = _held(at), dict(pairs_of(name, "name", "ID=NAME"))
    if subject is None and (other or (site and not figure)):
        raise InputError("--site and --with are for one child's page. Add --subject.")
    if not out and (subject or figure):
        raise InputError(f"{'A figure' if figure else "One child's page"} needs --out, a file outside the run folder.")
    if subject and (at or figure):
        raise InputError("--at and --figure do not apply to one child's page, which uses the child's own values.")
    if is_study(run) and not any((subject, figure, model, names, held, time, syllabus)):
        published = publication(run).report
        if out:
            check_output(page.page_address(out))
            files.write_bytes(out, files.read_bytes(published))
        return say(f"Report: {out or published}")

    def work(source: Source) -> None:
        if subject is None or (names and source.publication):
            having = [name for name, known in figures.FIGURES.items() if figure in known]
            first = source.run(model or (having[0] if len(having) == 1 else None))
            source = replace(source, runs=[first, *(one for one in source.runs if one is not first)])
        reading = source.reading(syllabus, names, at=held, time=time)
        if subject is not None:
            tables = [subjects or source.listed(one) for one in source.runs]
            write_subject_page(source.runs, subject, str(out), site, reading, tables)
        elif figure:
            figures.write_figure(source.runs[0], figure, str(out), reading)
        else:
            source.say(f"Report: {page.write_report(source.runs[0], out, reading)}")

    with_runs(run, site, work, other)
    if subject or figure == figures.INDIVIDUALS:
        return say(f"Wrote {out}. It is about people, and `bnp-dask erase` will list it but not remove it.")
    return say(f"Figure: {out}") if figure else None


def prior(
    data: list[str],
    /,
    *,
    out: str,
    settings: Annotated[TrajectorySettings, Parameter(name="*", group="The model")],
    at: Held = (),
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """Plot curves drawn from the trajectories prior over a summary of the data, before any fit.

    Args:
        data: Table files, or a cohort.
        out: The file to write: a page (.html), or the figure alone (.png, .pdf or .svg).
        at: NAME=VALUE for each predictor to hold at other than its mean or commonest level.
    """
    from bnp_dask.report.trajectories.prior import write_prior
    from bnp_dask.runs.outputs import check_output
    from bnp_dask.trajectories.prior_draws import draw_prior

    check_output(out, *data, settings.prior)
    write_prior(draw_prior(settings, data[0] if len(data) == 1 else data, layout), _held(at), out)
    say(f"Prior: {out}")


def _held(pairs: tuple[str, ...]) -> dict[str, str]:
    return dict(pairs_of(pairs, "at", "NAME=VALUE, such as age=50"))
