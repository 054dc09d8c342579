"""How a study's earlier plans fared."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import MUTED, Chart, Panel
from bnp_dask.report.common.document import Section, Table
from bnp_dask.wording import counted, decimals, percent, whole

FIGURES = ["observed", "expected", "error", "baseline_error", "coverage"]
MAX_POINTS = 30


def _pooled(record: pd.DataFrame, by: pd.Series) -> pd.DataFrame:
    tasks = record["tasks"].groupby(by).sum()
    return record[FIGURES].mul(record["tasks"], axis=0).groupby(by).sum().div(tasks, axis=0).assign(tasks=tasks)


def _over_time(record: pd.DataFrame) -> Chart:
    days = pd.to_datetime(record["date"])
    periods = (days.dt.to_period(unit).dt.start_time for unit in "DWM")
    rows = _pooled(
        record, next((one for one in periods if one.nunique() <= MAX_POINTS), days.dt.to_period("Q").dt.start_time)
    )
    if len(rows) < 2:
        return Chart("A figure of these over time appears once a second day has been scored.")

    def draw(title: str, unit: str, lines: dict[str, str], axes: Axes) -> None:
        marks.name_axes(axes, title, "", unit)
        for k, (name, label) in enumerate(lines.items()):
            axes.plot(rows.index, rows[name], marks.MARKERS[k] + marks.DASHES[k], color=marks.colour(k), label=label)
        if "coverage" in lines:
            axes.axhline(0.9, color=MUTED, linewidth=0.7, linestyle=":")
            marks.as_percent(axes.yaxis)
        axes.set_ylim(0, 1.05 if "coverage" in lines else 1.4 * rows[list(lines)].max(axis=None))
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.legend(fontsize=8, ncols=2, loc="lower left")

    errors = {"error": "The plans", "baseline_error": "The task's mean"}
    panels = [
        Panel("Mean error over time", partial(draw, "Error", "Learn units", errors)),
        Panel("Coverage over time", partial(draw, "Coverage", "", {"coverage": "Inside the 90% interval"})),
    ]
    return Chart("By the date on which the tasks were found finished.", panels)


def record_section(record: pd.DataFrame) -> Section:
    rows = pd.concat([_pooled(record, record["site"]), _pooled(record, pd.Series("All sites", record.index))])
    overall, tenth = rows.iloc[-1], decimals(1)
    said = (
        f"Since {record['date'].min()}, {counted(overall['tasks'], 'planned task')} ended. The plans were out by "
        f"{tenth(overall['error'])} learn units on average, against {tenth(overall['baseline_error'])} for each "
        f"task's mean. The 90% intervals held {percent(overall['coverage'])}."
    )
    columns = {
        "Site": rows.index,
        "Tasks": rows["tasks"].map(whole),
        "Forecast": rows["expected"].map(tenth),
        "Outcome": rows["observed"].map(tenth),
        "Error": rows["error"].map(tenth),
        "Error of the task's mean": rows["baseline_error"].map(tenth),
        "Coverage": rows["coverage"].map(percent),
    }
    note = "Means, in learn units. Quick tasks end first, so in a young record outcomes lie below the forecasts."
    return Section("How earlier plans fared", [said, Table("By site", columns, ["Site"], note), _over_time(record)])
