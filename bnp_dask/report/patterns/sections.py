"""The words and tables of a patterns report."""

from typing import Any

import pandas as pd
import xarray as xr

from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.tables import loadings_table, supported_loadings
from bnp_dask.patterns.support import MAX_R_HAT, MIN_ESS
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.document import Item, Section, SideBySide, Table
from bnp_dask.report.common.names import labels, names_in
from bnp_dask.report.common.ratios import ratio_table
from bnp_dask.report.common.relations import relation_methods, relation_sections
from bnp_dask.report.patterns import charts
from bnp_dask.runs.run import table_of
from bnp_dask.wording import counted, decimals, estimates, joined, percent, whole

TITLE = "Learning patterns"
STABLE = 0.9
HARDEST, MAX_MISSING = 5, 8


def subtitle(summary: schema.PatternSummary) -> str:
    sizes = [(summary["n_subjects"], "child"), (summary["n_tasks"], "task"), (summary["n_observations"], "count")]
    sizes += [(len(summary["sites"]), "site")] * bool(summary["sites"])
    return " · ".join(counted(*size) for size in sizes)


def pattern_table(tree: xr.DataTree) -> pd.DataFrame:
    table: Any = table_of(tree, "patterns")
    return table.rename(columns={"prevalence_lower": "lower", "prevalence_upper": "upper"})


def trials(summary: schema.PatternSummary) -> str:
    """What stability is a share of."""
    halves = summary["diagnostics"]["halves"]
    return f"{halves} searches of random parts of the cohort" if halves else "the fit's samples"


def unsettled(tree: xr.DataTree) -> pd.Series:
    """By pattern, whether the chains disagree on its size."""
    patterns = pattern_table(tree)
    is_wrong = (patterns["r_hat"].astype(float) > MAX_R_HAT) | (patterns["ess"].astype(float) < MIN_ESS)
    return is_wrong & (not schema.summary_of(tree)["converged"])


def _hardest(tree: xr.DataTree, component: int) -> Table:
    tasks = loadings_table(tree).loc[component]
    tasks = tasks[supported_loadings(tree).loc[component] > 0].nlargest(HARDEST, "mean")
    prevalence = schema.PREVALENCE_MEAN.labelled(tree).sel(component=component)
    columns = {"Hardest tasks": tasks.index, "Extra units": estimates(tasks, "mean", decimals(1))}
    return Table(f"{labels(tree)[component]} ({percent(prevalence.item())} of children)", columns, ["Hardest tasks"])


def _pattern_sections(tree: xr.DataTree, syllabus: Syllabus | None) -> list[Section]:
    patterns = pattern_table(tree)
    groups: Any = table_of(tree, "subgroups")
    doubtful, names = unsettled(tree) | (patterns["stability"] < STABLE), names_in(tree)
    held = [joined(names[key] for key in schema.IDS.read(tree)[has]) for has in schema.COMBINATIONS.read(tree)]
    overview = {
        "Pattern": patterns["component"].map(labels(tree)) + doubtful.map({True: "\nin doubt", False: ""}),
        "Prevalence": estimates(patterns, "prevalence", percent),
        "Stability": patterns["stability"].map(percent),
        "R\N{NON-BREAKING HYPHEN}hat": patterns["r_hat"].map(decimals(2)),
        "Effective draws": patterns["ess"].map(whole),
    }
    stability = (
        f"Stability is the share that show the pattern, of {trials(schema.summary_of(tree))}. R-hat is near 1 when "
        "the chains agree on its size. Ranges are 95% intervals."
    )
    members = {
        "Subgroup": [f"{n}\n{has or 'no pattern'}" for n, has in zip(groups["subgroup"], held, strict=True)],
        "Children": groups["size"].map(whole) + "\n" + groups["share"].map(percent),
        "Exact": groups["exact"].map(whole),
        "Hardest tasks": groups["hardest_tasks"],
    }
    joining = "Exact counts the children with just these patterns. The others have a rare combination close to it."
    return [
        Section(
            "The patterns",
            [charts.prevalence(tree), Table("Prevalence and stability", overview, ["Pattern"], stability)],
        ),
        Section(
            "Hardest tasks",
            [
                "The learn units that a pattern adds to a task, with 95% intervals. "
                "A task is listed only if its interval is clear of 0.",
                SideBySide([_hardest(tree, component) for component in patterns["component"]]),
            ],
        ),
        Section("Tasks by pattern", [charts.heat_map(tree, syllabus)]),
        Section(
            "Subgroups",
            [
                "A subgroup is the children who share a common combination of patterns.",
                charts.subgroups(tree),
                Table("Subgroups and their sizes", members, ["Subgroup", "Hardest tasks"], joining),
            ],
        ),
    ]


