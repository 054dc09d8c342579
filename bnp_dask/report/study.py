"""A study's report: both models' reports, after the sites, the changes, and how the models relate."""

from dataclasses import replace

import pandas as pd
from matplotlib.colors import Normalize

from bnp_dask.models import MODELS, Model
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Item, Page, Section, wide_tables
from bnp_dask.report.common.marks import heat_panels
from bnp_dask.report.common.sites import site_sections
from bnp_dask.report.page import run_page
from bnp_dask.runs.changes import Changes
from bnp_dask.runs.run import Run
from bnp_dask.wording import counted, estimates, named, p_value, percent

FALSE_ALARMS = 0.05


def _change(model: Model, change: Changes) -> str:
    noun = model.noun
    if change.first:
        return "this is the first run, so there is nothing to compare it with."
    if not change.refitted:
        return "the model was not refitted, so the last run's results stand."
    text = [f"refitted, with {counted(change.added, 'subject')} added and {change.removed:,} removed."]
    text += [f"{word}: {named(noun, ids)}." for word, ids in (("New", change.born), ("Retired", change.retired)) if ids]
    if not change.born and not change.retired:
        text.append(f"No {noun} is new or retired.")
    if change.compared:
        text.append(
            f"Of the {counted(change.compared, 'subject')} in both runs, {change.moved:,} "
            f"({percent(change.moved / change.compared)}) changed {model.group_noun}."
        )
    return " ".join(text)


def _relation(relation: pd.DataFrame) -> list[Item]:
    # The correction can overshoot, and a share cannot.
    rows = relation.assign(**{name: relation[name].clip(0, 1) for name in ("mean", "lower", "upper")})
    rows = rows.assign(text=estimates(rows, "mean", percent))
    tests = rows.groupby("variable", sort=False)["p_value"].first()
    shares, cells = (
        rows.pivot(index="variable", columns="component", values=name).loc[tests.index] for name in ("mean", "text")
    )
    differing = tests.index[tests < FALSE_ALARMS / len(tests)]
    verdict = (
        f"The classes differ in how common {named('pattern', differing)} {'is' if len(differing) == 1 else 'are'}"
        if len(differing)
        else "No pattern is clearly more common in one class than in another"
    )
    panels = heat_panels(
        shares.rename(index="Pattern {}".format), "Class", "Share of the class", Normalize(0, 1), percent, annotate=True
    )
    return [
        f"{verdict} (at the {FALSE_ALARMS:.0%} level, allowing for {counted(len(tests), 'test')}), among the "
        f"{counted(rows['subjects'].max(), 'child')} in both models. An association does not show a cause.",
        Chart("The share of each trajectory class that has each learning pattern.", panels),
        *wide_tables(
            "Prevalence by class, with 95% intervals",
            cells.add_prefix("Class ").assign(p=tests.map(p_value)).rename_axis("Pattern"),
            "Corrected for errors of classification (BCH), and kept within 0% to 100%. Each p tests that the "
            "pattern is equally common in all classes.",
        ),
    ]


def render_study(
    name: str,
    runs: dict[str, Run],
    changes: dict[str, Changes],
    relation: pd.DataFrame | None,
    syllabus: Syllabus | None = None,
) -> str:
    pages = {model: run_page(run.tree, syllabus, with_sites=False) for model, run in runs.items()}
    changed = [f"{page.title}: {_change(MODELS[model], changes[model])}" for model, page in pages.items()]
    study = [Section("What changed since the last run", changed)]
    for model, run in runs.items():
        study += site_sections(run.tree, f"{pages[model].title} by site")
    if relation is not None and relation["component"].nunique() > 1:
        study.append(Section("Patterns and classes together", _relation(relation)))
    return Page(
        f"Study: {name}",
        " · ".join(page.title for page in pages.values()),
        [replace(page.openings[0], title=page.title) for page in pages.values()],
        {"The study": study} | {page.title: page.parts[""] for page in pages.values()},
    ).html()
