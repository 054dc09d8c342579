"""`bnp-dask simulate`."""

from typing import Annotated

from cyclopts import App, Parameter

from bnp_dask.cli.shared import Switch, say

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
    from bnp_storage.tables.csv_out import write_csv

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
    targets: int | None = None,
    binary: int = 0,
    family: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    exposure: Switch = False,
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
        targets: The number of normal targets. By default 2, or none with --family.
        binary: The number of binary targets without random effects. Those of --family binary have them.
        family: Add a target of this family: gaussian, binary, poisson, negbin, zip, zinb, ordinal, censored or
            monotone. Repeat it for several.
        exposure: Add a column of exposures, to which the counts' means are proportional.
        separation: Between neighbouring classes, in residual standard deviations.
        random_sd: The spread of each subject's own level.
        missing: The share of target cells that are missing.
        truth: A CSV file for each subject's class.
        overwrite: Replace these files if they exist.
    """
    from bnp_dask import simulate
    from bnp_storage.tables.csv_out import write_csv

    _check_new(out, truth, overwrite)
    made = simulate.simulate_trajectories(
        subjects,
        visits,
        components,
        targets=targets,
        binary=binary,
        family=family,
        exposure=exposure,
        separation=separation,
        random_sd=random_sd,
        missing=missing,
        sites=sites,
        seed=seed,
    )
    write_csv(out, made.visits)
    if truth:
        write_csv(truth, made.classes.rename("class").rename_axis("subject").reset_index())
    say(
        f"Simulated {subjects:,} subjects in {components} classes. "
        f'Next: bnp-dask fit trajectories {out} --out run --formula "{made.formula}"'
    )
