"""The reasons for which a night is not published unless the user accepts them."""

import math

import numpy as np

STANDARD_ERRORS = 3


def shrinkage(
    model: str, before: dict[str, tuple[int, int]], now: dict[str, tuple[int, int]], tolerance: float
) -> list[str]:
    """Sizes are each site's subjects and rows. A site that has left the study has lost them all."""
    reasons = []
    for site, sizes in before.items():
        falls = [
            f"{noun} fell from {old:,} to {new:,}"
            for noun, old, new in zip(("subjects", "rows"), sizes, now.get(site, (0, 0)), strict=True)
            if old - new > tolerance * old
        ]
        if falls:
            reasons.append(f"The data of {site} for the {model} shrank: {', and '.join(falls)}.")
    return reasons


def worse_fit(model: str, sums: np.ndarray | None, tolerance: float) -> list[str]:
    """`sums` are those of `Job.compare`. The loss must be both beyond chance and large enough to matter."""
    if sums is None or not sums[0]:
        return []
    subjects, observations, gain, squares = sums
    error = math.sqrt(max(squares - gain**2 / subjects, 0))
    if gain >= -max(STANDARD_ERRORS * error, tolerance * observations):
        return []
    return [
        f"The new {model} fit today's data worse than the last: the log density is lower by "
        f"{-gain / observations:.3g} per observation (standard error {error / observations:.2g})."
    ]
