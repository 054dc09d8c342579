"""Subjects who fit no class end up in one of their own, whose curve would describe them. They are set aside."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.privacy import is_few
from bnp_dask.trajectories import centre, local
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import Expectations, Fits
from bnp_storage.block import Block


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
    """A class with a prior of its own stays, and without its few subjects it keeps that prior."""
    counts = fits.totals.counts[0]
    classes = np.flatnonzero(is_few(counts) & (counts >= 0.5))
    return Loners(ascent.design, centre.expectations(fits.factors, ascent.prior), classes) if len(classes) else None
