"""How a model declares what it stores in `model.zarr`: each variable once, with its dimensions and meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Variable:
    """One that is named after its only dimension holds that dimension's labels."""

    group: str
    name: str
    dims: tuple[str, ...]
    meaning: str

    def labelled(self, tree: xr.DataTree) -> Any:
        return tree[self.group][self.name]

    def read(self, tree: xr.DataTree) -> np.ndarray:
        return self.labelled(tree).to_numpy()

    def is_in(self, tree: xr.DataTree) -> bool:
        return self.group in tree and self.name in tree[self.group].variables


@dataclass(frozen=True)
class Attribute[T]:
    """Anything that JSON can hold."""

    group: str
    name: str
    meaning: str

    def read(self, tree: xr.DataTree) -> T:
        return tree[self.group].attrs[self.name]


def axes(group: str, **meanings: str) -> list[Variable]:
    """The labels of these dimensions."""
    return [Variable(group, name, (name,), meaning) for name, meaning in meanings.items()]


Stored = Mapping[Variable | Attribute, Any]


def build_tree(stored: Stored) -> xr.DataTree:
    import xarray as xr

    variables: dict[str, dict[str, Any]] = {field.group: {} for field in stored}
    attributes: dict[str, dict[str, Any]] = {field.group: {} for field in stored}
    for field, values in stored.items():
        if isinstance(field, Attribute):
            attributes[field.group][field.name] = values
        else:
            array = np.asarray(values)
            array = array.astype(object) if array.dtype.kind == "U" else array  # Zarr's text has no fixed width.
            variables[field.group][field.name] = (field.dims, array, {"long_name": field.meaning})
    return xr.DataTree.from_dict({group: xr.Dataset(variables[group], attrs=attributes[group]) for group in variables})
