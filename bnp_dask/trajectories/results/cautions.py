"""What the user of a fit should be careful of."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.trajectories.allocation.dirichlet import Dirichlet
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.evaluation.residuals import Checks
from bnp_dask.trajectories.evaluation.separation import SLICES
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.state import Fits, Prior
from bnp_dask.trajectories.joint.fitting import JointFit
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.results.classes import Classes
from bnp_storage.labels import listed

CORRELATED = 0.05
RECURS = 0.6
"""Below this mean Jaccard index a cluster is not to be trusted (Hennig, 2007)."""
JUDGED_PER_CLASS = 20
"""A smaller site's validation is too noisy to warn about."""


def about_the_data(design: Design, scan: Scan) -> Iterator[str]:
    recipe, rows = design.recipe, scan.rows
    if rows["incomplete"]:
        names = ", ".join(name for name in recipe.formulas.predictors if rows[f"missing {name}"])
        yield f"{rows['incomplete']:,} rows were dropped for a missing predictor ({names})."
    for name, count in scan.filled.items():
        yield f"{name} is given on only some rows of {count:,} subjects, and was applied to all their visits."
    if rows["idle"]:
        yield f"Subjects with no usable row have no class from visits, and count in no figure: {rows['idle']:,}."
    if scan.set_aside:
        yield (
            f"Subjects who fit no class were left out of the estimates: {scan.set_aside:,}. Look for typing errors "
            "and codes such as 999 in the rows that `predict` gives the lowest log density."
        )
    for name, learned in recipe.learned.items():
        if (others := learned.get("others")) is not None:
            yield (
                f"In {name}, levels that fewer than {MIN_GROUP_SIZE} subjects have count as "
                f"{others or 'the nearest one'}, and so will new ones."
            )


def about_the_residuals(design: Design, checks: Checks, chosen: bool) -> Iterator[str]:
    """`chosen` says that the evidence chose the random effects."""
    for outcome, target in zip(design.outcomes, checks.targets, strict=True):
        pairs = max(target.pairs[0], 1)
        correlation = target.pairs[1] / pairs
        # Classes that have soaked up the subjects' levels leave little behind, so a small one counts.
        if not (outcome.n_effects or chosen) and correlation > max(CORRELATED, 3 * np.sqrt(2 / pairs)):
            yield (
                f"The residuals of {outcome.name} correlate within subjects ({correlation:.2f}), so some classes may "
                "only reflect each subject's own level. Pass --random auto to allow for that."
            )


def about_ties(design: Design, classes: Classes) -> Iterator[str]:
    for outcome, expected in zip(design.outcomes, classes.uncertainty.model.outcomes, strict=True):
        if RESIDUAL in expected and len(tied := classes.ids[expected[RESIDUAL].mean[0] * outcome.resolution**2 > 0.99]):
            yield (
                f"In class {listed(tied.astype(str))}, {outcome.name} has so many tied values that its residual spread "
                "is held at the least that they can show. If it is a change from baseline, fit the scores themselves."
            )


def about_the_classes(fits: Fits, prior: Prior, classes: Classes, tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    if not fits.converged[0]:
        yield "The fit was still improving slowly when it stopped, as happens when classes overlap heavily."
    if isinstance(prior.allocation, Dirichlet):
        yield "The data do not need this many classes, so a finite prior kept them all in use. Some may be copies."
    scores = tables["evidence"].set_index("classes")["log_evidence"]
    if "separation" in tables and (scores[scores.index < fits.n_classes] > scores[fits.n_classes]).any():
        yield "The evidence favours fewer classes, so these and their intervals are not reliable."
    if (pairs := tables.get("separation")) is not None:
        for verdict, same in pairs[~pairs["distinct"]].groupby("verdict"):
            named = "; ".join(
                f"{one} and {other}" for one, other in zip(same["component"], same["neighbour"], strict=True)
            )
            yield f"These classes are not distinct groups, but {'are ' * (verdict == SLICES)}{verdict}: {named}."
    if len(weak := classes.ids[tables["classes"]["recurrence"] < RECURS]):
        yield f"Class {listed(weak.astype(str))} often did not come back in half of the subjects, so do not rely on it."
    if not classes.uncertainty.identified:
        yield "Some classes can hardly be told apart, so their intervals are rough."
    if len(classes.at_prior):
        yield (
            f"In class {listed(classes.at_prior.astype(str))}, some coefficients would rest on fewer than "
            f"{MIN_GROUP_SIZE} subjects. They keep their prior, with its wide interval. --shared estimates a term "
            "from all the classes."
        )
    if (sites := tables.get("validation")) is not None:
        failed = sites["site"][~sites["holds"] & (sites["subjects"] >= JUDGED_PER_CLASS * len(classes.ids))]
        if len(failed):
            yield f"The classes learned at the other sites do not hold at: {listed(failed)}."


def about_the_refit(final: JointFit, unweighted: Grouping) -> Iterator[str]:
    if not final.converged:
        yield "The refit with weights, predictors or events was still improving slowly when it stopped."
    if final.grouping.n_classes < unweighted.n_classes:
        yield (
            f"The sample shows {unweighted.n_classes} distinct classes, and under the weights they form "
            f"{final.grouping.n_classes}. The table of counts is of the sample."
        )
