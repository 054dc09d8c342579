"""Curves drawn from the trajectories prior, over a summary of the data, before any fit."""

import io
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import INK, Chart, Panel
from bnp_dask.report.common.document import Page, Section
from bnp_dask.report.trajectories.curves import MAX_PANELS, Setting, binned, name_target
from bnp_dask.trajectories.prior_draws import PriorDraws
from bnp_dask.trajectories.results import schema
from bnp_storage.errors import InputError
from bnp_storage.io import files

PINNED_DRAWS = 12
IMAGES = ("png", "pdf", "svg")


def prior_chart(draws: PriorDraws, at: Mapping[str, Any] | None = None) -> Chart:
    recipe, ids, setting = draws.recipe, draws.ids, Setting.of(draws.recipe, draws.checks, at)
    grid = setting.grid()
    with np.errstate(all="ignore"):  # a rounded range may reach the 0 of a logarithm
        x = recipe.predictors(recipe.typical_rows(setting.values(grid), len(grid))).fixed.to_numpy()
    grid, x = grid[np.isfinite(x).all(axis=1)], x[np.isfinite(x).all(axis=1)]
    if setting.time is None:
        grid, x = np.array([0.0, 1.0]), np.vstack([x, x])
    families = enumerate(recipe.families.values())
    curves = np.stack([family.mean(draws.coefficients[:, :, d] @ x.T) for d, family in families], axis=2)

    def draw(d: int, target: str, axes: Axes) -> None:
        axes.plot(grid, curves[:, -1, d].T, color="#9aa3af", linewidth=0.7, alpha=0.6)
        for k in range(len(ids)):
            axes.plot(grid, curves[:PINNED_DRAWS, k, d].T, color=marks.colour(k), linewidth=0.8, alpha=0.6)
        when, mean, sd, _ = binned(schema.OBSERVED.read(draws.checks)[:, 0, d])
        spread = None if recipe.families[target].is_probability else 2 * sd
        axes.errorbar(
            when if setting.time else when * 0 + 0.5, mean, spread, fmt="o", color=INK, linewidth=1.2, zorder=3
        )
        name_target(axes, setting, target)
        if setting.time is None:
            axes.set_xticks([])
        ends = curves[:PINNED_DRAWS, :, d, -1].mean(axis=0)
        marks.label_ends(axes, [(grid[-1], ends[k], str(name), marks.colour(k)) for k, name in enumerate(ids)])

    caption = f"Grey lines are {len(curves)} mean curves that the prior allows {'a new' if ids else 'any'} class."
    caption += " Numbered bundles are the classes that have a prior of their own." * bool(ids)
    caption += " Black points are the data's means"
    caption += ", with two standard deviations." if setting.has_intervals else "."
    caption += f"{setting.statement} A prior should cover the data, with room to spare."
    targets = enumerate(recipe.targets[:MAX_PANELS])
    return Chart(
        caption, [Panel(f"Prior curves of {t}", partial(draw, d, t), height=3.1, right=0.3) for d, t in targets]
    )


def write_prior(draws: PriorDraws, at: Mapping[str, Any], out: str) -> None:
    ending = out.rpartition(".")[2].lower()
    if ending not in ("html", *IMAGES):
        raise InputError(f"--out {out} must end in .html, .png, .pdf or .svg.")
    chart = prior_chart(draws, at)
    if ending == "html":
        page = Page("The prior", draws.recipe.formula, [], {"": [Section("Draws over the data", [chart])]})
        return files.write_bytes(out, page.html().encode())
    image = io.BytesIO()
    chart.figure().savefig(image, format=ending)
    return files.write_bytes(out, image.getvalue())
