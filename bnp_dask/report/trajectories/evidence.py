"""The evidence for the number of classes: every count that was fitted, and whether fixed classes are distinct."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import FAINT, MUTED, Chart, Panel
from bnp_dask.report.common.document import Item, Table
from bnp_dask.report.common.names import called
from bnp_dask.report.trajectories.charts import stored_setting
from bnp_dask.report.trajectories.curves import name_target
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.evaluation.separation import DISTINCT, NOISE, SLICES
from bnp_dask.trajectories.inference.state import EMPTY
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.statements import groups_bands, objective
from bnp_dask.wording import counted, decimals, joined, percent

CLOSE_EVIDENCE = 3
COUNTS_IN_PANEL, MAX_COUNTS, MAX_TARGETS = 4, 8, 2
"""Of the small multiples, since drawing is most of a small fit's time."""
MAX_SHARES = 10
VERDICTS = {
    DISTINCT: "are distinct: few subjects lie between them",
    SLICES: "are slices of a continuum: no gap parts them, so the border between them is arbitrary",
    NOISE: "differ only in noise: they follow much the same curve",
}


def evidence_rows(tree: xr.DataTree) -> pd.DataFrame:
    """`reported` is the number of classes that the fit would have, had that count been chosen."""
    table: Any = table_of(tree, "evidence")
    reported = table["distinct" if groups_bands(tree) else "classes"]
    return table.assign(empty=(table["smallest_class"] < EMPTY) & ~table["chosen"], reported=reported)


def _unit(tree: xr.DataTree) -> str:
    return "Bands" if groups_bands(tree) else "Classes"


def rivals(tree: xr.DataTree) -> tuple[dict[str, int], list[int]]:
    """The criteria that prefer another number of classes, and the numbers that fit almost as well."""
    count, rows = schema.summary_of(tree)["n_components"], evidence_rows(tree).query("not empty")
    best = {name: int(rows["reported"][rows[name.lower()].idxmin()]) for name in ("BIC", "ICL")}
    least = rows["log_evidence"][rows["chosen"]].item() - CLOSE_EVIDENCE
    close = sorted(set(rows["reported"][rows["log_evidence"] > least]) - {count})
    return {name: n for name, n in best.items() if n != count}, close


def count_verdict(tree: xr.DataTree) -> str:
    summary, (dissent, close) = schema.summary_of(tree), rivals(tree)
    fixed = "The number of classes was fixed, not learned. " * bool(summary["settings"]["components"])
    if (~evidence_rows(tree)["empty"]).sum() == 1:
        return fixed.strip() or "A second class, when tried, stayed empty or did not improve the fit."
    if dissent:
        preferences = joined(f"{name} prefers {counted(n, 'class')}" for name, n in dissent.items())
        return f"{fixed}The count is open to doubt: {preferences}."
    nearly = f", though a count of {' or '.join(map(str, close))} fits almost as well" * bool(close)
    preferred = "mixtures that form " * groups_bands(tree) + counted(summary["n_components"], "class")
    return f"{fixed}The criteria BIC and ICL both prefer {preferred}{nearly}."


def criteria_chart(tree: xr.DataTree) -> Chart:
    rows, name_of_objective = evidence_rows(tree), objective(schema.summary_of(tree))
    chosen = rows["classes"][rows["chosen"]].item()
    near = rows[(rows["classes"] - chosen).abs() <= 2]  # one class can be so far off as to flatten the rest

    def draw(axes: Axes) -> None:
        scores = {"BIC": near["bic"], "ICL": near["icl"], f"−2 {name_of_objective}": -2 * near["log_evidence"]}
        for k, (name, score) in enumerate(scores.items()):
            style = marks.MARKERS[k] + marks.DASHES[k]
            axes.plot(near["classes"], score - score[near["chosen"]].item(), style, color=marks.colour(k), label=name)
        axes.axhline(0, color=MUTED, linewidth=0.6)
        marks.name_axes(axes, "Evidence for the count", _unit(tree), "Difference from the chosen fit")
        axes.set_xticks(near["classes"], [f"{n}{'*' * e}" for n, e in zip(near["classes"], near["empty"], strict=True)])
        axes.legend(fontsize=8)

    starred = " A starred fit has an empty component." * bool(near["empty"].any())
    return Chart(f"Three criteria near the chosen count. Lower is better.{starred}", [Panel("Criteria by count", draw)])


