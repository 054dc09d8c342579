"""Commands that read a finished run."""

from typing import Annotated

from cyclopts import Parameter

from bnp_dask.cli.shared import DEFAULT_LAYOUT, JsonFlag, LayoutFlags, ModelName, Switch, say, show_table, with_runs
from bnp_dask.models import PATTERNS


def assign(
    run: str,
    data: str | None = None,
    /,
    *,
    out: str,
    refit_shares: Switch = False,
    layout: LayoutFlags = DEFAULT_LAYOUT,
    as_json: JsonFlag = False,
) -> None:
    """Give new subjects their patterns or class, without a refit.

    Args:
        run: A run folder, or its model.zarr.
        data: A table file or a cohort. Columns are named as in the fit, unless flags say otherwise.
            Without it, those in the table of --subjects get what their predictors alone imply.
        out: The CSV file to write, laid out as members.csv.
        refit_shares: Estimate the classes' shares anew for this cohort, and print them.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    fitted = Run(run)
    outputs.prepare(out, fitted, data, layout.subjects)
    if not refit_shares:
        return write_csv(out, api.assign(fitted, data, layout, say))
    members, shares = api.assign_with_new_shares(fitted, data, layout, say)
    write_csv(out, members)
    return show_table(shares, as_json)


def predict(
    run: str,
    rows: str,
    /,
    *,
    out: str,
    given: str | None = None,
    syllabus: str | None = None,
    model: ModelName = None,
    at_site: str | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """Add each row's expected value and central 90% interval.

    Args:
        run: A run folder, its model.zarr, or a study file.
        rows: A table of subjects with tasks, or with predictors.
        out: The CSV file to write.
        given: Subjects' data to condition on, in place of their data in the fit.
        syllabus: For patterns, a table of task and area. A task with too few counts borrows from its area.
        model: Which of a study's models to use. By default the patterns, if the rows name tasks.
        at_site: A study's site that keeps its rows. The command runs there, on that site's own paths.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_storage.tables.csv_out import write_csv

    def work(source: api.Source) -> None:
        fitted = source.run(model or api.model_asked_about(source.runs, rows, layout))
        outputs.prepare(out, fitted, rows, given, syllabus, layout.subjects)
        order = syllabus or (source.syllabus if fitted.model == PATTERNS.name else None)
        write_csv(out, api.predict(fitted, rows, given, source.layout(fitted, layout), source.say, order))

    with_runs(run, at_site, work)


def plan(
    run: str,
    /,
    *,
    out: str,
    syllabus: str | None = None,
    given: str | None = None,
    limit: int | None = None,
    at_site: str | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """List each child's next tasks, and the learn units that each should take.

    Args:
        run: A run of patterns, or a study file, whose syllabus and limit are then the default.
        out: The CSV file to write.
        syllabus: A table of task, area and prerequisites.
        given: Plan for the children in this table, not for those of the fit.
        limit: The most new tasks to list for a child, in the syllabus's order.
        at_site: A study's site that keeps its rows. The command runs there, on that site's own paths.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_storage.tables.csv_out import write_csv

    def work(source: api.Source) -> None:
        fitted, most = source.run(PATTERNS.name), source.limit if limit is None else limit
        outputs.prepare(out, fitted, syllabus, given, layout.subjects)
        how = layout if given else source.layout(fitted, layout)
        write_csv(out, api.plan(fitted, syllabus or source.syllabus, given, most, how, source.say))

    with_runs(run, at_site, work)


def risk(
    run: str,
    /,
    *,
    horizon: Annotated[tuple[float, ...], Parameter(consume_multiple=True)],
    out: str,
    at: float | None = None,
    given: str | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """Give each subject's chance of the event within a horizon, given their visits so far.

    Args:
        run: A run of trajectories that was fitted with --event.
        horizon: How far ahead, on the scale of the time axis. Give several for a row each.
        out: The CSV file to write.
        at: Count from this time, with later visits unseen. By default from each subject's latest news.
        given: The visits of other subjects than the fit's.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    fitted = Run(run)
    outputs.prepare(out, fitted, given, layout.subjects)
    write_csv(out, api.risk(fitted, horizon, at, given, layout, say))


def relate(
    run: str,
    data: str,
    variables: list[str],
    /,
    *,
    adjust: str | None = None,
    contrasts: Switch = False,
    out: str | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
    as_json: JsonFlag = False,
) -> None:
    """Compare other variables between classes, or patterns and subgroups, corrected for misclassification (BCH).

    Args:
        run: A run folder.
        data: A table with the run's subjects and the variables.
        variables: Columns that have one value for each subject.
        adjust: Variables to hold equal, such as "age + sex".
        contrasts: Give each pair of groups' difference, in place of each group's mean.
        out: A CSV file to write the table to.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    if out:
        outputs.check_output(out, data, layout.subjects)
    table = api.relate(Run(run), data, variables, adjust, layout)["contrasts" if contrasts else "relations"]
    if out:
        write_csv(out, table)
    show_table(table, as_json)
