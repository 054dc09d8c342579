"""Curves drawn from the trajectories prior, over a summary of the data, before any fit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import INK, Chart, Panel
from bnp_dask.report.common.document import Page, Section
from bnp_dask.report.trajectories.curves import MAX_PANELS, Setting, binned, name_target
from bnp_dask.trajectories.prior_draws import N_DRAWS, PriorDraws
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import joined
from bnp_storage.errors import InputError
from bnp_storage.io import files

PINNED_DRAWS = 12
IMAGES = ("png", "pdf", "svg")


def prior_chart(draws: PriorDraws, at: Mapping[str, Any] | None = None) -> Chart:
    recipe, ids, setting = draws.recipe, draws.ids, Setting.of(draws.recipe, draws.checks, at)
    grid = setting.grid()
    grid = grid[setting.predictors(grid).are_finite] if setting.time else np.array([0.0, 1.0])
    rows = setting.predictors(grid)

    def draw(d: int, target: str, axes: Axes) -> None:
        family = recipe.families[target]
        curves = family.mean(rows.linear(draws.coefficients[:, :, d], family), 0.0, draws.noise[d][:, None])
        axes.plot(grid, curves[:, -1].T, color="#9aa3af", linewidth=0.7, alpha=0.6)
        for k in range(len(ids)):
            axes.plot(grid, curves[:PINNED_DRAWS, k].T, color=marks.colour(k), linewidth=0.8, alpha=0.6)
        when, mean, sd, _ = binned(schema.OBSERVED.read(draws.checks)[:, 0, d])
        reach = np.abs(np.clip([mean - 2 * sd, mean + 2 * sd], *family.bounds) - mean)
        spread = None if family.is_probability else reach
        axes.errorbar(
            when if setting.time else when * 0 + 0.5, mean, spread, fmt="o", color=INK, linewidth=1.2, zorder=3
        )
        name_target(axes, setting, target)
        if family.takes_exposure:
            marks.as_logarithm(axes)
        if setting.time is None:
            axes.set_xticks([])
        ends = np.median(curves[:PINNED_DRAWS, :, -1], axis=0)
        marks.label_ends(axes, [(grid[-1], ends[k], str(name), marks.colour(k)) for k, name in enumerate(ids)])

    caption = f"Grey lines are {N_DRAWS} mean curves that the prior allows {'a new' if ids else 'any'} class."
    if scaled := [name for name, family in recipe.families.items() if family.coefficient_scale]:
        caption += f" For {joined(scaled)} they are of a subject whose random effects are 0."
    caption += " Counts are on a logarithmic axis." * any(f.takes_exposure for f in recipe.families.values())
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
    return files.write_bytes(out, chart.image(out))
