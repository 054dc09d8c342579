"""Subjects who fit no class end up in one of their own, whose curve would describe them. They are set aside."""

from dataclasses import dataclass

import numpy as np

from bnp_dask.privacy import is_few
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.inference.local_step import membership_of
from bnp_dask.trajectories.inference.state import Expectations, Fits
from bnp_storage.stores.block import Block


@dataclass(frozen=True)
class OutlierRule:
    """A rule and not a list, so that the centre never learns who they are."""

    design: Design
    model: Expectations
    classes: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        return np.isin(membership_of(block, self.design, self.model).argmax(axis=1), self.classes)


def find_outliers(design: Design, fits: Fits) -> OutlierRule | None:
    """A class with a prior of its own stays, and without its few subjects it keeps that prior."""
    counts = fits.totals.counts[0]
    classes = np.flatnonzero(is_few(counts) & (counts >= 0.5))
    return OutlierRule(design, fits.expected, classes) if len(classes) else None
