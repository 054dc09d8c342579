"""The fields of `summary.json` that both models have. Each model's `results/schema.py` adds its own."""

from typing import Any, TypedDict


class FitSummary(TypedDict):
    """What a model must say of its fit."""

    converged: bool
    n_observations: int
    """The counts, or the visits, that the fit used."""
    cautions: list[str]


class Seconds(TypedDict):
    fit: float
    rounds: float


class RunSummary(FitSummary):
    format: int
    model: str
    n_components: int
    components: list[int]
    """Their ids, in rising order."""
    last_component_id: int
    """The highest id so far, in this run or in those that it started from."""
    n_subjects: int
    sites: dict[str, int]
    """Each site's subjects."""
    rounds: int
    resumed_from_round: int
    seconds: Seconds
    settings: dict[str, Any]
    """The fields of the model's settings."""
    layout: dict[str, Any]
    """The fields of `Layout`."""
    versions: dict[str, str]
    fingerprint: str
    """Of the data."""
    identity: str
    """The same for two fits exactly if they must give the same answer."""
