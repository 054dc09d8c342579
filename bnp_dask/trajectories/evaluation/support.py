"""How many of a class's subjects stand behind each coefficient. One that rests on a few would describe them."""

import re
from dataclasses import replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.privacy import is_few
from bnp_dask.trajectories.design.indicators import used_terms
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.local_step import responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.base import of_classes
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS


def count_support(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """(2, class, term): the subjects for whom a term is not zero, and those at the reference level of its category."""
    x, starts = used_terms(resident, design.recipe)
    factors = np.array([re.sub(r"\[.*?\]", "", term) for term in design.terms])
    at_reference = x @ (factors[:, None] == factors) != 1
    responsibilities = responsibilities_of(statistics_of(resident, design), design, model)[0]
    return np.array([responsibilities.T @ np.logical_or.reduceat(rows, starts) for rows in (x != 0, at_reference)])


def thin_terms(ascent: Ascent, model: Expectations) -> np.ndarray:
    """(class, term). A term that nobody in a class has just keeps its prior."""
    support = ascent.engine.total(count_support, ascent.shards, ascent.design, model)
    return np.asarray((is_few(support) & (support >= 0.5)).any(axis=0) & ~ascent.design.outcomes[0].shared)


def withhold(uncertainty: Uncertainty, thin: np.ndarray, ascent: Ascent) -> Uncertainty:
    """Put each thin coefficient back to its prior, and move the class's others so that its fit changes least.

    That is the normal's conditional mean: w + C[:, j] (prior mean - w[j]) / C[j, j].
    """
    model, root = uncertainty.model, uncertainty.root.copy()
    change = np.zeros((1, *root.shape[:2]))
    by_outcome = zip(ascent.design.outcomes, ascent.prior.outcomes, model.outcomes, model.layout.places, strict=True)
    for outcome, priors, expected, places in by_outcome:
        prior, at = priors[COEFFICIENTS], places[COEFFICIENTS]
        for k in np.flatnonzero(thin.any(axis=1)).tolist():
            terms, own = outcome.units.fixed.to_user[thin[k]], of_classes(prior.roots, k + 1)[k, :, : prior.n_own]
            spread = own @ np.linalg.pinv(own) @ root[k, at]  # Only the class's own part, so that shared ones stay.
            gain = spread @ np.linalg.pinv(terms @ spread) @ terms
            change[0, k, at] = gain @ (of_classes(prior.means, k + 1)[k] - expected[COEFFICIENTS].mean[0, k])
            root[k, at] -= gain @ root[k, at]
            root = np.pad(root, ((0, 0), (0, 0), (0, prior.n_own)))
            root[k, at, -prior.n_own :] = gain @ own
    return replace(uncertainty, model=model.moved(change), root=root)
