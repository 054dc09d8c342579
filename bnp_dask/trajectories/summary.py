"""What `summary.json` says of a fit, and what its user should be careful of."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.runs import FEW
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.state import Fits
from bnp_dask.trajectories.survey import Survey
from bnp_storage.labels import listed

CORRELATED = 0.05
JUDGED_PER_CLASS = 20
"""A smaller site's validation is too noisy to warn about."""


def summarise(ascent: Ascent, fits: Fits, criteria: dict[str, float], survey: Survey) -> dict[str, Any]:
    recipe, rows = ascent.design.recipe, survey.rows
    missing = {name: rows[f"missing {name}"] for name in recipe.formulas.predictors if rows[f"missing {name}"]}
    return {
        "converged": bool(fits.converged[0]),
        "n_observations": rows["used"],
        "elbo": criteria["elbo"],
        "log_likelihood": criteria["log_likelihood"],
        "alpha": ascent.prior.alpha,
        "targets": {name: "binary" if name in recipe.binary else "continuous" for name in recipe.targets},
        "counts_as_one": {name: values[1] for name, values in recipe.binary.items()},
        "observed": dict(zip(recipe.targets, ascent.design.observed.astype(int).tolist(), strict=True)),
        "dropped_rows": {"missing_predictor": rows["incomplete"], "no_target": rows["empty"], "by_predictor": missing},
        "subjects_without_data": rows["idle"],
        "subjects_set_aside": survey.set_aside,
        "diagnostics": {name: criteria[name] for name in ("bic", "icl", "waic", "waic_se", "entropy", "parameters")},
    }


def cautions_of(
    ascent: Ascent,
    fits: Fits,
    identified: bool,
    survey: Survey,
    tables: dict[str, pd.DataFrame],
    checks: xr.Dataset,
    withheld: np.ndarray,
) -> list[str]:
    recipe, rows, cautions = ascent.design.recipe, survey.rows, []
    if rows["incomplete"]:
        names = ", ".join(name for name in recipe.formulas.predictors if rows[f"missing {name}"])
        cautions.append(f"{rows['incomplete']:,} rows were dropped for a missing predictor ({names}).")
    if rows["idle"]:
        cautions.append(f"{rows['idle']:,} subjects have no usable row, so they have no class and count in no figure.")
    if survey.set_aside:
        cautions.append(
            f"Subjects who fit no class were left out of the estimates: {survey.set_aside:,}. Look for typing errors "
            "and codes such as 999 in the rows that `predict` gives the lowest log density."
        )
    if not recipe.random:
        for name, correlation, pairs in zip(
            recipe.targets[: recipe.n_continuous],
            checks["correlation"].to_numpy(),
            checks["pairs"].to_numpy(),
            strict=False,
        ):
            # Classes that have soaked up the subjects' levels leave little behind, so a small one counts.
            if correlation > max(CORRELATED, 3 * np.sqrt(2 / max(pairs, 1))):
                flag = f"1 + {checks.attrs['time']}" if checks.attrs["time"] else "1"
                cautions.append(
                    f"The residuals of {name} correlate within subjects ({correlation:.2f}), so some classes may only "
                    f'reflect each subject\'s own level. Pass --random "{flag}" to allow for that.'
                )
    if not fits.converged[0]:
        cautions.append("The fit was still improving slowly when it stopped, as happens when classes overlap heavily.")
    if ascent.prior.finite:
        cautions.append(
            "The data do not need this many classes, so a finite prior kept them all in use. Some may be copies."
        )
    elbo = tables["evidence"].set_index("classes")["elbo"]
    if (elbo[elbo.index < fits.n_classes] > elbo[fits.n_classes]).any():
        cautions.append("The evidence favours fewer classes, so these and their intervals are not reliable.")
    if not identified:
        cautions.append("Some classes can hardly be told apart, so their intervals are rough.")
    if len(withheld):
        cautions.append(
            f"In class {listed(withheld.astype(str))}, some coefficients would rest on fewer than {FEW} subjects. They "
            "keep their prior, with its wide interval. --shared estimates a term from all the classes together."
        )
    for name, learned in recipe.learned.items():
        if (others := learned.get("others")) is not None:
            cautions.append(
                f"In {name}, levels that fewer than {FEW} subjects have count as {others or 'the nearest one'}, "
                "and so will new ones."
            )
    if (sites := tables.get("validation")) is not None:
        failed = sites["site"][~sites["holds"] & (sites["subjects"] >= JUDGED_PER_CLASS * fits.n_classes)]
        if len(failed):
            cautions.append(f"The classes learned at the other sites do not hold at: {listed(failed)}.")
    return cautions
