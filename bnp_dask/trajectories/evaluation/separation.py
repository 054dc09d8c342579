"""Whether the classes of a count that the user fixed are distinct groups, slices of one, or differ only in noise."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree

from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.precision import RESIDUAL

DISTINCT, SLICES, NOISE = "distinct", "slices of a continuum", "differ only in noise"
SAME_CURVE = 1.0
"""In standard deviations of a subject."""
OTHER_NOISE = 1.25
"""A ratio of residual spreads."""


def noise_ratios(model: Expectations) -> np.ndarray:
    """(class, class): the larger residual spread over the smaller, in the outcome where they differ most."""
    precisions = [own[RESIDUAL].mean[0] for own in model.outcomes if RESIDUAL in own]
    logs = np.log(precisions).reshape(-1, model.n_classes) / 2
    return np.exp(np.abs(logs[:, :, None] - logs[:, None]).max(axis=0, initial=0))


def separation_table(density: Density, groups: np.ndarray, model: Expectations, ids: np.ndarray) -> pd.DataFrame:
    """A row for each pair of neighbours, which are the edges of the shortest tree through all the classes.

    `groups` gives each class's mode.
    """
    distances = np.array([[density.distance(j, k) for k in range(len(ids))] for j in range(len(ids))])
    ratios, rows = noise_ratios(model), []
    for j, k in zip(*minimum_spanning_tree(np.triu(distances + 1, 1)).nonzero(), strict=True):
        is_noise = distances[j, k] < SAME_CURVE and ratios[j, k] > OTHER_NOISE
        verdict = DISTINCT if groups[j] != groups[k] else NOISE if is_noise else SLICES
        rows.append((*sorted(ids[[j, k]]), verdict == DISTINCT, verdict, distances[j, k], ratios[j, k]))
    return pd.DataFrame(
        sorted(rows), columns=["component", "neighbour", "distinct", "verdict", "distance", "noise_ratio"]
    )
