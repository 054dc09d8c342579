"""How many subjects stand behind each coefficient. One that rests on a few would describe them."""

import re
from dataclasses import replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.privacy import is_few
from bnp_dask.trajectories import centre, local
from bnp_dask.trajectories.centre import Prior
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.information import places
from bnp_dask.trajectories.state import Expectations
from bnp_dask.trajectories.survey import used_terms
from bnp_dask.trajectories.uncertainty import Uncertainty


def count_support(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """(2, class, term): the subjects for whom a term is not zero, and those at the reference level of its category."""
    x, owners = used_terms(resident, design.recipe)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    factors = np.array([re.sub(r"\[.*?\]", "", term) for term in design.terms])
    at_reference = x @ (factors[:, None] == factors) != 1
    chances = local.chances_of(local.statistics_of(resident, design), model)[0]
    return np.array([chances.T @ np.logical_or.reduceat(rows, starts) for rows in (x != 0, at_reference)])


def thin_terms(support: np.ndarray, design: Design) -> np.ndarray:
    """(class, term). A term that nobody in a class has just keeps its prior."""
    return np.asarray((is_few(support) & (support >= 0.5)).any(axis=0) & ~design.shared)


def withhold(uncertainty: Uncertainty, thin: np.ndarray, design: Design, prior: Prior) -> Uncertainty:
    """Put each thin coefficient back to its prior, and move the class's others so that its fit changes least.

    That is the normal's conditional mean: w + C[:, j] (prior mean - w[j]) / C[j, j].
    """
    n_classes, coefficients = len(thin), places(uncertainty.model)[0]
    means, root, whitened = uncertainty.model.means.copy(), uncertainty.root.copy(), uncertainty.factors.whitened.copy()
    prior_means, prior_roots = prior.of_classes("means", n_classes), prior.of_classes("roots", n_classes)
    for k, d in np.argwhere(thin.any(axis=1)[:, None].repeat(len(coefficients), axis=1)):
        terms, own = design.to_user[thin[k]], prior_roots[k, d, :, : prior.n_own]
        rows = root[k, coefficients[d]]
        # Only the class's own parameters move, so that the shared ones stay shared.
        spread = own @ np.linalg.pinv(own) @ rows
        gain = spread @ np.linalg.pinv(terms @ spread)
        shift = gain @ terms @ (prior_means[k, d] - means[0, k, d])
        means[0, k, d] += shift
        whitened[0, k, d, : prior.n_own] += np.linalg.pinv(own) @ shift
        root[k, coefficients[d]] = rows - gain @ terms @ rows
        root = np.pad(root, ((0, 0), (0, 0), (0, prior.n_own)))
        root[k, coefficients[d], -prior.n_own :] = gain @ terms @ own
    factors = uncertainty.factors.but(whitened=whitened)
    return replace(uncertainty, factors=factors, model=centre.at_means(factors, prior), root=root)
