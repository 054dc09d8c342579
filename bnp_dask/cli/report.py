"""Commands that write a page."""

from typing import Annotated

from cyclopts import Parameter

from bnp_dask.cli.shared import DEFAULT_LAYOUT, LayoutFlags, say
from bnp_dask.settings import TrajectorySettings
from bnp_storage.errors import InputError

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
) -> None:
    """Write a run's report again, or one child's page.

    Args:
        run: A run folder, or its model.zarr.
        out: The HTML file to write. By default the run's own report.html.
        syllabus: A table of task, area and prerequisites, which orders and groups the tasks.
        at: NAME=VALUE for each predictor to hold at other than its mean or commonest level.
        time: The numeric predictor to draw the curves against.
        subject: Write this child's page, in place of the report. It needs --out.
        site: The child's site, if their id is used at several.
        subjects: A table of subjects, for a child whose variables have changed, or who has no rows yet.
        other: A run of the other model, to add to the child's page.
    """
    from bnp_dask.report.page import write_report
    from bnp_dask.report.subject import write_subject_page
    from bnp_dask.runs.run import Run

    if subject is None:
        if site or other:
            raise InputError("--site and --with are for one child's page. Add --subject.")
        return say(f"Report: {write_report(Run(run), out, syllabus, _held(at), time)}")
    if not out:
        raise InputError("One child's page needs --out, a file outside the run folder.")
    if at:
        raise InputError("--at does not apply to one child's page, which uses the child's own values.")
    write_subject_page(
        [Run(address) for address in filter(None, (run, other))], subject, out, site, syllabus, time, subjects
    )
    return say(f"Page: {out}. It names a child, and `bnp-dask erase` will list it but not remove it.")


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
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--at {pair} needs a name and a value, such as age=50.")
    return {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}
