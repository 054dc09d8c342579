"""A class's own figures: the averages over its bands, with intervals that allow for how those trade off."""

import numpy as np

from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.state import Expectations

STEP = 1e-5
"""Of a standard deviation."""
AT_ONCE = 256


def pooled(design: Design, bands: Expectations, grouping: Grouping) -> Expectations:
    """From models at points."""
    shares = np.exp(bands.log_shares)
    by_outcome = zip(design.outcomes, bands.outcomes, strict=True)
    outcomes = tuple(outcome.pooled(expected, grouping.weights(shares)) for outcome, expected in by_outcome)
    return Expectations(np.log(grouping.total(shares)), outcomes)


def of_classes(design: Design, bands: Uncertainty, grouping: Grouping) -> Uncertainty:
    """By the delta method. Overlapping bands can trade subjects freely, which to first order leaves their average."""
    if grouping.is_one_each:
        return bands.with_classes(np.argsort(grouping.classes))
    centre, steps = pooled(design, bands.model, grouping), STEP * bands.root.transpose(2, 0, 1)
    batches = np.split(steps, range(AT_ONCE, len(steps), AT_ONCE))
    changes = [centre.change_to(pooled(design, bands.model.moved(batch), grouping)) for batch in batches]
    return Uncertainty(centre, np.concatenate(changes).transpose(1, 2, 0) / STEP, identified=True)
