"""What several charts draw in the same way."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from bnp_dask.report.common.canvas import INK, MUTED, WIDTH, Panel
from bnp_dask.wording import short

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#222222", "#e69f00", "#56b4e9")
"""Okabe and Ito's palette without its yellow. Labels and shapes always repeat what a colour says."""
MARKERS = "os^Dv<>"
DASHES = ("-", "--", "-.", ":")
BLUE = COLOURS[0]
ROW, LETTER = 0.16, 0.064
"""Inches taken by a labelled row, and by a letter of its label."""
ROWS_IN_PANEL, MAX_LABELLED, MAX_STRIPES = 44, 400, 2000


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def name_axes(axes: Axes, title: str, x: str, y: str = "") -> None:
    axes.set_title(short(title, 40))
    axes.set_xlabel(short(x, 48))
    axes.set_ylabel(short(y, 32))
    axes.locator_params(nbins=6)
    axes.yaxis.get_offset_text().set_horizontalalignment("right")  # clear of the title


def as_percent(axis: Any) -> None:
    axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def as_whole(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def as_logarithm(axes: Axes) -> None:
    """Of counts, so it is straight from 0 to 1."""
    top = axes.get_ylim()[1]
    axes.set_yscale("symlog", linthresh=1, linscale=0.4)
    axes.set_ylim(-0.1, 1.5 * max(top, 1))
    ticks = [0, *10.0 ** np.arange(0, math.log10(1.5 * max(top, 1)), 1 + math.log10(max(top, 1)) // 7)]
    axes.set_yticks(ticks, [f"{tick:.6g}" for tick in ticks])


def name_rows(axes: Axes, labels: Mapping[float, str]) -> None:
    """Words in place of the vertical axis's numbers and name. The axes give up the room that they need."""
    words = [short(label, 16) for label in labels.values()]
    axes.set_yticks(list(labels), words, size=8)
    axes.set_ylabel("")
    box, room = axes.get_position(), max(0, 1.25 * LETTER * max(map(len, words)) - 0.55)
    shift = room * axes.figure.dpi / axes.figure.bbox.width
    axes.set_position((box.x0 + shift, box.y0, box.width - shift, box.height))


def label_ends(axes: Axes, ends: Sequence[tuple[float, float, str, str]]) -> None:
    """Names lines at their (x, y), moving a label up where it would cover another. Call this last."""
    scale = axes.yaxis.get_transform()
    (left, right), (low, high) = axes.get_xlim(), scale.transform(axes.get_ylim())
    axes.set_autoscale_on(False)
    placed: list[tuple[float, float]] = []
    for x, y, label, shade in sorted(ends, key=lambda end: end[1]):
        near = [above for at, above in placed if abs(at - x) < 0.08 * (right - left)]
        height = max([*scale.transform([y]), *(above + 0.07 * (high - low) for above in near)])
        place = x + 0.035 * (right - left), scale.inverted().transform([height])[0]
        placed.append((x, height))
        axes.plot([x, place[0]], [y, place[1]], color=shade, linewidth=0.5, clip_on=False)
        box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": shade}
        axes.text(*place, label, va="center", size=8, weight="bold", bbox=box)


def share_panel(title: str, what: str, rows: pd.DataFrame) -> Panel:
    """A dot and an interval for each row, whose columns are the share and its bounds."""
    labels = [short(label, 26) for label in rows.index]

    def draw(axes: Axes) -> None:
        places, (share, lower, upper) = np.arange(len(rows)), rows.to_numpy(float).T
        axes.hlines(places, lower, upper, color=BLUE)
        axes.plot(share, places, "o", color=BLUE, clip_on=False)
        name_axes(axes, title, what)
        axes.set_yticks(places, labels, size=8)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(0, min(1, max(0.05, 1.08 * upper.max()))))
        as_percent(axes.xaxis)

    return Panel(f"{title}: {what}", draw, height=1.0 + 0.2 * len(rows), left=0.35 + LETTER * max(map(len, labels)))


def heat_panels(
    values: pd.DataFrame,
    across: str,
    unit: str,
    norm: Normalize,
    show: Callable[[float], str],
    groups: Sequence[str] | None = None,
    annotate: bool = False,
) -> list[Panel]:
    """A heat map, cut into panels that fit on a page. Each run of `groups` gets a heading row."""
    groups = list(groups or [""] * len(values))
    cells, labelled = values.to_numpy(float), len(values) <= MAX_LABELLED
    letters = int(np.clip((WIDTH - 0.4 - 0.3 * cells.shape[1]) / LETTER, 32, 42))
    labels = [short(name, letters) if labelled else "" for name in values.index]
    if len(cells) > MAX_STRIPES:  # a stripe thinner than a pixel would vanish, so it shows its rows' largest
        starts = np.arange(0, len(cells), -(-len(cells) // MAX_STRIPES))
        cells, groups = np.maximum.reduceat(cells, starts), [groups[start] for start in starts]
    lines, most = (len(cells) + len(set(groups)), ROWS_IN_PANEL) if labelled else (len(cells), MAX_STRIPES / 4)
    count = 1 if lines <= 0.7 * most else 2 * math.ceil(lines / most / 2)  # panels come in pairs across a page
    left = 0.2 + LETTER * max(10, *map(len, labels), *(len(short(group, 28)) + 3 for group in set(groups)))
    column = 0.36 if annotate else 0.19
    width, panels = max(WIDTH, left + 0.2 + column * cells.shape[1]), []
    for rows in np.array_split(np.arange(len(cells)), count):
        heads = [i for i, row in enumerate(rows) if groups[row] and (not i or groups[row] != groups[row - 1])]
        part, names = cells[rows], [labels[row] for row in rows]
        headings = {i: groups[rows[i]] for i in heads}
        if labelled:
            part, names = np.insert(part, heads, np.nan, axis=0), np.insert(names, heads, "").tolist()
            headings = {i + before: text for before, (i, text) in enumerate(headings.items())}
        elif not heads:
            step = len(values) / len(cells)
            headings = {i: values.index[int(rows[i] * step)] for i in range(0, len(rows), 40)}
        body = (1.5 * ROW if annotate else ROW) * len(part) if labelled else 6.0
        table = pd.DataFrame(part, names, values.columns)
        draw = partial(_heat, table, headings, across, unit, norm, show, annotate, body)
        panels.append(Panel(f"Heat map: {unit}", draw, width, body + 1.15, left, 0.2, 0.45, 0.7))
    return panels


def _heat(
    table: pd.DataFrame,
    headings: dict[int, str],
    across: str,
    unit: str,
    norm: Normalize,
    show: Callable[[float], str],
    annotate: bool,
    height: float,
    axes: Axes,
) -> None:
    cells, margin = table.to_numpy(), axes.get_yaxis_transform()
    image = axes.imshow(cells, cmap="Blues", norm=norm, aspect="auto", interpolation="none")
    axes.set_axis_off()  # plain text costs a tenth of what a tick does
    axes.text(0.5, 1 + 0.24 / height, across, transform=axes.transAxes, ha="center", weight="bold")
    for x, name in enumerate(table.columns):
        axes.text(x, 1 + 0.06 / height, name, transform=axes.get_xaxis_transform(), ha="center", size=8)
    axes.vlines(np.arange(0.5, cells.shape[1] - 1), -0.5, len(cells) - 0.5, color="white", linewidth=1)
    beside: dict[str, Any] = {"transform": margin, "ha": "right", "va": "center", "size": 8}
    for y, label in enumerate(table.index):
        if label:
            axes.text(-0.02, y, label, **beside)
    last = -np.inf
    for y, heading in headings.items():
        if (y - last) / len(cells) * height > 0.8 * ROW:
            axes.text(-0.02, last := y, short(heading, 28), weight="bold", **beside)
            axes.axhline(y, color=MUTED, linewidth=0.5)
    for (y, x), value in np.ndenumerate(cells) if annotate else ():
        shade = "white" if norm(value) > 0.6 else INK
        axes.text(x, y, show(value), ha="center", va="center", size=8, color=shade)
    key = axes.inset_axes((0.04, -0.22 / height, 0.92, 0.1 / height))
    bar = axes.figure.colorbar(image, key, orientation="horizontal", format=FuncFormatter(lambda v, _: show(v)))
    bar.set_ticks(norm.inverse(np.array([0, 0.5, 1])))
    key.tick_params(labelsize=8)
    key.set_xlabel(unit, size=8)


def interval_panel(title: str, what: str, rows: pd.DataFrame, is_ratio: bool = False) -> Panel:
    """A dot and an interval for each row, whose columns are the estimate and its bounds. Ratios are on a log scale."""
    labels, (middle, lower, upper) = [short(label, 26) for label in rows.index], rows.to_numpy(float).T

    def draw(axes: Axes) -> None:
        places = np.arange(len(rows))
        name_axes(axes, title, what)
        if is_ratio:
            ends = np.clip([min(lower.min(), 1) / 1.1, max(upper.max(), 1) * 1.1], 1e-3, 1e3)
            axes.set(xscale="log", xlim=ends)
            ticks = LogLocator(subs=(1, 2, 5) if ends[1] < 100 * ends[0] else (1,))
            axes.xaxis.set(
                major_locator=MaxNLocator(4) if ends[1] < 5 * ends[0] else ticks,
                major_formatter="{x:g}",
                minor_locator=NullLocator(),
            )
            axes.axvline(1, color=MUTED, linewidth=0.7, linestyle=":")
        axes.hlines(places, lower, upper, color=BLUE)
        axes.plot(middle, places, "o", color=BLUE)
        axes.set_yticks(places, labels, size=8)
        axes.set_ylim(len(rows) - 0.5, -0.5)

    return Panel(f"{title}: {what}", draw, height=1.0 + 0.22 * len(rows), left=0.3 + LETTER * max(map(len, labels)))
