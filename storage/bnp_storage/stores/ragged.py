"""Subjects and their rows in Zarr, as CF contiguous ragged arrays, so cost follows what was observed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import BloscCodec

from bnp_storage.io import files
from bnp_storage.labels import match_column
from bnp_storage.stores.block import NO_SITE, OF_TRAITS, Block, row_positions
from bnp_storage.stores.checked import CheckedStore

SUBJECT_CHUNK = 2**14
ROW_CHUNK = 2**18
HELD_CELLS = 2**25
"""A chunk or a block of every column is in memory at once, so those of a wide table are shorter."""
SECONDS = "datetime64[s]"


@dataclass(frozen=True)
class SiteRange:
    """The subjects `start` to `stop` of a store belong to this site."""

    name: str
    start: int
    stop: int
    n_rows: int


def _held_rows(most: int, n_columns: int) -> int:
    return min(most, HELD_CELLS // max(n_columns, 1))


class _Appender:
    """One array, written in whole chunks so that its bytes do not depend on how the rows arrived."""

    def __init__(self, group: zarr.Group, name: str, like: np.ndarray, axis: str, chunk: int, **attrs: Any) -> None:
        self.chunk, inner = chunk, like.shape[1:]
        self.array = group.create_array(
            name,
            shape=(0, *inner),
            chunks=(self.chunk, *(max(size, 1) for size in inner)),
            dtype=str if like.dtype == object else like.dtype,
            dimension_names=[axis, *["component" if name == "membership" else f"{name}_column"] * len(inner)],
            compressors=BloscCodec(cname="lz4", shuffle="shuffle"),
            attributes=attrs,
            config={"write_empty_chunks": True},
        )
        self.waiting: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        self.waiting.append(values)
        count = sum(map(len, self.waiting))
        self.flush(count - count % self.chunk)

    def flush(self, count: int) -> None:
        if count:
            values = np.concatenate(self.waiting)
            self.array.append(values[:count])
            self.waiting = [values[count:].copy()]


class RaggedWriter:
    """Writes blocks, which must arrive sorted by site and id, to a fresh store.

    Columns are stored as `column_<i>` unless their name is a plain word, since Zarr names are paths.
    A categorical column has the same categories in every block. If it is ordered, its entry says so.
    """

    def __init__(self, address: files.Address) -> None:
        self.store = CheckedStore.create(address)
        self.group = zarr.open_group(self.store, mode="w")
        self.arrays: dict[str, _Appender] = {}
        self.columns: dict[str, dict[str, Any]] = {}
        self.traits: dict[str, dict[str, Any]] = {}
        self.sites: dict[str, list[int]] = {}
        self.per_subject: list[str] = []
        self._chunks = {"subject": SUBJECT_CHUNK}

    def append(self, block: Block) -> None:
        self._chunks["row"] = _held_rows(ROW_CHUNK, block.rows.shape[1])
        self._add("subject", block.subjects, "subject")
        self._add("site", block.sites, "subject")
        self._add("row_size", block.sizes.astype(np.int32), "subject", sample_dimension="row")
        self.per_subject = list(block.per_subject)
        for name, values in block.per_subject.items():
            self._add(name, values, "subject")
        for name, column in block.rows.items():
            self._add_column(str(name), column)
        for name, values in block.traits.items():
            entry = self.traits.setdefault(name, {"array": f"trait_{len(self.traits)}"})
            self._add_values(entry, name, pd.Series(values), "subject")
        for site, sizes in pd.Series(block.sizes).groupby(block.sites, sort=False):
            totals = self.sites.setdefault(str(site), [0, 0])
            totals[0] += len(sizes)
            totals[1] += int(sizes.sum())

    def _add_column(self, name: str, column: pd.Series) -> None:
        plain = name.isascii() and name.isidentifier() and name.islower() and not name.startswith("_")
        taken = name in ("subject", "site", "row", "row_size", "component", *self.per_subject)
        array = name if plain and not taken and not name.startswith(("column_", "trait_")) else None
        entry = self.columns.setdefault(name, {"array": array or f"column_{len(self.columns)}"})
        self._add_values(entry, name, column, "row")

    def _add_values(self, entry: dict[str, Any], name: str, column: pd.Series, axis: str) -> None:
        attrs = {"long_name": name}
        if isinstance(column.dtype, pd.CategoricalDtype):
            entry.update(kind="category", levels=column.cat.categories.tolist())
            if column.cat.ordered:
                entry.update(ordered=True)
            values = column.cat.codes.to_numpy().astype(np.int32)
        elif column.dtype.kind == "M":
            entry.update(kind="date")
            attrs.update(units="seconds since 1970-01-01")
            values = column.to_numpy().astype(SECONDS).view(np.int64)
        else:
            entry.update(kind="number")
            values = column.to_numpy()
        self._add(entry["array"], values, axis, **attrs)

    def _add(self, name: str, values: np.ndarray, axis: str, **attrs: Any) -> None:
        if name not in self.arrays:
            self.arrays[name] = _Appender(self.group, name, values, axis, self._chunks[axis], **attrs)
        self.arrays[name].add(values)

    def close(self, **attrs: Any) -> Ragged:
        for appender in self.arrays.values():
            appender.flush(sum(map(len, appender.waiting)))
        layout: dict[str, Any] = {
            "columns": [{"name": name, **entry} for name, entry in self.columns.items()],
            "traits": [{"name": name, **entry} for name, entry in self.traits.items()],
            "sites": [[name, *totals] for name, totals in self.sites.items()],
            "per_subject": self.per_subject,
        }
        self.group.attrs.update({**attrs, **layout, "format": files.FORMAT})
        zarr.consolidate_metadata(self.store)
        self.store.seal()
        return Ragged(self.store.address)


class Ragged:
    """A sealed store. Opening it reads only its metadata."""

    def __init__(self, address: files.Address) -> None:
        self.address = files.absolute(address)
        store = CheckedStore.sealed(address)
        self.fingerprint = store.fingerprint
        self._group = zarr.open_group(store, mode="r", use_consolidated=True)
        self.attrs: dict[str, Any] = dict(self._group.attrs)
        self.columns: dict[str, dict[str, Any]] = {entry["name"]: entry for entry in self.attrs["columns"]}
        self.traits: dict[str, dict[str, Any]] = {entry["name"]: entry for entry in self.attrs.get("traits", ())}
        self.sites: list[SiteRange] = []
        self.n_subjects = self.n_rows = 0
        for name, n_subjects, n_rows in self.attrs["sites"]:
            self.sites.append(SiteRange(name, self.n_subjects, self.n_subjects + n_subjects, n_rows))
            self.n_subjects += n_subjects
            self.n_rows += n_rows

    @property
    def has_sites(self) -> bool:
        return any(site.name != NO_SITE for site in self.sites)

    @property
    def levels(self) -> dict[str, list[str]]:
        """Under the names of `Block.labelled`."""
        entries = self.columns | {OF_TRAITS + name: entry for name, entry in self.traits.items()}
        return {name: entry["levels"] for name, entry in entries.items() if entry["kind"] == "category"}

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return dict(self._group.arrays())

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self._arrays["row_size"][:], dtype=np.int64)])

    @cached_property
    def _keys(self) -> pd.MultiIndex:
        everyone = self.everyone()
        return pd.MultiIndex.from_arrays([everyone.sites, everyone.subjects])

    def everyone(self) -> Block:
        """Without their rows and traits."""
        return self.read(slice(0, self.n_subjects), columns=())

    def find(self, sites: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """Each subject's position in the store, or -1."""
        return self._keys.get_indexer(pd.MultiIndex.from_arrays([sites, subjects]))

    def read(
        self,
        subjects: slice | np.ndarray,
        columns: Sequence[str] | None = None,
        ids: bool = True,
        traits: Sequence[str] = (),
    ) -> Block:
        """The subjects in a range, or at rising positions: all of their data, or what `Block.select` would give.

        Without `ids`, which are slow to read, positions stand in for them.
        """
        rows: slice | np.ndarray
        if isinstance(subjects, slice):
            positions = np.arange(self.n_subjects)[subjects]
            rows = slice(self.offsets[subjects.start], self.offsets[subjects.start + len(positions)])
        else:
            positions, rows = subjects, row_positions(self.offsets, subjects)
        sizes = self.offsets[positions + 1] - self.offsets[positions]
        of_rows, of_subjects = (self.columns, self.traits) if columns is None else self._sources(columns, traits)
        ids = ids or any(match_column(name, of_subjects) is None for name in traits)  # An error may have to name one.
        table = {name: self._values(self.columns[name], rows) for name in of_rows}
        site_of = np.searchsorted([site.stop for site in self.sites], positions, side="right")
        block = Block(
            subjects=self._arrays["subject"].oindex[subjects].astype(object) if ids else positions,
            sites=np.array([site.name for site in self.sites], dtype=object)[site_of],
            sizes=sizes,
            rows=pd.DataFrame(table, index=pd.RangeIndex(sizes.sum()), copy=False),
            per_subject={name: self._arrays[name].oindex[subjects] for name in self.attrs["per_subject"]},
            traits={name: self._values(self.traits[name], subjects) for name in of_subjects},
        )
        return block if columns is None else block.select(columns, traits)

    def _sources(self, columns: Sequence[str], traits: Sequence[str]) -> tuple[Collection[str], Collection[str]]:
        in_rows = [*columns, *(name for name in traits if not match_column(name, self.traits))]
        in_table = [*traits, *(name for name in columns if not match_column(name, self.columns))]
        return (
            {held for name in in_rows if (held := match_column(name, self.columns))},
            {held for name in in_table if (held := match_column(name, self.traits))},
        )

    def _values(self, entry: dict[str, Any], places: slice | np.ndarray) -> Any:
        values = self._arrays[entry["array"]].oindex[places]
        if entry["kind"] == "category":
            levels = pd.Index(entry["levels"], dtype=str)
            return pd.Categorical.from_codes(values, categories=levels, ordered=entry.get("ordered", False))
        return values.view(SECONDS) if entry["kind"] == "date" else values

    def blocks(
        self, rows: int = 2**20, columns: Sequence[str] | None = None, traits: Sequence[str] = ()
    ) -> Iterator[Block]:
        """Everyone, in blocks of about this many rows."""
        rows = _held_rows(rows, len(self.columns if columns is None else columns))
        cuts = np.searchsorted(self.offsets, np.arange(rows, self.n_rows, rows))
        bounds = np.unique([0, *cuts, self.n_subjects])
        for start, stop in pairwise(bounds):
            yield self.read(slice(int(start), int(stop)), columns, traits=traits)
