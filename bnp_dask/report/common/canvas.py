"""Charts made of panels: one SVG a panel in a page, where they flow, or one Matplotlib figure for a paper."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes

from bnp_storage.errors import InputError

INK, MUTED, FAINT = "#1c2430", "#5b6573", "#d5dae1"
WIDTH = 4.0
"""Inches. A panel this wide is legible on a phone, and two fit across a printed page."""
STYLE: dict[str, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "bnp-dask",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}
_SETTINGS_IN_USE = threading.RLock()


@contextmanager
def _styled() -> Iterator[None]:
    """Matplotlib's settings are global, and a study may write two reports at once."""
    with _SETTINGS_IN_USE, matplotlib.style.context(["default", STYLE]):
        yield


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with _styled():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@dataclass(frozen=True)
class Panel:
    """Sizes are inches. Margins are set by hand, since a layout engine would draw everything twice."""

    description: str
    draw: Callable[[Axes], None]
    width: float = WIDTH
    height: float = 2.8
    left: float = 0.72
    right: float = 0.2
    top: float = 0.3
    bottom: float = 0.5
    markup: Callable[[], str] | None = None
    """A quicker way to the SVG."""

    @cached_property
    def svg(self) -> str:
        if self.markup:
            return self.markup()
        text = io.StringIO()
        with _styled(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure_of([self]).savefig(text, format="svg", metadata=unsigned)
        markup = text.getvalue()
        # Every SVG numbers its groups alike, and ids must not repeat in a page.
        return re.sub(r'<g id="[^"]*"', "<g", markup[markup.index("<svg") :])


def figure_of(panels: Sequence[Panel], columns: int = 2) -> Figure:
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    width, height = max(sum(panel.width for panel in row) for row in rows), sum(heights)
    with _styled():
        figure = Figure((width, height))
        for number, row in enumerate(rows):
            x, top = 0.0, sum(heights[number:])
            for p in row:
                box = (
                    (x + p.left) / width,
                    (top - p.height + p.bottom) / height,
                    (p.width - p.left - p.right) / width,
                    (p.height - p.top - p.bottom) / height,
                )
                p.draw(figure.add_axes(box))
                x += p.width
    return figure


@dataclass(frozen=True)
class Chart:
    """With no panels, the caption says why there is nothing to draw."""

    caption: str
    panels: Sequence[Panel] = ()

    def figure(self) -> Figure:
        return figure_of(self.panels or [Panel(self.caption, self._say, 2 * WIDTH, 0.6, 0.1, 0.1, 0.1, 0.1)])

    def image(self, name: object) -> bytes:
        """In the format that a file's name asks for."""
        ending, image = str(name).rpartition(".")[2].lower(), io.BytesIO()
        if ending not in ("pdf", "svg", "png"):
            raise InputError(f"--out {name} must end in .png, .pdf or .svg for a figure.")
        self.figure().savefig(image, format=ending)
        return image.getvalue()

    def _say(self, axes: Axes) -> None:
        axes.set_axis_off()
        axes.text(0, 0.5, self.caption, va="center")
