"""How the subjects of a class spread: its centiles, and its bands."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import INK, MUTED, Chart, Panel
from bnp_dask.report.common.document import MAX_COLUMNS, Item, Table
from bnp_dask.report.common.names import labels
from bnp_dask.report.trajectories.curves import CLASSES_IN_PANEL, MAX_PANELS, UNADJUSTED, Setting, binned, name_target
from bnp_dask.runs.run import table_of
from bnp_dask.trajectories.results import schema, statements
from bnp_dask.trajectories.results.curves import CENTILES, centile_table, followed
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.wording import number, percent

MAX_BAND_PANELS = 6


def _follow_up(tree: xr.DataTree, setting: Setting) -> np.ndarray:
    """(class, end). Along another predictor than the fit's own, it is the cohort's range."""
    spans = schema.FOLLOW_UP.read(tree)
    return spans if setting.summarised else np.broadcast_to(setting.grid()[[0, -1]], spans.shape)


def _along(axes: Axes, setting: Setting, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With no time axis there is one value, which is drawn as a level line."""
    if setting.time:
        return times, values
    axes.xaxis.set_visible(False)
    return np.array([0.0, 1.0]), np.repeat(values, 2, axis=-1)


def centiles(tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None) -> Chart:
    posterior, ids = Posterior.from_tree(tree), np.array(schema.summary_of(tree)["components"])
    setting = Setting.of(posterior.design.recipe, tree, at, time)
    spans, targets, has_points = _follow_up(tree, setting), setting.recipe.targets, setting.time and setting.summarised

    def draw(k: int, d: int, title: str, axes: Axes) -> None:
        if k not in tables:
            tables[k] = centile_table(posterior, setting, ids, spans[k])
        rows = tables[k][(tables[k]["component"] == ids[k]) & (tables[k]["target"] == targets[d])]
        times = rows["time"].unique()
        grid, (curves, values) = _along(
            axes, setting, times, rows[["curve", "value"]].to_numpy().T.reshape(2, len(CENTILES), -1)
        )
        shade, middle = marks.colour(k), len(CENTILES) // 2
        for outer in range(middle):
            axes.fill_between(grid, curves[outer], curves[-1 - outer], color=shade, alpha=0.16, linewidth=0)
        axes.plot(grid, curves[middle], color=shade)
        if not setting.recipe.families[targets[d]].is_probability:
            axes.plot(grid, values[[0, -1]].T, color=MUTED, linewidth=0.8, linestyle=":")
        if has_points:
            axes.plot(times, posterior.curves(setting.values(times), len(times))[0, k, d], "--", color=INK, lw=0.9)
            when, seen, _, _ = binned(schema.OBSERVED.read(tree)[:, k, d])
            axes.plot(when, seen, "o", color=INK, markerfacecolor="white", markersize=3.5)
        name_target(axes, setting, targets[d], title)
        marks.label_ends(axes, [(grid[-1], curves[c, -1], str(CENTILES[c]), shade) for c in (0, middle, -1)])

    tables: dict[int, pd.DataFrame] = {}
    titles = {
        (k, d): f"{t}: {labels(tree)[c]}" if len(ids) > 1 else t
        for d, t in enumerate(targets)
        for k, c in enumerate(ids)
    }
    panels = [Panel(f"Centiles of {t}", partial(draw, *key, t), height=3.1, right=0.4) for key, t in titles.items()]
    caption = (
        "Centiles of subjects' own curves, under the model. The line is the median, and the shades span centiles "
        "25 to 75, 10 to 90 and 3 to 97."
    )
    caption += " Dotted lines are centiles 3 and 97 of single measurements, with their noise." * setting.has_intervals
    if has_points:
        caption += f" The dashed line is the mean, and points are means of the observed visits.{UNADJUSTED}"
    caption += f" The first {MAX_PANELS} panels are drawn." * (len(panels) > MAX_PANELS)
    return Chart(caption + setting.statement, panels[:MAX_PANELS])


def band_curves(tree: xr.DataTree, at: Mapping[str, Any] | None = None, time: str | None = None) -> Chart:
    posterior = Posterior.from_tree(tree)
    setting, shares = Setting.of(posterior.design.recipe, tree, at, time), posterior.band_shares
    times, targets = followed(setting, _follow_up(tree, setting), 25), setting.recipe.targets
    means, largest = posterior.of_bands().curves(setting.values(times), len(times))[0], np.argsort(-shares)

    def draw(d: int, axes: Axes) -> None:
        grid, curves = _along(axes, setting, times, means[:, d])
        shades = [marks.colour(k) for k in posterior.grouping.classes]
        for curve, shade, share in zip(curves, shades, shares, strict=True):
            axes.plot(grid, curve, color=shade, linewidth=0.6 + 3 * share)
        if setting.time and not setting.recipe.families[targets[d]].is_probability:
            # On the data's scale, so that bands which differ only in noise do not look far apart.
            _, mean, sd, _ = binned(schema.OBSERVED.read(tree)[:, :, d].sum(axis=1))
            axes.update_datalim([(grid[0], y) for y in (*(mean - 2 * sd), *(mean + 2 * sd))])
        name_target(axes, setting, targets[d], f"{targets[d]}: bands")
        marks.label_ends(axes, [(grid[-1], curves[b, -1], str(b + 1), shades[b]) for b in largest[:CLASSES_IN_PANEL]])

    shown = list(enumerate(targets[:MAX_BAND_PANELS]))
    caption = "Each line is a band's mean, and is thicker for a larger share. Bands are slices of a class, and where "
    caption += "one ends and the next begins means nothing. Those that differ only in noise lie on each other."
    caption += f" The {CLASSES_IN_PANEL} largest are numbered." * (len(shares) > CLASSES_IN_PANEL)
    caption += f" The first {len(shown)} targets are drawn." * (len(shown) < len(targets))
    panels = [Panel(f"Each band's mean of {t}", partial(draw, d), height=3.1, right=0.4) for d, t in shown]
    return Chart(caption + setting.statement, panels)


def about_bands(tree: xr.DataTree, at: Mapping[str, Any] | None, time: str | None) -> list[Item]:
    table, several = pd.DataFrame(table_of(tree, "bands")), schema.summary_of(tree)["n_components"] > 1
    bands, noisy = table.drop_duplicates("band"), table.dropna(subset="residual_sd").drop_duplicates(["band", "target"])
    columns = {"Band": bands["band"], **({"Class": bands["component"]} if several else {})}
    columns["Share"] = bands["share"].map(percent)
    for target, rows in list(noisy.groupby("target", sort=False))[: MAX_COLUMNS - 2]:
        columns[f"Noise in {target}"] = rows["residual_sd"].map(number)
    note = "Noise is the residual standard deviation. " * bool(len(noisy)) + "Their coefficients are in bands.csv."
    return [
        " ".join(["A mixture meets any misfit with more components, which are its bands.", *statements.bands(tree)]),
        *([] if several else [band_curves(tree, at, time)]),
        Table("The bands", columns, note=note),
    ]
