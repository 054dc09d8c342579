"""How many of a band's subjects stand behind each coefficient. One that rests on a few would describe them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.privacy import is_few
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.base import of_classes
from bnp_dask.trajectories.parameters.coefficients import COEFFICIENTS


def count_support(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """(2, band, term): the subjects for whom a term is not zero, and those at the reference level of its category."""
    x, starts = design.recipe.used_terms(resident)
    factors = np.array([re.sub(r"\[.*?\]", "", term) for term in design.terms])
    at_reference = x @ (factors[:, None] == factors) != 1
    responsibilities = responsibilities_of(statistics_of(resident, design), design, model)[0]
    return np.array([responsibilities.T @ np.logical_or.reduceat(rows, starts) for rows in (x != 0, at_reference)])


@dataclass(frozen=True)
class Support:
    withheld: np.ndarray
    """(band, term)"""
    donors: np.ndarray
    """(band, term, band): the weights of the class's other bands that have enough subjects for a term."""

    @property
    def at_prior(self) -> np.ndarray:
        return self.withheld & ~self.donors.any(axis=-1)


def measure_support(ascent: Ascent, model: Expectations, grouping: Grouping) -> Support:
    """A term that nobody in a class has just keeps its prior."""
    subjects = ascent.engine.total(count_support, ascent.shards, ascent.design, model)
    own = ~ascent.design.outcomes[0].shared
    thin, absent = (is_few(subjects) & (subjects >= 0.5)).any(axis=0) & own, (subjects[0] < 0.5) & own
    donors = (grouping.indicator @ grouping.indicator.T)[:, None] * (subjects[0] * ~(thin | absent)).T
    donors /= np.maximum(donors.sum(axis=-1, keepdims=True), 1e-300)
    return Support(thin | absent & donors.any(axis=-1), donors)


def withhold(uncertainty: Uncertainty, support: Support, ascent: Ascent) -> Uncertainty:
    """Give each withheld coefficient its donors' value or its prior's, and move the band's others to suit.

    That is the normal's conditional mean: w + C[:, j] (value - w[j]) / C[j, j].
    """
    model, before, root = uncertainty.model, uncertainty.root, uncertainty.root.copy()
    change = np.zeros((1, *root.shape[:2]))
    by_outcome = zip(ascent.design.outcomes, ascent.prior.outcomes, model.outcomes, model.layout.places, strict=True)
    for outcome, priors, expected, places in by_outcome:
        prior, at, means = priors[COEFFICIENTS], places[COEFFICIENTS], expected[COEFFICIENTS].mean[0]
        for k in np.flatnonzero(support.withheld.any(axis=1)).tolist():
            chosen, own = support.withheld[k], of_classes(prior.roots, k + 1)[k, :, : prior.n_own]
            terms, donors = outcome.units.fixed.to_user[chosen], support.donors[k, chosen]
            at_prior = terms * support.at_prior[k, chosen, None]
            spread = own @ np.linalg.pinv(own) @ before[k, at]  # Only the band's own part, so that shared ones stay.
            gain = spread @ np.linalg.pinv(terms @ spread)
            values = np.vecdot(donors @ means, terms) + at_prior @ of_classes(prior.means, k + 1)[k]
            change[0, k, at] = gain @ (values - terms @ means[k])
            borrowed = np.einsum("tb,tp,bpf->tf", donors, terms, before[:, at])
            root[k, at, : before.shape[-1]] += gain @ (borrowed - terms @ before[k, at])
            root = np.pad(root, ((0, 0), (0, 0), (0, prior.n_own)))
            root[k, at, -prior.n_own :] = gain @ at_prior @ own
    return replace(uncertainty, model=model.moved(change), root=root)
