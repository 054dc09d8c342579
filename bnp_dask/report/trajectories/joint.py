"""Who is in each class, and what becomes of them."""

from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import Chart, Panel
from bnp_dask.report.common.document import Item, Section, wide_tables
from bnp_dask.report.common.names import called, labels
from bnp_dask.report.common.ratios import ratio_chart, ratio_table
from bnp_dask.report.trajectories.charts import stored_setting
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import MISSING, counted, estimates, joined, number, percent, short

LISTED_TIMES = 4


def _odds(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    table, first = table_of(tree, "membership"), schema.summary_of(tree)["components"][0]
    rows = () if table is None else table[table["term"] != "Intercept"].groupby("component")
    return {f"{short(labels(tree)[k], 26)} against {first}": part for k, part in rows}


def odds_chart(tree: xr.DataTree) -> Chart:
    if not (parts := _odds(tree)):
        return Chart("There are no odds ratios: they need --membership, and two classes or more.")
    return ratio_chart("What one unit of each predictor multiplies the odds of a class by.", "Odds ratio", parts)


def _causes(tree: xr.DataTree) -> dict[str, str]:
    """Each cause's name in words."""
    summary = schema.summary_of(tree)
    causes, event = summary["joint"]["events"] if summary["joint"] else {}, summary["settings"]["event"]
    return {cause: event if len(causes) == 1 and cause == "1" else f"{event} = {cause}" for cause in causes}


def _hazards(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    table, names = table_of(tree, "hazards"), _causes(tree)
    return {} if table is None else {names[str(cause)]: part for cause, part in table.groupby("cause", sort=False)}


def hazard_chart(tree: xr.DataTree) -> Chart:
    if not (parts := _hazards(tree)):
        return Chart("There are no hazard ratios: they need --event, and two classes or --hazard.")
    first = schema.summary_of(tree)["components"][0]
    return ratio_chart(f"Hazard ratios. A class's is against {called(tree, [first])}.", "Hazard ratio", parts)


def survival_chart(tree: xr.DataTree) -> Chart:
    if (survival := table_of(tree, "survival")) is None:
        return Chart("There are no survival curves: they need --event and --event-time.")
    time, incidence, names = stored_setting(tree).label or "Time", table_of(tree, "incidence"), _causes(tree)

    def draw(title: str, what: str, table: pd.DataFrame, axes: Axes) -> None:
        ends = []
        for k, (name, rows) in enumerate(table.groupby("component")):
            if len(rows := rows[~rows["beyond_follow_up"]]):
                axes.fill_between(
                    rows["time"], rows["lower"], rows["upper"], color=marks.colour(k), alpha=0.18, linewidth=0
                )
                axes.plot(rows["time"], rows["mean"], color=marks.colour(k))
                ends.append((rows["time"].iloc[-1], rows["mean"].iloc[-1], str(name), marks.colour(k)))
        marks.name_axes(axes, title, time, what)
        axes.set_ylim(0, 1.02 if table is survival else None)
        marks.as_percent(axes.yaxis)
        marks.label_ends(axes, ends)

    parts = [("No event yet", "Chance of no event", survival)]
    if incidence is not None:
        parts += [(names[str(cause)], "Cumulative incidence", rows) for cause, rows in incidence.groupby("cause")]
    held = schema.summary_of(tree)["settings"]["hazard"]
    return Chart(
        "Each numbered line is a class, with its 95% interval shaded, for as long as it has subjects in follow-up."
        + f" They are for a subject with the cohort's average {held}." * bool(held),
        [
            Panel(f"{what} by class: {title}", partial(draw, title, what, rows), right=0.3)
            for title, what, rows in parts
        ],
    )


def _survival_table(tree: xr.DataTree) -> list[Item]:
    table: Any = table_of(tree, "survival")
    times = table["time"].unique()
    rows = table[table["time"].isin(times[:: (len(times) - 1) // LISTED_TIMES][1:])]
    rows = rows.assign(
        text=pd.Series(estimates(rows, "mean", percent), rows.index).mask(rows["beyond_follow_up"], MISSING)
    )
    cells = rows.pivot(index="component", columns="time", values="text").rename(columns=lambda t: f"At {number(t)}")
    return [
        *wide_tables(
            "The chance of no event yet, with 95% intervals", cells.rename(index=labels(tree)).rename_axis("Class")
        )
    ]


def joint_sections(tree: xr.DataTree) -> list[Section]:
    sections, joint = [], schema.summary_of(tree)["joint"]
    if odds := _odds(tree):
        note = "Each is adjusted for the other terms, and is for one unit of its own. Ranges are 95% intervals."
        sections.append(
            Section(
                "Who is in each class", [odds_chart(tree), ratio_table("Odds of membership", "Odds ratio", odds, note)]
            )
        )
    if joint and joint["events"]:
        ended = joined(
            f"{counted(joint['events'][cause], 'subject')} ({name})" for cause, name in _causes(tree).items()
        )
        items: list[Item] = [f"Follow-up ended in an event for {ended}.", survival_chart(tree), *_survival_table(tree)]
        if hazards := _hazards(tree):
            note = "A class's ratio is an average over the follow-up, since each class has a hazard of its own shape."
            items += [
                hazard_chart(tree),
                ratio_table("Hazard ratios, with 95% intervals", "Hazard ratio", hazards, note),
            ]
        sections.append(Section("What becomes of them", items))
    return sections


def joint_methods(tree: xr.DataTree) -> list[str]:
    summary = schema.summary_of(tree)
    if (joint := summary["joint"]) is None:
        return []
    settings = summary["settings"]
    text = [
        "The number of classes and the criteria above came from the visits alone, with each subject counting once. "
        "The chosen model was then refitted as a whole, and all other estimates are from that fit."
    ]
    if settings["membership"]:
        text.append(f"The class followed a multinomial logistic regression on {settings['membership']}.")
    if settings["weights"]:
        text.append(
            f"Subjects were weighted by {settings['weights']} (an effective {joint['effective_subjects']:,.0f}), by "
            "pseudo-likelihood. Intervals are design-based, from the sandwich estimator for sampling with replacement."
        )
    if joint["events"]:
        text.append(
            f"The time to {joined(_causes(tree).values())} ({counted(sum(joint['events'].values()), 'event')}) was "
            f"modelled jointly, with a hazard for each class{' and cause' * (len(joint['events']) > 1)} that was "
            f"constant within each of {counted(len(joint['edges']) - 1, 'interval')} and smoothed between them"
            f"{f', multiplied by the effects of {settings["hazard"]}' * bool(settings['hazard'])}. Subjects entered at "
            f"{settings['entry'] or 'their first visit'}, and censoring was taken to be uninformative."
        )
    return [" ".join(text)]
