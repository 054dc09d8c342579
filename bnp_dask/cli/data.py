"""Commands that make, show and change data."""

import dataclasses
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from bnp_dask.cli.shared import DEFAULT_LAYOUT, JsonFlag, LayoutFlags, Switch, say, show, show_json, show_run

Kind = Literal["counts", "events", "visits"]
simulate = App(name="simulate", help="Write a simulated cohort whose structure is known.")


def _check_new(out: str, truth: str | None, overwrite: bool) -> None:
    """A simulated table is named like a real one, so it replaces nothing unasked."""
    from bnp_dask.runs.outputs import check_output
    from bnp_storage.errors import InputError
    from bnp_storage.io import files
    from bnp_storage.stores import uses

    if truth and uses.real(truth) == uses.real(out):
        raise InputError(f"--out and --truth both name {out}. Give each its own file.")
    for address in filter(None, (out, truth)):
        check_output(address)
        if files.exists(address) and not overwrite:
            raise InputError(f"{address} exists already. Choose another name, or pass --overwrite.")


@simulate.command(name="patterns")
def simulate_patterns(
    *,
    out: str,
    subjects: int = 500,
    tasks: int = 60,
    components: int = 6,
    missing: float = 0.3,
    dispersion: float = 5.0,
    scale: float = 1.0,
    sites: int = 1,
    seed: int = 0,
    truth: str | None = None,
    overwrite: Switch = False,
) -> None:
    """Counts of children by tasks, with planted patterns.

    Args:
        out: The CSV file to write.
        missing: The share of cells that are missing.
        dispersion: Of the negative binomial noise; 0 gives Poisson counts.
        scale: Multiplies every rate.
        truth: A CSV file for who has which pattern.
        overwrite: Replace these files if they exist.
    """
    from bnp_dask import simulate
    from bnp_storage.io.csv_out import write_csv

    _check_new(out, truth, overwrite)
    made = simulate.simulate_patterns(
        subjects, tasks, components, missing=missing, dispersion=dispersion, scale=scale, sites=sites, seed=seed
    )
    write_csv(out, made.counts)
    if truth:
        write_csv(truth, made.members.astype(int).add_prefix("pattern_").reset_index(names="subject"))
    say(f"Simulated {subjects:,} children with {components} patterns. Next: bnp-dask fit patterns {out} --out run")


@simulate.command(name="trajectories")
def simulate_trajectories(
    *,
    out: str,
    subjects: int = 500,
    visits: int = 5,
    components: int = 3,
    targets: int = 2,
    binary: int = 0,
    separation: float = 3.0,
    random_sd: float = 0.0,
    missing: float = 0.0,
    sites: int = 1,
    seed: int = 0,
    truth: str | None = None,
    overwrite: Switch = False,
) -> None:
    """Visits on quadratic curves, with planted classes.

    Args:
        out: The CSV file to write.
        targets: The number of continuous targets.
        binary: The number of binary targets.
        separation: Between neighbouring classes, in residual standard deviations.
        random_sd: The spread of each subject's own level.
        missing: The share of target cells that are missing.
        truth: A CSV file for each subject's class.
        overwrite: Replace these files if they exist.
    """
    from bnp_dask import simulate
    from bnp_storage.io.csv_out import write_csv

    _check_new(out, truth, overwrite)
    made = simulate.simulate_trajectories(
        subjects,
        visits,
        components,
        targets=targets,
        binary=binary,
        separation=separation,
        random_sd=random_sd,
        missing=missing,
        sites=sites,
        seed=seed,
    )
    write_csv(out, made.visits)
    if truth:
        write_csv(truth, made.classes.rename("class").rename_axis("subject").reset_index())
    formula = " + ".join(made.visits.filter(regex=r"^[yb]\d")) + " ~ time + I(time**2)"
    say(
        f"Simulated {subjects:,} subjects in {components} classes. "
        f'Next: bnp-dask fit trajectories {out} --out run --formula "{formula}"'
    )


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

    check_output(out)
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
    from bnp_dask.fit import pipeline as fitting
    from bnp_dask.runs import folders
    from bnp_dask.runs import run as runs
    from bnp_storage.ingest import guess_kind
    from bnp_storage.ingest import ingest as ingest_files
    from bnp_storage.layout import ALL
    from bnp_storage.stores import cohort
    from bnp_storage.tables.codes import UndeclaredCodeError
    from bnp_storage.tables.encoding import showing_guesses

    if cohort.is_cohort(source):
        return _show_cohort(cohort.describe(source), as_json)
    if runs.is_run(source) or folders.is_marked(source):
        return show_run(runs.Run(source), as_json)
    with fitting.scratch() as scratch, showing_guesses():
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
    for name, column in about.get("columns", {}).items():
        values = _first(column["levels"]) if "levels" in column else f"{column.get('min')} to {column.get('max')}"
        lines.append(f"  {name}: {column['kind']}, {column['missing']:.1%} missing; {values}")
    lines += [f"Dropped, {reason}: {count:,}" for reason, count in about["dropped"].items()] or ["Nothing was dropped."]
    return show("\n".join(lines))


def _first(names: list[str]) -> str:
    from bnp_storage.labels import listed

    return listed(names, 8)


def erase(
    store: str,
    subject: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    site: str | None = None,
    forget: tuple[str, ...] = (),
    as_json: JsonFlag = False,
) -> None:
    """Erase a subject from every stored version and run, and keep them out of later ingests.

    Args:
        store: A cohort, a run folder or a study file.
        subject: The subject's id.
        site: The subject's site, if the id is used at several.
        forget: A run that was made from this store, and has since been deleted or moved away.
    """
    from bnp_dask.erasure.from_runs import describe, erase_subject
    from bnp_storage.errors import InputError

    if not store.lower().endswith(".toml"):
        result = erase_subject(store, subject, site, forget)
    elif forget:
        raise InputError("--forget is for a cohort or a run. A study keeps its own list of runs.")
    else:
        result = entry_points(group="bnp_dask.erasers")["study"].load()(store, subject, site)
    return show_json(result) if as_json else show(describe(result))
