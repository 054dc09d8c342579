"""Curves that the prior allows, beside a summary of the data, before any fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from bnp_dask.fit import reading
from bnp_dask.numerics.streams import stream
from bnp_dask.runs.schema import build_tree
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.recipe import Recipe
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.evaluation.residuals import check_fit
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.search import SHARD_SIZES
from bnp_dask.trajectories.job import TrajectoryJob
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS, Coefficients
from bnp_dask.trajectories.results.checks import stored_checks
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_storage.layout import Layout

N_DRAWS = 40


@dataclass(frozen=True)
class PriorDraws:
    recipe: Recipe
    ids: list[int]
    """Of the classes that have a prior of their own."""
    coefficients: np.ndarray
    """(draw, class, target, term) in the user's units. The last class stands for any other."""
    noise: list[np.ndarray]
    """By target: (class, entry), in the middle of its prior."""
    checks: xr.DataTree
    """Under one class, the checks that a fit stores are a summary of the whole cohort."""


def draw_prior(settings: TrajectorySettings, data: Any, layout: Layout) -> PriorDraws:
    job = TrajectoryJob(settings)
    with reading.scratch() as scratch, reading.in_process(reading.read(job, data, scratch, layout), scratch) as engine:
        shards = engine.cohort.shards(SHARD_SIZES)
        scan = Scan(engine, shards, settings, layout.distinct_labels)
        design = job.design(scan, job.choice(engine, scan).recipe)
        prior = job.prior(design)
        single = Ascent(engine, shards, design, prior.of_a_new_class())
        pooled = Mixture(design, single.prior_start(), Grouping.one_each(1))
        checks = build_tree(stored_checks(check_fit(single, pooled, scan)))
    rng, drawn, noise, weights = stream(settings.seed, "prior"), [], [], np.eye(prior.n_pinned + 1)
    if job.prior_run:
        weights = block_diag(Posterior.from_tree(job.prior_run.tree).weights, 1)
    for outcome, priors in zip(design.outcomes, prior.outcomes, strict=True):
        normal = priors[COEFFICIENTS]
        inner = normal.means + np.matvec(normal.roots, rng.standard_normal((N_DRAWS, *normal.means.shape)))
        drawn.append(Coefficients.at(weights @ inner).to_user(outcome.units))
        noise.append(weights @ outcome.noise({name: one.start(prior.n_pinned + 1) for name, one in priors.items()})[0])
    ids = job.prior_run.ids.tolist() if job.prior_run else list(range(1, prior.n_pinned + 1))
    return PriorDraws(design.recipe, ids, np.stack(drawn, axis=2), noise, checks)
