"""Sources whose columns have types already: DataFrames, xarray, Parquet, and SPSS, Stata and SAS files."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from bnp_storage import files
from bnp_storage.labels import clean_label, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.table import BATCH_CELLS, Name, Table

STATISTICS_READERS = {
    "sav": "read_sav",
    "zsav": "read_sav",
    "por": "read_por",
    "dta": "read_dta",
    "sas7bdat": "read_sas7bdat",
    "xpt": "read_xport",
}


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

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = BATCH_CELLS // len(columns)
        for start in range(0, len(self.frame), step):
            yield [to_arrow(self.frame.iloc[start : start + step, column]) for column in columns]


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
            self.fields = pyarrow.parquet.read_schema(file).names
        self.header = ["" if name.startswith("__index_level_") else clean_label(name) for name in self.fields]

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        import pyarrow.parquet

        system, path = files.locate(self.address)
        names = [self.fields[column] for column in columns]
        with system.open(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
            for batch in parquet.iter_batches(BATCH_CELLS // len(columns), columns=names):
                yield [batch[name] for name in names]


def read_statistics_file(address: str, extension: str, layout: Layout) -> pd.DataFrame:
    import pyreadstat

    options = {"encoding": layout.encoding} if layout.encoding and extension != "por" else {}
    reader = getattr(pyreadstat, STATISTICS_READERS[extension])
    frame, about = reader(io.BytesIO(files.read_bytes(address)), **options)
    for column, labels in about.variable_value_labels.items():
        # A scale with labels at its ends only is still a number.
        if frame[column].dropna().isin(list(labels)).all():
            frame[column] = frame[column].map(labels)
    return frame


def from_xarray(source: Any, layout: Layout) -> pd.DataFrame:
    """A row per combination of coordinates, without those that only pad the array."""
    dataset = source if hasattr(source, "data_vars") else source.to_dataset(name=source.name or layout.count)
    most = max((variable.ndim for variable in dataset.data_vars.values()), default=0)
    measured = [name for name, variable in dataset.data_vars.items() if variable.ndim == most]
    frame = dataset.to_dataframe()
    return (frame.dropna(how="all", subset=measured) if measured else frame).reset_index()