def _pace_sections(tree: xr.DataTree) -> list[Section]:
    if (pace := table_of(tree, "pace")) is None:
        return []
    note = "Each is adjusted for the other terms. Below 1, tasks take fewer learn units. Ranges are 95% intervals."
    return [
        Section(
            "What sets the pace", [charts.pace(tree), ratio_table("Effects on the pace", "Ratio", {"": pace}, note)]
        )
    ]


def _missing(tree: xr.DataTree, syllabus: Syllabus | None) -> list[Item]:
    shares, going = charts.missing_shares(tree)["all"], int(schema.IN_PROGRESS.read(tree).sum())
    items: list[Item] = []
    if going:
        items.append(f"Still in progress, and used as lower bounds: {counted(going, 'count')}.")
    if not shares.any():
        return [*items, "Every child has a count for every task."]
    items.append(charts.missing(tree, syllabus))
    worst, areas = shares[shares > 0].nlargest(MAX_MISSING), charts.task_areas(tree, syllabus)
    tables = [Table("Tasks most often missing", {"Task": worst.index, "Missing": worst.map(percent)}, ["Task"])]
    if areas.nunique() > 1:
        by_area = shares[areas.index].groupby(areas, sort=False).mean()
        tables.append(Table("Missing by area", {"Area": by_area.index, "Missing": by_area.map(percent)}, ["Area"]))
    return [*items, SideBySide(tables)]


def _methods(summary: schema.PatternSummary, paced: bool) -> str:
    settings, halves = summary["settings"], summary["diagnostics"]["halves"]
    noise = "negative binomial, with a dispersion for each task" + " and a heavy tail" * bool(halves)
    floor = f" above a floor of {summary['floor']}" if summary["floor"] else ""
    pace = ", all times the child's pace" * paced + " and their site's scale for the task" * (
        paced and len(summary["sites"]) > 1
    )
    recurs = f"A pattern was reported if it had two tasks or more and recurred in {trials(summary)}. " * bool(halves)
    covariates = f"The log of the pace was a normal regression on {settings['covariates']}. " * bool(
        settings["covariates"]
    )
    return (
        f"Counts{floor} were modelled as {'Poisson' if settings['likelihood'] == 'poisson' else noise}. A child's rate "
        f"on a task is {'a background rate plus ' * settings['background']}the sum of the patterns that the child has, "
        f"each at the child's own strength{pace}. {covariates}The number of patterns was learned with a "
        f"nonparametric prior, by Markov chain Monte Carlo. {recurs}Missing counts were left out of the "
        f"likelihood, which assumes that "
        f"they are missing at random. The software was bnp-dask {summary['versions']['bnp-dask']}, with "
        f"seed {settings['seed']} and {'the given' if settings['prior'] else 'default'} priors."
    )


def sections(tree: xr.DataTree, syllabus: Syllabus | None = None) -> list[Section]:
    summary = schema.summary_of(tree)
    diagnostics = summary["diagnostics"]
    convergence = (
        f"The sampler {'converged' if summary['converged'] else 'did not converge'}: the worst R-hat is "
        f"{diagnostics['r_hat']:.2f} and the least effective sample size is {diagnostics['ess']:,.0f}. "
        f"This covers {diagnostics['covers']}."
    )
    if diagnostics["inherited"]:
        convergence += " That was judged in the earlier fit that this one started from, and not again."
    if (held := diagnostics["patterns_in_a_draw"]) >= (count := summary["n_components"]) + 1:
        convergence += f" It uses about {counted(held, 'pattern')} at a time, and "
        convergence += f"only {count} {'is' if count == 1 else 'are'}" if count else "none is"
        convergence += " large, clear and recurrent enough to report. Forecasts use them all."
    return [
        *(_pattern_sections(tree, syllabus) if summary["n_components"] else []),
        *_pace_sections(tree),
        *relation_sections(tree),
        Section("What is missing", _missing(tree, syllabus)),
        Section("Forecast checks", [charts.calibration(tree)]),
        Section("Convergence", [convergence, charts.traces(tree)]),
        Section("Methods", [_methods(summary, schema.PACED.read(tree)), *relation_methods(tree)]),
    ]
