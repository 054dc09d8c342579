"""Commands that read a finished run."""

from bnp_dask.cli.shared import DEFAULT_LAYOUT, JsonFlag, LayoutFlags, Switch, say, show_table


def assign(
    run: str,
    data: str,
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
        out: The CSV file to write, laid out as members.csv.
        refit_shares: Estimate the classes' shares anew for this cohort, and print them.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    fitted = Run(run)
    outputs.prepare(out, fitted, data)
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
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """Add each row's expected value and central 90% interval.

    Args:
        run: A run folder, or its model.zarr.
        rows: A table of subjects with tasks, or with predictors.
        out: The CSV file to write.
        given: Subjects' data to condition on, in place of their data in the fit.
        syllabus: For patterns, a table of task and area. A task with too few counts borrows from its area.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    fitted = Run(run)
    outputs.prepare(out, fitted, rows, given, syllabus)
    write_csv(out, api.predict(fitted, rows, given, layout, say, syllabus))


def plan(
    run: str,
    /,
    *,
    out: str,
    syllabus: str | None = None,
    given: str | None = None,
    limit: int | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
) -> None:
    """List each child's next tasks, and the learn units that each should take.

    Args:
        run: A run of patterns.
        out: The CSV file to write.
        syllabus: A table of task, area and prerequisites.
        given: Plan for the children in this table, not for those of the fit.
        limit: The most new tasks to list for a child, in the syllabus's order.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    fitted = Run(run)
    outputs.prepare(out, fitted, syllabus, given)
    write_csv(out, api.plan(fitted, syllabus, given, limit, layout, say))


def relate(
    run: str,
    data: str,
    variables: list[str],
    /,
    *,
    out: str | None = None,
    layout: LayoutFlags = DEFAULT_LAYOUT,
    as_json: JsonFlag = False,
) -> None:
    """Compare other variables between the classes, corrected for misclassification (BCH).

    Args:
        run: A run of trajectories.
        data: A table with the run's subjects and the variables.
        variables: Columns that have one value for each subject.
        out: A CSV file to write the table to.
    """
    from bnp_dask import api
    from bnp_dask.runs import outputs
    from bnp_dask.runs.run import Run
    from bnp_storage.tables.csv_out import write_csv

    if out:
        outputs.check_output(out, data)
    table = api.relate(Run(run), data, variables, layout)
    if out:
        write_csv(out, table)
    show_table(table, as_json)
