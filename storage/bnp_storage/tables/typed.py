"""Sources whose columns have types already: DataFrames, xarray and Parquet."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import Any

import pandas as pd
import pyarrow as pa

from bnp_storage.io import files
from bnp_storage.labels import clean_label, match_column, merge_orders
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_LINE_BYTES
from bnp_storage.tables.table import BATCH_CELLS, Name, Table
from bnp_storage.tables.text import Labels


class FrameTable(Table):
    def __init__(self, frame: pd.DataFrame, name: Name, layout: Layout) -> None:
        self.name = name
        named = [level for level in frame.index.names if level is not None and level not in frame.columns]
        if named:
            frame = frame.reset_index(named)
        elif frame.index.inferred_type == "string" and not match_column(layout.subject, map(str, frame)):
            frame = frame.reset_index(names=layout.subject)
        self.frame = frame
        self.header = [clean_label(str(column)) for column in frame.columns]

    def declared_order(self, column: int) -> list[str]:
        dtype = self.frame.dtypes.iloc[column]
        # Unless it is told their order, pandas sorts the categories.
        if isinstance(dtype, pd.CategoricalDtype) and (dtype.ordered or not dtype.categories.is_monotonic_increasing):
            return _levels(to_arrow(dtype.categories.to_series()))
        return []

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = BATCH_CELLS // len(columns)
        for start in range(0, len(self.frame), step):
            yield [to_arrow(self.frame.iloc[start : start + step, column]) for column in columns]


def _levels(categories: pa.Array) -> list[str]:
    return Labels.of(categories).to_arrow().to_pylist()


def to_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        levels = to_arrow(column.cat.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    if column.dtype.kind not in "iufbM":
        column = column.astype("str")
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class ParquetTable(Table):
    def __init__(self, address: str, name: Name) -> None:
        import pyarrow.parquet

        self.address, self.name = address, name
        system, path = files.locate(address)
        with system.open(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file)
        self.schema, self.fields = parquet.schema_arrow, parquet.schema_arrow.names
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if any(group.total_byte_size > MAX_LINE_BYTES * max(group.num_rows, 1) for group in groups):
            raise name.error(f"its rows unpack to over {MAX_LINE_BYTES >> 20} MB each, which is the limit. Check them.")
        self.header = ["" if name.startswith("__index_level_") else clean_label(name) for name in self.fields]

    def declared_order(self, column: int) -> list[str]:
        # A dictionary that is not marked as ordered is often just in order of arrival.
        if not getattr(self.schema.types[column], "ordered", False):
            return []
        return merge_orders({tuple(_levels(batch.cells[column].dictionary)) for batch in self.batches([column])})

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        import pyarrow.parquet

        system, path = files.locate(self.address)
        names = [self.fields[column] for column in columns]
        with system.open(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
            for batch in parquet.iter_batches(BATCH_CELLS // len(columns), columns=names):
                yield [batch[name] for name in names]


def from_xarray(source: Any, layout: Layout, blank_subjects: bool) -> pd.DataFrame:
    """A row per combination of coordinates, without those that only pad the array."""
    dataset = source if hasattr(source, "data_vars") else source.to_dataset(name=source.name or layout.count)
    most = max((variable.ndim for variable in dataset.data_vars.values()), default=0)
    measured = [name for name, variable in dataset.data_vars.items() if variable.ndim == most]
    if measured and blank_subjects:
        frame = dataset.assign({"\0kept": _with_blank_subjects(dataset, measured, layout)}).to_dataframe()
        return frame[frame.pop("\0kept")].reset_index()
    frame = dataset.to_dataframe()
    return (frame.dropna(how="all", subset=measured) if measured else frame).reset_index()


def _with_blank_subjects(dataset: Any, measured: list[str], layout: Layout) -> Any:
    """Which cells hold a count, or belong to a subject who has none."""
    names = [str(name) for name in (*dataset.variables, *dataset.dims)]
    subject, site, count = (match_column(name, names) for name in (layout.subject, layout.site or "site", layout.count))
    # A flag such as "in progress" is false, not missing, where it pads.
    filled = reduce(or_, (dataset[name].notnull() for name in ([count] if count in measured else measured)))
    if subject is None:
        return filled
    own = set(dataset[subject].dims)
    if site and dataset[site].size > 1 and not own.issuperset(dataset[site].dims):
        return filled  # Every id is at every site, so nothing tells which is a blank subject's.
    return filled | ~filled.any([dim for dim in filled.dims if dim not in own])
