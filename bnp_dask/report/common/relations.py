"""Other variables, compared between the groups of either model."""

import pandas as pd
import xarray as xr

from bnp_dask.numerics.normal import FALSE_ALARMS
from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Section, Table
from bnp_dask.report.common.marks import interval_panel
from bnp_dask.report.common.names import labels
from bnp_dask.report.common.ratios import MAX_PANELS
from bnp_dask.runs.run import table_of
from bnp_dask.runs.summary import summary_in
from bnp_dask.wording import estimates, joined, p_value


def _variables(rows: pd.DataFrame) -> pd.Series:
    return rows["variable"] + (": " + rows["level"]).where(rows["level"] != "", "")


def _groups(tree: xr.DataTree, rows: pd.DataFrame, side: str = "") -> list[str]:
    """`side` is empty, or `other_`."""
    names, known = [], labels(tree)
    for row in rows.to_dict("records"):
        if pd.notna(subgroup := row.get(f"{side}subgroup")):
            names.append(f"Subgroup {subgroup:.0f}")
        elif "has" in row:
            names.append(f"{'With' if row[f'{side}has'] else 'Without'} {known[int(row['component'])]}")
        else:
            names.append(known[row[f"{side}component"]])
    return names


def relation_chart(tree: xr.DataTree) -> Chart:
    if (table := table_of(tree, "relations")) is None:
        return Chart("No variable was compared between the groups. Fit with --compare.")
    table, adjust = table.dropna(subset="mean"), summary_in(tree)["settings"]["adjust"]
    panels = [
        interval_panel(
            str(name),
            "Share" if rows["level"].any() else "Mean",
            rows.set_axis(_groups(tree, rows))[["mean", "lower", "upper"]],
        )
        for name, rows in table.groupby(_variables(table), sort=False)
    ]
    caption = f"Each group's mean with its 95% interval{f', at equal {adjust}' * bool(adjust)}."
    return Chart(caption + f" The first {MAX_PANELS} are drawn." * (len(panels) > MAX_PANELS), panels[:MAX_PANELS])


def relation_sections(tree: xr.DataTree) -> list[Section]:
    if (contrasts := table_of(tree, "contrasts")) is None or contrasts.empty:
        return []
    is_clear = contrasts["p_holm"] < FALSE_ALARMS
    clear = contrasts["variable"][is_clear].unique()
    verdict = f"The groups differ in {joined(clear)}." if len(clear) else "No difference between groups is clear."
    pairs = zip(_groups(tree, contrasts), _groups(tree, contrasts, "other_"), strict=True)
    columns = {
        "Variable": _variables(contrasts),
        "Groups": [f"{one}\nless {other[0].lower()}{other[1:]}" for one, other in pairs],
        "Difference": estimates(contrasts, "difference"),
        "p": contrasts["p_holm"].map(p_value),
    }
    note = "With 95% intervals. Each p allows for the other pairs (Holm), not for other variables."
    table = Table("Differences between groups", columns, ["Variable", "Groups"], note, is_clear.tolist())
    return [
        Section("Other variables", [f"{verdict} An association does not show a cause.", relation_chart(tree), table])
    ]


def relation_methods(tree: xr.DataTree) -> list[str]:
    settings = summary_in(tree)["settings"]
    if not settings["compare"]:
        return []
    adjusted = f", adjusted linearly for {settings['adjust']}" * bool(settings["adjust"])
    return [
        f"After the fit, we compared {joined(settings['compare'], 50)} between groups{adjusted}, by Bolck, Croon and "
        "Hagenaars's correction for misclassification with proportional assignment, and sandwich standard errors."
    ]
