"""Commands that read tables, and show what was understood."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

from bnp_dask.cli.shared import DEFAULT_LAYOUT, JsonFlag, LayoutFlags, Switch, say, show, show_json, show_run

Kind = Literal["counts", "events", "visits"]


def ingest(
    kind: Kind,
    sources: list[str],
    /,
    *,
    out: str,
    replace: Switch = False,
    floor: int = 0,
    layout: LayoutFlags = DEFAULT_LAYOUT,
    as_json: JsonFlag = False,
) -> None:
    """Read tables into a cohort, or add them to one as a new version.

    Args:
        kind: What the files hold.
        sources: Files, or patterns such as "exports/*.csv".
        out: The cohort: a folder, or an address such as s3://bucket/cohort.
        replace: Make the new version exactly these files, and keep nothing from the last.
        floor: Refuse a finished count below this.
    """
    from bnp_dask.runs.outputs import check_output
    from bnp_storage.ingest import ingest as ingest_files
    from bnp_storage.stores import cohort
    from bnp_storage.tables.encoding import showing_guesses

    check_output(out, layout.subjects)
    with showing_guesses():
        store = ingest_files(kind, sources, out, layout, replace=replace, floor=floor)
    _show_cohort(cohort.describe(store), as_json)


def inspect(
    source: str, /, *, kind: Kind | None = None, layout: LayoutFlags = DEFAULT_LAYOUT, as_json: JsonFlag = False
) -> None:
    """Show what was understood of a table file, a cohort or a run.

    Args:
        source: A table file, a cohort or a run folder.
        kind: What a file holds. By default its columns decide; a wide sheet needs `counts`.
    """
    from bnp_dask.fit import reading
    from bnp_dask.runs import folders
    from bnp_dask.runs.run import Run, is_run
    from bnp_storage.ingest import guess_kind
    from bnp_storage.ingest import ingest as ingest_files
    from bnp_storage.layout import ALL
    from bnp_storage.stores import cohort
    from bnp_storage.tables.codes import UndeclaredCodeError
    from bnp_storage.tables.encoding import showing_guesses

    if cohort.is_cohort(source):
        return _show_cohort(cohort.describe(source), as_json)
    if is_run(source) or folders.is_marked(source):
        return show_run(Run(source), as_json)
    with reading.scratch() as scratch, showing_guesses():
        kind = kind or guess_kind(source, layout)
        try:
            store = ingest_files(kind, source, scratch, layout)
        except UndeclaredCodeError as error:  # Looking at the file is how a user decides about it.
            say(f"Note: {error}")
            store = ingest_files(kind, source, scratch, dataclasses.replace(layout, real=(ALL,)))
        about = cohort.describe(store)
    return _show_cohort(
        {name: value for name, value in about.items() if name not in ("version", "time", "files")}, as_json
    )


def _show_cohort(about: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return show_json(about)
    version = f", version {about['version']}" if about.get("version") else ""
    lines = [
        f"{about['kind'].capitalize()}{version}: {about['subjects']:,} subjects, {about['rows']:,} rows, "
        f"{about['missing']:.1%} of cells missing"
    ]
    if about["sites"]:
        lines.append("Sites: " + ", ".join(f"{name} ({count:,})" for name, count in about["sites"].items()))
    if tasks := about.get("tasks"):
        lines.append(f"{len(tasks):,} tasks: {_first(list(tasks))}")
        lines.append(
            f"Counts: {about['zeros']:,} zeros, {about['in_progress']:,} in progress, "
            f"the largest {about['largest_count']:,}"
        )
    lines += _columns(about.get("columns", {}))
    if unmatched := about.get("unmatched"):
        lines.append(
            f"The table of subjects lacks {unmatched['not_listed']:,} of them, and has "
            f"{unmatched['without_rows']:,} more who have no rows:"
        )
        lines += _columns(about["traits"])
    lines += [f"Dropped, {reason}: {count:,}" for reason, count in about["dropped"].items()] or ["Nothing was dropped."]
    return show("\n".join(lines))


def _columns(described: dict[str, Any]) -> Iterator[str]:
    for name, column in described.items():
        values = _first(column["levels"]) if "levels" in column else f"{column.get('min')} to {column.get('max')}"
        yield f"  {name}: {column['kind']}, {column['missing']:.1%} missing; {values}"


def _first(names: list[str]) -> str:
    from bnp_storage.labels import listed

    return listed(names, 8)
