"""What `summary.json` says of a fit."""

import numpy as np
import xarray as xr

from bnp_dask.patterns.evaluation.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.intake import Intake
from bnp_dask.patterns.model.priors import Priors
from bnp_dask.patterns.results import schema
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.labels import listed

ABSURD = 60
"""A count of this many times its task's typical one may be a typing error."""


def _covers(state: FitState, diagnostics: Diagnostics) -> str:
    chains = len(diagnostics.trace)
    covers = f"{chains} chain{'s' * (chains > 1)} of {diagnostics.sweeps} sweeps on "
    covers += f"a sample of {diagnostics.n_subjects:,} children" if state.whole else "every child"
    if diagnostics.inherited:
        covers = f"an earlier fit that this one started from, with {covers}"
    if state.whole:
        covers += f"; the {state.sweeps} later sweeps of the whole cohort are too few to diagnose"
    return covers


def _cautions(diagnostics: Diagnostics, intake: Intake) -> list[str]:
    (r_hat, ess), names, tasks = diagnostics.worst, intake.encoding.tasks, intake.tasks
    cautions = list(intake.encoding.covariates.cautions())
    if not diagnostics.converged:
        cautions.append(
            f"{schema.UNSETTLED} (worst R-hat {r_hat:.2f}, least effective sample size {ess:.0f}; "
            f"convergence needs at most {MAX_R_HAT} and at least {MIN_ESS}). Forecasts and intervals "
            "take in them all. That a pattern recurs does not rest on them, but read its prevalence as approximate."
        )
    if intake.rare_tasks:
        cautions.append(
            f"Tasks that fewer than {MIN_GROUP_SIZE} children have are left out of the fit, and "
            f"have no forecast: {intake.rare_tasks:,}."
        )
    highest = ((tasks.octaves > 0) * 2.0 ** np.arange(tasks.octaves.shape[1])).max(axis=1) / 2
    if len(absurd := np.array(names)[highest > ABSURD * (tasks.typical + 1)]):
        cautions.append(
            "Counts that dwarf all the others were taken as long struggles. "
            f"Look for typing errors in: {listed(absurd, 5)}."
        )
    return cautions


def summarise(
    state: FitState, tree: xr.DataTree, priors: Priors, intake: Intake, chains_ran_at: int
) -> schema.Findings:
    diagnostics = state.diagnostics
    assert diagnostics is not None
    r_hat, ess = diagnostics.worst
    return {
        "converged": diagnostics.converged,
        "diagnostics": {
            "r_hat": r_hat,
            "ess": ess,
            "covers": _covers(state, diagnostics),
            "inherited": diagnostics.inherited,
            "sweeps": diagnostics.sweeps,
            "halves": state.n_halves,
            "patterns_in_a_draw": float(np.median(diagnostics.trace[..., 1])),
            "stability": schema.STABILITY.read(tree).tolist(),
            "log_density": schema.HELD_OUT_LOG_DENSITY.read(tree),
            "coverage_90": float(schema.COVERED.labelled(tree).sel(coverage=0.9)),
        },
        "rare_tasks": intake.rare_tasks,
        "priors": {name: {"median": median, "spread": spread} for name, (median, spread) in priors.hyper.items()},
        "cautions": _cautions(diagnostics, intake),
        "n_tasks": len(intake.encoding.tasks),
        "n_observations": int(intake.tasks.observed.sum()),
        "floor": intake.encoding.floor,
        "chains_ran_at": chains_ran_at,
    }
