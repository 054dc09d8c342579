"""A study's report: both models' reports, after the sites, the changes, and how the models relate."""

from dataclasses import replace

import pandas as pd
import xarray as xr
from matplotlib.colors import Normalize

from bnp_dask.models import PATTERNS, TRAJECTORIES
from bnp_dask.numerics.normal import FALSE_ALARMS
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Item, Page, Section, wide_tables
from bnp_dask.report.common.marks import heat_panels
from bnp_dask.report.common.names import called, dateline, key_to, labels
from bnp_dask.report.page import SITES
from bnp_dask.report.patterns.record import record_section
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.summary import model_of
from bnp_dask.wording import counted, estimates, named, p_value, percent


def _change(tree: xr.DataTree, change: Changes) -> str:
    noun = (model := model_of(tree)).noun
    if change.first:
        return "this is the first run, so there is nothing to compare it with."
    if not change.refitted:
        return "the model was not refitted, so the last run's results stand."
    text = [f"refitted, with {counted(change.added, 'subject')} added and {change.removed:,} removed."]
    text += [f"New: {called(tree, change.born)}."] if change.born else []
    text += [f"Retired: {named(noun, change.retired)}."] * bool(change.retired)
    if not change.born and not change.retired:
        text.append(f"No {noun} is new or retired.")
    if change.compared:
        text.append(
            f"Of the {counted(change.compared, 'subject')} in both runs, {change.moved:,} "
            f"({percent(change.moved / change.compared)}) changed {model.group_noun}."
        )
    return " ".join(text)


def _relation(relation: pd.DataFrame, trees: dict[str, xr.DataTree]) -> list[Item]:
    patterns, classes = trees[PATTERNS.name], trees[TRAJECTORIES.name]
    names = {str(key): label for key, label in labels(patterns).items()}
    # The correction can overshoot, and a share cannot.
    rows = relation.assign(**{name: relation[name].clip(0, 1) for name in ("mean", "lower", "upper")})
    rows = rows.assign(text=estimates(rows, "mean", percent))
    tests = rows.groupby("variable", sort=False)["p_value"].first()
    shares, cells = (
        rows.pivot(index="variable", columns="component", values=name).loc[tests.index] for name in ("mean", "text")
    )
    differing = tests.index[tests < FALSE_ALARMS / len(tests)]
    which = f"{called(patterns, differing.astype(int))} {'is' if len(differing) == 1 else 'are'}"
    verdict = (
        f"The classes differ in how common {which}"
        if len(differing)
        else "No pattern is clearly more common in one class than in another"
    )
    panels = heat_panels(
        shares.rename(index=names), "Class", "Share of the class", Normalize(0, 1), percent, annotate=True
    )
    return [
        f"{verdict} (at the {FALSE_ALARMS:.0%} level, allowing for {counted(len(tests), 'test')}), among the "
        f"{counted(rows['subjects'].max(), 'child')} in both models. An association does not show a cause.",
        Chart(f"The share of each trajectory class that has each learning pattern.{key_to(classes)}", panels),
        *wide_tables(
            "Prevalence by class, with 95% intervals",
            cells.assign(p=tests.map(p_value)).rename(index=names, columns=labels(classes)).rename_axis("Pattern"),
            "Corrected for errors of classification (BCH), and kept within 0% to 100%. Each p tests that the "
            "pattern is equally common in all classes.",
        ),
    ]


def render_study(
    name: str,
    trees: dict[str, xr.DataTree],
    pages: dict[str, Page],
    changes: dict[str, Changes],
    relation: pd.DataFrame | None = None,
    record: pd.DataFrame | None = None,
) -> str:
    """`pages` are the models' own reports."""
    changed = [f"{page.title}: {_change(trees[model], changes[model])}" for model, page in pages.items()]
    study, parts = [Section("What changed since the last run", changed)], {}
    for page in pages.values():
        study += [replace(one, title=f"{page.title} by site") for one in page.parts[""] if one.title == SITES]
        parts[page.title] = [one for one in page.parts[""] if one.title != SITES]
    if relation is not None and relation["component"].nunique() > 1:
        study.append(Section("Patterns and classes together", _relation(relation, trees)))
    if record is not None:
        study.append(record_section(record))
    openings = [replace(page.openings[0], title=page.title) for page in pages.values()]
    subtitle = " · ".join(page.title for page in pages.values())
    return Page(
        f"Study: {name}", subtitle, openings, {"The study": study, **parts}, dated=dateline(*trees.values())
    ).html()
