"""The reasons for which a night is not published unless the user accepts them."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np

from bnp_storage.labels import listed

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


def disappearance(model: str, site: str, lost: int, before: int, tolerance: float) -> list[str]:
    if lost <= math.ceil(tolerance * before):
        return []
    return [
        f"Of the {before:,} subjects of {site} in the {model}, {lost:,} are no longer in its export (`gates.gone`)."
    ]


def staleness(site: str, kind: str, saved: datetime | None, most_days: float) -> list[str]:
    if saved is None or (days := (datetime.now(UTC) - saved) / timedelta(days=1)) <= most_days:
        return []
    return [
        f"The newest file of `sites.{site}.{kind}` is {days:.1f} days old, and `gates.max_age_days` is {most_days:g}."
    ]


def task_changes(site: str, vanished: list[str], unlisted: list[str]) -> list[str]:
    """Either is how a renamed task shows, which would have children start again what they have mastered."""
    reasons = []
    if vanished:
        reasons.append(f"At {site}, most children no longer have these tasks: {listed(vanished, 5)}.")
    if unlisted:
        reasons.append(f"{site} has tasks that the syllabus lacks: {listed(unlisted, 5)}.")
    remedy = "If a task was renamed, add its other name to the syllabus's `aliases`."
    return [" ".join([*reasons, remedy])] if reasons else []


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
