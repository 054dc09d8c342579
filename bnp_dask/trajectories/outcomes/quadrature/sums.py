"""From what `subjects` found in its lanes to the subjects' scores and their sums, compiled."""

from typing import Any

import numpy as np

from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.strips import STRIP, add_product, add_weighted, fill
from bnp_dask.trajectories.outcomes.quadrature.slabs import Found


@kernel
def add_scores(
    found: Found,
    constant: np.ndarray,
    doubt: np.ndarray,
    noise_doubt: np.ndarray,
    lanes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """The log likelihood, less half of tr(doubt gram) and of s' noise_doubt s, where s is the slope in the noise."""
    spare = np.zeros((2, STRIP))
    for strip in range(len(scores)):
        for row in range(len(constant)):
            slopes = found.noise_slopes[strip, row]
            fill(spare, 0, -2 * constant[row])
            add_product(spare, 0, doubt[row], found.gram[strip, row], 0)
            for entry in range(len(slopes)):
                fill(spare, 1, 0.0)
                add_product(spare, 1, noise_doubt[row, entry], slopes, 0)
                for j in range(STRIP):
                    spare[0, j] += spare[1, j] * slopes[entry, j]
            for j in range(STRIP):
                lane = lanes[strip, j]
                scores[strip, row, j] += found.likelihood[strip, row, 0, lane] - spare[0, lane] / 2


@kernel
def add_sums(found: Found, sizes: np.ndarray, lanes: np.ndarray, responsibilities: np.ndarray, sums: Any) -> None:
    spare = np.zeros((2, STRIP))
    for strip in range(len(lanes)):
        for row in range(len(sums.slopes)):
            for j in range(STRIP):
                spare[0, lanes[strip, j]] = responsibilities[strip, row, j]
            slopes = found.noise_slopes[strip, row]
            add_weighted(sums.slopes[row], found.slopes[strip, row], 0, spare, 0)
            add_weighted(sums.noise_slopes[row], slopes, 0, spare, 0)
            add_weighted(sums.gram[row], found.gram[strip, row], 0, spare, 0)
            add_weighted(sums.squares[row], found.squares[strip, row], 0, spare, 0)
            add_weighted(sums.visits[row], sizes, strip, spare, 0)
            size = len(slopes)
            for entry in range(size):
                for j in range(STRIP):
                    spare[1, j] = spare[0, j] * slopes[entry, j]
                add_weighted(sums.noise_products[row, entry * size : (entry + 1) * size], slopes, 0, spare, 1)