def curves_by_count(tree: xr.DataTree) -> Chart:
    """Small multiples. Several share one pair of axes, which cost far more to draw than lines do."""
    curves, classes = table_of(tree, "evidence_curves"), table_of(tree, "evidence_classes")
    if curves is None or classes is None:
        return Chart("This run did not keep the curves of other counts. Fit it again to see them.")
    setting, rows = stored_setting(tree), evidence_rows(tree)
    chosen, targets = rows["classes"][rows["chosen"]].item(), setting.recipe.targets[:MAX_TARGETS]
    counts = np.sort(sorted(rows["classes"], key=lambda n: (n > 3, abs(n - chosen)))[:MAX_COUNTS])
    times = curves["time"].astype(float)
    curves = curves.assign(x=0.84 * ((times - times.min()) / (times.max() - times.min()) - 0.5)).merge(classes)

    def draw(target: str, part: np.ndarray, axes: Axes) -> None:
        own = curves[(curves["target"] == target) & curves["classes"].isin(counts)]
        for place, count in enumerate(part):
            by_size = classes[classes["classes"] == count].groupby("group")["size"].sum().rank(ascending=False)
            for _, line in own[own["classes"] == count].groupby("class"):
                k, width = int(by_size[line["group"].iloc[0]]) - 1, 0.6 + 2 * line["share"].iloc[0]
                x, y = (line["x"], line["mean"]) if len(line) > 1 else ([-0.3, 0.3], [line["mean"].item()] * 2)
                style = marks.DASHES[k % len(marks.DASHES)]
                axes.plot(place + np.array(x), np.array(y), style, color=marks.colour(k), linewidth=width)
            if count == chosen:
                axes.axvspan(place - 0.5, place + 0.5, color=FAINT, alpha=0.4, linewidth=0)
        axes.vlines(np.arange(len(part)) + 0.5, 0, 1, transform=axes.get_xaxis_transform(), color=FAINT, linewidth=0.8)
        axes.update_datalim([(0, own["mean"].min()), (0, own["mean"].max())])
        axes.autoscale_view()
        name_target(axes, setting, target)
        axes.set_xticks(range(len(part)), list(map(str, part)))
        axes.set(xlabel=_unit(tree), xlim=(-0.5, len(parts[0]) - 0.5))

    parts = np.array_split(counts, -(-len(counts) // COUNTS_IN_PANEL))
    caption = "Each count's mean curves" + " over the follow-up" * bool(setting.time) + ", with the chosen one shaded. "
    caption += "Lines of one colour and dash form one distinct group, and a thicker line has a larger share."
    if len(counts) < len(rows) or targets != setting.recipe.targets:
        caption += " The other counts or targets are in evidence_curves.csv."
    panels = [
        Panel(f"Curves of {target} for the counts {joined(part)}", partial(draw, target, part), height=2.4)
        for target in targets
        for part in parts
    ]
    return Chart(caption + setting.statement, panels)


def _shares(classes: pd.DataFrame) -> str:
    """Those of one distinct group are joined by a plus."""
    if len(classes) > MAX_SHARES:
        return f"{percent(classes['share'].max())} down to {percent(classes['share'].min())}"
    groups = sorted((shares for _, shares in classes.groupby("group")["share"]), key=sum, reverse=True)
    return ", ".join(" + ".join(shares.map(percent)) for shares in groups)


def about_the_count(tree: xr.DataTree) -> list[Item]:
    rows, classes, tenth = evidence_rows(tree), table_of(tree, "evidence_classes"), decimals(1)
    name = objective(schema.summary_of(tree))
    columns = {
        _unit(tree): rows["classes"],
        **({"Distinct": rows["distinct"]} if "distinct" in rows else {}),
        name[0].upper() + name[1:]: rows["log_evidence"].map(tenth),
        "BIC": rows["bic"].map(tenth),
        "ICL": rows["icl"].map(tenth),
        "WAIC": rows["waic"].map(tenth),
        "Log likelihood": rows["log_likelihood"].map(tenth),
        "Parameters": rows["parameters"],
    }
    if schema.summary_of(tree)["n_components"] > 1:
        columns["Entropy"] = rows["entropy"].where(rows["classes"] > 1).map(decimals(2))
    summary = schema.summary_of(tree)
    smallest = rows["smallest_class"] / (summary["n_subjects"] - summary["subjects_without_data"])
    smallest = smallest if classes is None else rows["classes"].map(classes.groupby("classes")["share"].min())
    columns["Least share"] = smallest.map(percent).mask(rows["empty"], "empty")
    note = (
        f"The chosen fit is in bold. A higher {name} is better, and a lower BIC, ICL or WAIC. WAIC is "
        "computed for the chosen fit and for a count of one."
    )
    note += " Distinct counts the groups that have a clear gap between them." * ("distinct" in rows)
    note += " The other figures are of the bands." * groups_bands(tree)
    note += " A fit with an empty component is really a smaller one." * bool(rows["empty"].any())
    marked = rows["chosen"].tolist()
    items: list[Item] = [count_verdict(tree), Table("Fits compared", columns, note=note, marked=marked)]
    if len(rows) == 1:
        return items
    items.append(criteria_chart(tree))
    if classes is not None:
        sizes = {_unit(tree): rows["classes"], "Shares": [_shares(one) for _, one in classes.groupby("classes")]}
        note = "Shares that a plus joins form one distinct group. Sizes are in evidence_classes.csv."
        items += [Table("Shares at each count", sizes, ["Shares"], note, marked), curves_by_count(tree)]
    return items


def separation(tree: xr.DataTree) -> list[Item]:
    if (pairs := table_of(tree, "separation")) is None:
        return []
    names = pairs["component"].astype(str) + " and " + pairs["neighbour"].astype(str)
    columns = {
        "Classes": names,
        "Distance": pairs["distance"].map(decimals(1)),
        "Noise ratio": pairs["noise_ratio"].map(decimals(2)),
        "Verdict": pairs["verdict"],
    }
    note = (
        "Distance is between the classes' coefficients, in standard deviations of a subject. The noise ratio is the "
        "larger residual spread over the smaller."
    )
    both = [called(tree, ids) for ids in pairs[["component", "neighbour"]].to_numpy()]
    said = [f"C{name[1:]} {VERDICTS[verdict]}." for name, verdict in zip(both, pairs["verdict"], strict=True)]
    return [Table("Are neighbouring classes distinct?", columns, ["Verdict"], note), " ".join(said)]
