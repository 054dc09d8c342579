"""Measuring a finished fit: children, subgroups, checks, and what `summary.json` says."""

from typing import Any

import numpy as np
import xarray as xr

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import PACKED, Cohort, Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.patterns.evaluation import checks as assessment
from bnp_dask.patterns.evaluation.diagnostics import MAX_R_HAT, MIN_ESS
from bnp_dask.patterns.evaluation.subgroups import Subgroups
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.model.state import Tasks
from bnp_dask.patterns.results.posterior import Posterior
from bnp_dask.patterns.search.schedule import Course
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.labels import listed

SKEWED = 20


def checking_sample(cohort: Cohort) -> list[Shard]:
    return cohort.shards(
        (256, 8192), max(300, assessment.CHECKED_CELLS * cohort.n_subjects // cohort.n_rows), pack=True
    )


def assess(
    engine: Engine, shards: list[Shard], posterior: Posterior, seed: int
) -> tuple[Subgroups, dict[str, xr.Dataset]]:
    (by_site,) = engine.by_site(assessment.assign_children, shards, [(posterior, seed)])
    counts = add_all(list(by_site.values())).combinations
    subgroups = Subgroups.common(counts)
    sizes = engine.total(assessment.size_subgroups, shards, subgroups)
    checks = engine.total(assessment.check_forecasts, checking_sample(engine.cohort), posterior)
    exact = [counts[bytes(combination.astype(np.uint8))] for combination in subgroups.combinations]
    cells = max(checks.cells, 1)
    shown = {name: size for name, site in by_site.items() if (size := site.combinations.total()) >= MIN_GROUP_SIZE}
    shares = np.reshape(
        [by_site[name].chances / size for name, size in shown.items()], (len(shown), posterior.columns.shape[1])
    )
    return subgroups, {
        "subgroups": xr.Dataset(
            {
                "combinations": (("subgroup", "component"), subgroups.combinations),
                "size": ("subgroup", sizes),
                "exact": ("subgroup", exact),
            }
        ),
        "sites": xr.Dataset({"shares": (("site", "component"), shares)}, {"site": np.array(list(shown), object)}),
        "checks": xr.Dataset(
            {
                "covered": ("coverage", checks.covered / cells),
                "bins": (("sum", "band"), checks.bins[:, checks.bins[0] >= 20]),
            },
            {"coverage": list(assessment.COVERAGES)},
            {"cells": checks.cells, "log_density": checks.log_density / cells},
        ),
    }


def tasks_node(by_site: dict[str, Tasks]) -> xr.Dataset:
    """A site of very few children is counted only together with others of its kind."""
    few = [tasks for tasks in by_site.values() if tasks.n_subjects < MIN_GROUP_SIZE]
    by_site = {site: tasks for site, tasks in by_site.items() if tasks.n_subjects >= MIN_GROUP_SIZE}
    if few and (add_all(few).n_subjects >= MIN_GROUP_SIZE or not by_site):
        by_site[PACKED] = add_all(few)
    counted = {
        name: (("site", "task"), [getattr(t, name) for t in by_site.values()]) for name in ("observed", "in_progress")
    }
    return xr.Dataset(
        counted | {"subjects": (("site",), [t.n_subjects for t in by_site.values()])},
        {"site": np.array(list(by_site), object)},
    )


def summarise(
    course: Course, tree: xr.DataTree, priors: Priors, tasks: Tasks, names: list[str], absurd: np.ndarray, n_rare: int
) -> dict[str, Any]:
    verdict = course.verdict
    assert verdict is not None
    (r_hat, ess), chains = verdict.worst, len(verdict.trace)
    covers = f"{chains} chain{'s' * (chains > 1)} of {verdict.sweeps} sweeps on "
    covers += f"a sample of {verdict.n_subjects:,} children" if course.whole else "every child"
    if verdict.inherited:
        covers = f"an earlier fit that this one started from, with {covers}"
    if course.whole:
        covers += f"; the {course.sweeps} later sweeps of the whole cohort are too few to diagnose"
    cautions = []
    if not verdict.converged:
        cautions.append(
            f"The chains do not fully agree (worst R-hat {r_hat:.2f}, least effective sample size {ess:.0f}; "
            f"convergence needs at most {MAX_R_HAT} and at least {MIN_ESS}). Forecasts average over them all, "
            "but read the patterns' sizes and intervals as approximate."
        )
    if n_rare:
        cautions.append(
            f"Tasks that fewer than {MIN_GROUP_SIZE} children have are left out of the fit, and have no forecast: {n_rare:,}."
        )
    if absurd.any():
        cautions.append(
            "Counts that dwarf all the others were taken as merely high. "
            f"Look for typing errors in: {listed(np.array(names)[absurd > 0], 5)}."
        )
    if skewed := [name for name, ratio in zip(names, tasks.means / tasks.typical, strict=True) if ratio > SKEWED]:
        cautions.append(
            f"Some counts dwarf all the others in: {listed(skewed, 5)}. They inflate the forecasts of those tasks "
            "for every child, so check that they are not typing errors."
        )
    if chains == 1:
        cautions.append("With one chain, nothing shows whether a pattern would recur.")
    return {
        "converged": verdict.converged,
        "diagnostics": {
            "r_hat": r_hat,
            "ess": ess,
            "covers": covers,
            "inherited": verdict.inherited,
            "sweeps": verdict.sweeps,
            "patterns_in_a_draw": float(np.median(verdict.trace[..., 1])),
            "stability": tree["components"]["stability"].to_numpy().tolist(),
            "log_density": tree["checks"].attrs["log_density"],
            "coverage_90": float(tree["checks"]["covered"].sel(coverage=0.9)),
        },
        "rare_tasks": n_rare,
        "counts_capped": int(absurd.sum()),
        "priors": {name: {"median": median, "spread": spread} for name, (median, spread) in priors.hyper.items()},
        "cautions": cautions,
    }
