"""From the chosen fit's bands to its classes, named and in order, with their uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bnp_dask.trajectories.evaluation import pooling, support
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.state import Fits, map_parameters
from bnp_dask.trajectories.results.posterior import Posterior

Namer = Callable[[Ascent, Mixture, np.ndarray], np.ndarray]
"""Gives each class its id, from their sizes."""


@dataclass(frozen=True)
class Classes:
    """In the order of their ids."""

    ids: np.ndarray
    grouping: Grouping
    """Of the fit's bands, which the posterior has in another order."""
    order: np.ndarray
    """Each one's place among the fit's classes."""
    posterior: Posterior
    uncertainty: Uncertainty
    at_prior: np.ndarray
    """The ids of those in which a coefficient was put back to its prior."""


def name_classes(
    ascent: Ascent, fits: Fits, bands: Uncertainty, grouping: Grouping, has_indicators: bool, name: Namer
) -> Classes:
    design, counts, at_prior = ascent.design, fits.factors.counts[0], np.zeros(fits.n_classes, bool)
    if fits.n_classes > 1 and has_indicators:
        found = support.measure_support(ascent, bands.model, grouping)
        bands, at_prior = support.withhold(bands, found, ascent), np.asarray(found.at_prior.any(axis=1))
    ids = name(ascent, Mixture(design, fits.expected, grouping), grouping.total(counts))
    by_id = np.argsort(ids)
    grouping, ids = Grouping(np.argsort(by_id)[grouping.classes]), ids[by_id]
    uncertainty, order = pooling.of_classes(design, bands, grouping), np.lexsort((-counts, grouping.classes))
    outcomes = map_parameters(lambda m, point: m.replace(mean=point.mean), fits.expected.outcomes, bands.model.outcomes)
    if design.joint:
        joint = replace(design.joint, classes=grouping.classes[order], entries=design.joint.entries[by_id])
        design = replace(design, joint=joint.under(fits.expected.log_shares[0, order]))
    posterior = Posterior(
        design.unscreened,
        fits.expected.replace(outcomes=outcomes).with_classes(order),
        counts[order],
        bands.with_classes(order).covariances,
        map_parameters(lambda p, f: p.strength(f, len(order))[order], ascent.prior.outcomes, fits.factors.outcomes),
        Grouping(grouping.classes[order]),
        uncertainty.covariances,
    )
    return Classes(ids, grouping, by_id, posterior, uncertainty, np.unique(ids[grouping.classes[at_prior]]))
