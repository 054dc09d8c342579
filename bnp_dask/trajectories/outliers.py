"""A subject who fits no class ends up with one of their own, whose curve would describe them. They are set aside."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.runs import FEW
from bnp_dask.trajectories import centre, local
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import LONE, Expectations, Fits
from bnp_storage.block import Block

WILD = 30
"""A few subjects whose residuals spread this many times as far as the largest class's share only an error."""


@dataclass(frozen=True)
class Loners:
    """A rule and not a list, so that the centre never learns who they are."""

    design: Design
    model: Expectations
    classes: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        statistics = local.reduce_block(block, self.design)
        return np.isin(local.chances_of(statistics, self.model)[0].argmax(axis=1), self.classes)


def find_loners(ascent: Ascent, fits: Fits) -> Loners | None:
    """A class with a prior of its own stays, however small."""
    counts, variances = fits.totals.counts[0], (fits.factors.rates / fits.factors.shapes)[0]
    wild = (variances > WILD**2 * variances[counts.argmax()]).any(axis=1)
    alone = (counts < LONE) | (wild & (counts < FEW))
    if alone.all() or not alone[ascent.prior.n_pinned :].any():
        return None
    classes = ascent.prior.n_pinned + np.flatnonzero(alone[ascent.prior.n_pinned :])
    return Loners(ascent.design, centre.expectations(fits.factors, ascent.prior), classes)
