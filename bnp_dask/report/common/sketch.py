"""A plain figure of lines, bands and dots. It writes its own SVG, since a clinic's pages need hundreds in a minute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bnp_dask.report.common.canvas import INK, MUTED, WIDTH, Panel
from bnp_dask.report.common.marks import LETTER
from bnp_dask.wording import short

POINTS_PER_INCH, HEIGHT, MARGIN = 72, 2.8, 0.04
THUMBNAIL = (84, 36)
TICKS = MaxNLocator(5, steps=[1, 2, 5, 10])
DASHES = {"line": "none", "dashed": "5 3", "dotted": "1.5 2.5"}


@dataclass(frozen=True)
class Stroke:
    """A band reaches from `y` to `upper`, and a bar from 0 to `y`."""

    style: Literal["line", "dashed", "dotted", "dots", "band", "bars"]
    x: np.ndarray
    y: np.ndarray
    colour: str
    upper: np.ndarray | None = None

    @cached_property
    def outline(self) -> np.ndarray:
        """(point, [x, y])"""
        x, y = self.x, self.y
        if self.upper is not None:
            x, y = np.append(x, x[::-1]), np.append(y, self.upper[::-1])
        elif self.style == "bars":
            x, y = np.add.outer(x, [-0.5, -0.5, 0.5, 0.5]).ravel(), np.outer(y, [0, 1, 1, 0]).ravel()
        points = np.array([x, y], float).T
        return points[np.isfinite(points).all(axis=1)]

    def svg(self, points: list[list[float]]) -> str:
        if self.style == "dots":
            return "".join(f'<circle cx="{x:.1f}" cy="{y:z.1f}" r="2.4" fill="{self.colour}"/>' for x, y in points)
        path = " ".join([f"{x:.1f},{y:z.1f}" for x, y in points])
        if self.style not in DASHES:
            return f'<polygon points="{path}" fill="{self.colour}" opacity="{0.15 if self.style == "band" else 1}"/>'
        pen = f'stroke="{self.colour}" stroke-width="1.6" stroke-dasharray="{DASHES[self.style]}"'
        return f'<polyline points="{path}" fill="none" {pen}/>'

    def draw(self, axes: Axes) -> None:
        if self.upper is not None:
            axes.fill_between(self.x, self.y, self.upper, color=self.colour, alpha=0.15, linewidth=0)
        else:
            axes.plot(self.x, self.y, {"dots": "o", "dashed": "--", "dotted": ":"}.get(self.style, "-"), c=self.colour)


def _extent(strokes: Sequence[Stroke], bounds: Any = (-np.inf, np.inf)) -> np.ndarray:
    """([low, high], [x, y]), with a margin."""
    points = np.concatenate([stroke.outline for stroke in strokes])
    ends = np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros((2, 2))
    ends[:, 1] = np.clip(ends[:, 1], *bounds)
    spans = ends[1] - ends[0]
    return ends + np.where(spans > 0, MARGIN * spans, 1) * [[-1], [1]]


def _strokes(strokes: Sequence[Stroke], ends: np.ndarray, width: float, height: float) -> str:
    scale, corner = np.array([width, -height]) / (ends[1] - ends[0]), ends.diagonal()
    return "".join(one.svg(((one.outline.clip(*ends) - corner) * scale).tolist()) for one in strokes)


def thumbnail(strokes: Sequence[Stroke]) -> str:
    """With no axes, to stand beside a line of text."""
    width, height = THUMBNAIL
    drawn = _strokes(strokes, _extent(strokes), width, height)
    return f'<svg viewBox="0 0 {width} {height}" aria-hidden="true">{drawn}</svg>'


def _ticks(low: float, high: float) -> dict[float, str]:
    values = np.array(TICKS.tick_values(low, high))
    return {value: f"{value:z,.7g}".replace("-", "−") for value in values.tolist() if low <= value <= high}


@dataclass(frozen=True)
class Sketch:
    strokes: Sequence[Stroke]
    title: str
    across: str
    up: str
    bounds: tuple[float, float] = (-np.inf, np.inf)
    levels: Mapping[float, str] = field(default_factory=dict)
    """Words for the vertical axis, in place of numbers."""

    def panel(self, description: str) -> Panel:
        marks = Stroke("dots", np.full(len(self.levels), self.strokes[0].x[0]), np.array(list(self.levels)), INK)
        ends = _extent([*self.strokes, marks], self.bounds)
        across, up = _ticks(*ends[:, 0]), {at: short(word, 16) for at, word in self.levels.items()}
        up = up or _ticks(*ends[:, 1])
        left, titles = 0.4 + 1.15 * LETTER * max(map(len, up.values())), self._titles()

        def draw(axes: Axes) -> None:
            for stroke in self.strokes:
                stroke.draw(axes)
            axes.set_xticks(list(across), list(across.values()))
            axes.set_yticks(list(up), list(up.values()))
            axes.set(xlim=ends[:, 0], ylim=ends[:, 1], title=titles[0], xlabel=titles[1], ylabel=titles[2])

        return Panel(description, draw, WIDTH, HEIGHT, left, markup=lambda: self._svg(ends, across, up, left))

    def _titles(self) -> tuple[str, str, str]:
        return short(self.title, 40), short(self.across, 48), short(self.up, 32)

    def _svg(self, ends: np.ndarray, across: dict[float, str], up: dict[float, str], inches: float) -> str:
        width, height, left, top = WIDTH * POINTS_PER_INCH, HEIGHT * POINTS_PER_INCH, inches * POINTS_PER_INCH, 22
        wide, tall, (title, below, beside) = width - left - 16, height - top - 36, self._titles()

        def text(x: float, y: float, words: str, anchor: str = "middle", more: str = f'fill="{MUTED}"') -> str:
            return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {more}>{escape(words)}</text>'

        parts = [
            text(left, 14, title, "start", 'font-weight="bold"'),
            text(left + wide / 2, height - 6, below, more=""),
            text(-top - tall / 2, 12, beside, more='transform="rotate(-90)"'),
            *(text(np.interp(at, ends[:, 0], [left, left + wide]), top + tall + 13, s) for at, s in across.items()),
            *(text(left - 5, np.interp(at, ends[:, 1], [top + tall, top]) + 3, s, "end") for at, s in up.items()),
            f'<path d="M{left:.1f},{top}v{tall:.1f}h{wide:.1f}" fill="none" stroke="{MUTED}" stroke-width="0.8"/>',
            f'<g transform="translate({left:.1f},{top})">{_strokes(self.strokes, ends, wide, tall)}</g>',
        ]
        return f'<svg viewBox="0 0 {width:g} {height:g}" font-size="9" fill="{INK}">{"".join(parts)}</svg>'
