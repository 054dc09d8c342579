"""Sums over each subject's visits, compiled."""

import numpy as np

from bnp_dask.compiled import kernel
from bnp_dask.trajectories.kernels import packed


@kernel
def sum_visits(
    offsets: np.ndarray, x: np.ndarray, z: np.ndarray, y: np.ndarray, n_continuous: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features, Z'Z and Z'[X y] of `Statistics`."""
    n, terms, size = len(offsets) - 1, x.shape[1], z.shape[1]
    width = (terms + 1) * (terms + 2) // 2 + 1
    features = np.zeros((n_continuous * width + (y.shape[1] - n_continuous) * terms, n))
    zz, zx = np.zeros((n_continuous, size * (size + 1) // 2, n)), np.zeros((n_continuous, size, terms + 1, n))
    both, own = np.zeros(terms + 1), np.zeros(len(features))
    for subject in range(n):
        for visit in range(offsets[subject], offsets[subject + 1]):
            for a in range(terms):
                both[a] = x[visit, a]
            for d in range(y.shape[1]):
                both[terms] = y[visit, d]
                if np.isnan(both[terms]):
                    continue
                if d >= n_continuous:
                    for a in range(terms):
                        own[n_continuous * width + (d - n_continuous) * terms + a] += both[a] * (both[terms] - 0.5)
                    continue
                own[(d + 1) * width - 1] += 1
                for a in range(terms + 1):
                    for b in range(a, terms + 1):
                        own[d * width + packed(a, b, terms + 1)] += both[a] * both[b]
                for a in range(size):
                    for b in range(a, size):
                        zz[d, packed(a, b, size), subject] += z[visit, a] * z[visit, b]
                    for b in range(terms + 1):
                        zx[d, a, b, subject] += z[visit, a] * both[b]
        for f in range(len(own)):
            features[f, subject], own[f] = own[f], 0.0
    return features, zz, zx
