"""A finished run folder, read lazily."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bnp_dask.runs import swap
from bnp_dask.runs.migrations import upgrade_summary, upgrade_tree
from bnp_dask.runs.per_subject import SubjectTables
from bnp_dask.runs.summary import RunSummary, summary_in
from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.io.locks import locked
from bnp_storage.layout import Layout
from bnp_storage.stores import checked
from bnp_storage.stores.ragged import Ragged

if TYPE_CHECKING:
    import xarray as xr

SUMMARY, MODEL, SUBJECTS = swap.SUMMARY, "model.zarr", "subjects.zarr"
REPORT = "report.html"
INTERVAL = (0.05, 0.95)
"""The levels of a forecast's bounds."""


def is_run(address: files.Address) -> bool:
    return is_finished(address) or is_model(address)


def has_summary(address: files.Address) -> bool:
    """Other programs write a `summary.json` too."""
    system, path = files.locate(files.join(address, SUMMARY))
    try:
        summary = json.loads(system.cat_file(path)) if system.isfile(path) else None
    except ValueError:  # Damaged, if it lies beside a run's stores.
        return is_model(files.join(address, MODEL)) and files.exists(files.join(address, SUBJECTS))
    return isinstance(summary, dict) and {"format", "model", "identity"} <= summary.keys()


def is_finished(address: files.Address) -> bool:
    """A whole run, though a killed process may have left it to be moved into place."""
    stores = (files.join(address, name) for name in (MODEL, SUBJECTS))
    return (has_summary(address) and any(map(files.exists, stores))) or swap.is_pending(address)


def is_model(address: files.Address) -> bool:
    return files.exists(files.join(address, "components", "zarr.json"))


class Run:
    """A run folder, or its `model.zarr` alone, as another site may receive it."""

    def __init__(self, address: files.Address) -> None:
        self.address = files.absolute(address)
        self.model_address = self.address if is_model(address) else self.path(MODEL)
        if swap.is_pending(address):
            with locked(address):
                swap.finish(self.address)
        alone = [name for name in files.names(address) if not name.startswith(".")] == [MODEL]
        if not (is_run(address) or alone):
            if files.exists(self.path(swap.WORK)):
                raise StoreError(f"The run {address} is unfinished: repeat its `fit` to resume it.")
            if files.exists(address):
                raise StoreError(f"{address} is not a run, or is unfinished. Name the --out of a fit that has ended.")
            raise StoreError(f"The run {address} does not exist.")

    def path(self, name: str) -> str:
        return files.join(self.address, name)

    @cached_property
    def tree(self) -> xr.DataTree:
        return upgrade_tree(checked.read_tree(self.model_address))

    @cached_property
    def summary(self) -> RunSummary:
        if not files.exists(self.path(SUMMARY)):
            return summary_in(self.tree)
        summary = files.read_json(self.path(SUMMARY))
        files.check_format(summary["format"], self.address)
        return upgrade_summary(summary)

    @property
    def model(self) -> str:
        return self.summary["model"]

    def require(self, model: str, purpose: str) -> None:
        if self.model != model:
            raise InputError(f"{purpose} needs a run of {model}, and {self.address} is one of {self.model}.")

    @property
    def ids(self) -> np.ndarray:
        return np.array(self.summary["components"], np.int64)

    @property
    def layout(self) -> Layout:
        """The column names of the fit. How its file was saved says nothing about another file."""
        named = ["subject", "site", "task", "program", "alias", "count", "in_progress", "rename"]
        named += ["text", "missing", "real", "distinct_labels"]
        return Layout(**{name: self.arguments[name] for name in named if name in self.arguments})

    @property
    def arguments(self) -> dict[str, Any]:
        """The fit's settings and layout, as they were before JSON."""
        stored = self.summary["settings"] | self.summary["layout"]
        return {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}

    @cached_property
    def subjects(self) -> Ragged | None:
        return Ragged(self.path(SUBJECTS)) if files.exists(self.path(SUBJECTS)) else None

    def require_subjects(self) -> Ragged:
        if self.subjects is None:
            raise InputError(f"{self.address} holds no subjects, only the model. Give their data with --given.")
        return self.subjects

    def members(self) -> pd.DataFrame:
        store = self.require_subjects()
        tables = SubjectTables.from_attrs(store.attrs)
        return pd.concat(map(tables.members, store.blocks(columns=())), ignore_index=True)


def table_node(tables: dict[str, pd.DataFrame]) -> xr.Dataset:
    """Small tables, kept as attributes: Zarr spends longer on each array than on its numbers."""
    import xarray as xr

    return xr.Dataset(attrs={name: _plain(table) for name, table in tables.items()})


def _plain(table: pd.DataFrame) -> dict[str, list]:
    return {"columns": list(table), "data": table.astype(object).where(table.notna(), None).to_numpy().tolist()}


def table_of(tree: xr.DataTree, name: str) -> pd.DataFrame | None:
    stored = tree["tables"].attrs.get(name)
    return stored and pd.DataFrame(stored["data"], columns=stored["columns"])
