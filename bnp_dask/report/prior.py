"""Curves drawn from the trajectories prior, over a summary of the data, before any fit."""

import io
import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import expit

from bnp_dask import fitting
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.runner import InProcess
from bnp_dask.engine.shards import POOLED, Cohort, sites_of, stream
from bnp_dask.report import marks
from bnp_dask.report.canvas import INK, Chart, Panel
from bnp_dask.report.curves import MOST_PANELS, Setting, binned, name_target
from bnp_dask.report.document import Page, Section
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.job import TrajectoryJob
from bnp_dask.trajectories.outcome import data_checks
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.priors import PriorFile, build_prior
from bnp_dask.trajectories.search import SHARD_SIZES, prior_start
from bnp_dask.trajectories.survey import Survey, typical_rows
from bnp_storage import files
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout

FREE_DRAWS, PINNED_DRAWS = 40, 12
IMAGES = ("png", "pdf", "svg")


def _survey(settings: TrajectorySettings, data: Any, layout: Layout) -> tuple[Design, Prior, list[int], xr.Dataset]:
    """A fit's design and prior, the ids of the classes with a prior of their own, and the data's summary."""
    job = TrajectoryJob(settings)
    source = Posterior.from_tree(job.prior_run.tree) if job.prior_run else None
    with fitting.scratch() as scratch:
        cohort = Cohort(sites_of(fitting.read(job, data, scratch, layout)))
        with Engine(cohort, {POOLED: Home(InProcess(), posixpath.dirname(scratch))}) as engine:
            shards = cohort.shards(SHARD_SIZES)
            survey = Survey(engine, shards, settings, layout.distinct_labels)
            design = survey.design(source.design.recipe if source else survey.recipe())
            prior = job.prior(design, source)
            # Under one class, the checks that a fit stores are a summary of the whole cohort.
            single = Ascent(engine, shards, design, build_prior(design, PriorFile()))
            factors = single.start(model := prior_start(single)).factors
            checks = data_checks(single, Posterior(design, factors, model, factors.covariances[0]), survey)
    ids = job.prior_run.ids.tolist() if job.prior_run else list(range(1, prior.n_pinned + 1))
    return design, prior, ids, checks


def prior_chart(settings: TrajectorySettings, data: Any, layout: Layout, at: Mapping[str, Any] | None = None) -> Chart:
    design, prior, ids, checks = _survey(settings, data, layout)
    recipe, rng = design.recipe, stream(settings.seed, "prior")
    setting = Setting.of(recipe, checks.attrs, at)
    grid = setting.grid()
    with np.errstate(all="ignore"):  # a rounded range may reach the 0 of a logarithm
        x = recipe.predictors(typical_rows(recipe, setting.values(grid), len(grid)))[0].to_numpy()
    grid, x = grid[np.isfinite(x).all(axis=1)], x[np.isfinite(x).all(axis=1)]
    if setting.time is None:
        grid, x = np.array([0.0, 1.0]), np.vstack([x, x])
    normals = rng.standard_normal((FREE_DRAWS, *prior.means.shape))
    curves = design.user_coefficients(prior.means + np.matvec(prior.roots, normals)) @ x.T
    curves[:, :, recipe.n_continuous :] = expit(curves[:, :, recipe.n_continuous :])

    def draw(d: int, target: str, axes: Axes) -> None:
        axes.plot(grid, curves[:, -1, d].T, color="#9aa3af", linewidth=0.7, alpha=0.6)
        for k in range(len(ids)):
            axes.plot(grid, curves[:PINNED_DRAWS, k, d].T, color=marks.colour(k), linewidth=0.8, alpha=0.6)
        when, mean, sd, _ = binned(checks["observed"].to_numpy()[:, 0, d])
        spread = None if target in recipe.binary else 2 * sd
        axes.errorbar(
            when if setting.time else when * 0 + 0.5, mean, spread, fmt="o", color=INK, linewidth=1.2, zorder=3
        )
        name_target(axes, setting, target)
        if setting.time is None:
            axes.set_xticks([])
        ends = curves[:PINNED_DRAWS, :, d, -1].mean(axis=0)
        marks.label_ends(axes, [(grid[-1], ends[k], str(name), marks.colour(k)) for k, name in enumerate(ids)])

    caption = f"Grey lines are {FREE_DRAWS} mean curves that the prior allows {'a new' if ids else 'any'} class."
    caption += " Numbered bundles are the classes that have a prior of their own." * bool(ids)
    caption += " Black points are the data's means"
    caption += ", with two standard deviations." if recipe.n_continuous else "."
    caption += f"{setting.statement} A prior should cover the data, with room to spare."
    targets = enumerate(recipe.targets[:MOST_PANELS])
    return Chart(
        caption, [Panel(f"Prior curves of {t}", partial(draw, d, t), height=3.1, right=0.3) for d, t in targets]
    )


def write_prior(settings: TrajectorySettings, data: Any, layout: Layout, at: Mapping[str, Any], out: str) -> None:
    ending = out.rpartition(".")[2].lower()
    if ending not in ("html", *IMAGES):
        raise InputError(f"--out {out} must end in .html, .png, .pdf or .svg.")
    chart = prior_chart(settings, data, layout, at)
    if ending == "html":
        page = Page("The prior", settings.formula, [], {"": [Section("Draws over the data", [chart])]})
        return files.write_bytes(out, page.html().encode())
    image = io.BytesIO()
    chart.figure().savefig(image, format=ending)
    return files.write_bytes(out, image.getvalue())
