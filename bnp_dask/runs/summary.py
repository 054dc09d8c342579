"""The fields of `summary.json` that both models have. Each model's `results/schema.py` adds its own."""

from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from bnp_dask.models import MODELS, Model

if TYPE_CHECKING:
    import xarray as xr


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
    unmatched: dict[str, int]
    """Subjects who are `not_listed` in the table of subjects, and those who are there `without_rows`."""
    dates: dict[str, str | None]
    """The day on which the newest file of `data` was saved, if they came from files, and the day it was `fitted`."""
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


def summary_in(tree: xr.DataTree) -> RunSummary:
    return tree.attrs["summary"]


def model_of(tree: xr.DataTree) -> Model:
    return MODELS[summary_in(tree)["model"]]


class Overview(Protocol):
    """What a model's `results/overview.py` tells of a stored run, without loading the model's libraries."""

    def convergence_note(self, tree: xr.DataTree) -> str:
        """What follows the word "converged", if anything."""

    def remarks(self, tree: xr.DataTree) -> list[str]:
        """What a reader of the printed tables must know."""

    def named_levels(self, tree: xr.DataTree) -> set[str]:
        """The data's own labels that the model holds."""
