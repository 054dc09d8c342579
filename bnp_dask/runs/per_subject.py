"""The arrays that `subjects.zarr` holds for each subject, and how they are laid out as tables."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from bnp_dask.models import MODELS, Model
from bnp_storage.labels import match_column
from bnp_storage.layout import Layout
from bnp_storage.stores.block import NO_SITE, Block

MEMBERS = "members.csv"
MEMBERSHIP = "membership"
"""(subject, component): the probabilities, in the order of the ids. NaN for a subject with no usable row."""
LABEL = "label"
"""(subject,): each subject's one group."""
NO_GROUP = 0
"""The label of a subject who is in none, which is an empty cell in `members.csv`."""


@dataclass(frozen=True)
class Extras:
    """The arrays that a fit keeps for each subject, besides membership and the label."""

    columns: list[str] = field(default_factory=list)
    """(subject,) integers, each a column of `members.csv` under its name. `NO_GROUP` is an empty cell there too."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """(subject, column) arrays with their columns' names. Each becomes `<name>.csv`."""

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(attrs.get("extra_columns", []), attrs.get("extra_tables", {}))

    def attrs(self) -> dict[str, Any]:
        return {"extra_columns": self.columns, "extra_tables": self.tables} if self.names else {}

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.tables]

    @property
    def files(self) -> dict[str, str]:
        """The array behind each further CSV file."""
        return {f"{name}.csv": name for name in self.tables}


@dataclass(frozen=True)
class SubjectTables:
    """The attributes of `subjects.zarr`, which are all that laying out its tables takes."""

    model: Model
    ids: list[int]
    extras: Extras = field(default_factory=Extras)

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(MODELS[attrs["model"]], attrs["components"], Extras.from_attrs(attrs))

    def attrs(self) -> dict[str, Any]:
        return {"kind": self.model.kind, "model": self.model.name, "components": self.ids, **self.extras.attrs()}

    def members(self, block: Block) -> pd.DataFrame:
        arrays = block.per_subject
        probabilities = {f"p_{k}": values for k, values in zip(self.ids, arrays[MEMBERSHIP].T, strict=True)}
        groups = {self.model.label_column: arrays[LABEL]} | {name: arrays[name] for name in self.extras.columns}
        cells = {name: pd.arrays.IntegerArray(of.astype(np.int64), of == NO_GROUP) for name, of in groups.items()}
        return pd.DataFrame(key_columns(block) | probabilities | cells)

    def extra_table(self, name: str, block: Block) -> pd.DataFrame:
        columns = zip(self.extras.tables[name], block.per_subject[name].T, strict=True)
        return pd.DataFrame(key_columns(block) | dict(columns))


def key_columns(block: Block, positions: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
    sites = {"site": block.sites[positions]} if (block.sites != NO_SITE).any() else {}
    return {"subject": block.subjects[positions], **sites}


def text_keys(layout: Layout, source: Any) -> set[str]:
    """Which of `subject` and `site` a DataFrame holds as text. A file's whole numbers would be read as integers."""
    if not isinstance(source, pd.DataFrame):
        return set()
    empty, names = source[:0], {"subject": layout.subject, "site": layout.site or "site"}
    columns = {str(name): values for part in (empty.index.to_frame(), empty) for name, values in part.items()}
    found = {key: columns[held] for key, name in names.items() if (held := match_column(name, columns))}
    return {key for key, values in found.items() if np.asarray(values).dtype.kind not in "iuf"}


def with_integer_keys(table: pd.DataFrame, texts: Collection[str]) -> pd.DataFrame:
    """An id such as 007 stays text."""
    keys = [key for key in ("subject", "site") if key in table and key not in texts]
    whole = [key for key in keys if table[key].astype(str).str.fullmatch(r"0|-?[1-9]\d{0,17}").all()]
    return table.astype(dict.fromkeys(whole, np.int64))
