"""SPSS, Stata and SAS files. What a file declares missing is missing."""

import io
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from bnp_storage.io import files
from bnp_storage.labels import clean_label
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_CELLS
from bnp_storage.tables.date_formats import from_sas, from_spss, from_stata
from bnp_storage.tables.table import BATCH_CELLS, Name, Table
from bnp_storage.tables.text import is_date
from bnp_storage.tables.typed import to_arrow
from bnp_storage.tables.value_labels import with_labels

READERS = {
    "sav": ("read_sav", from_spss),
    "zsav": ("read_sav", from_spss),
    "por": ("read_por", from_spss),
    "dta": ("read_dta", from_stata),
    "sas7bdat": ("read_sas7bdat", from_sas),
    "xpt": ("read_xport", from_sas),
}


class StatisticsTable(Table):
    def __init__(self, address: str, extension: str, name: Name, layout: Layout) -> None:
        import pyreadstat

        self.name = name
        function, dated = READERS[extension]
        reader, content = getattr(pyreadstat, function), files.read_bytes(address)
        options = {"encoding": layout.encoding} if layout.encoding and extension != "por" else {}
        _, about = reader(io.BytesIO(content), metadataonly=True, **options)
        if (about.number_rows or 0) * about.number_columns > max(MAX_CELLS, len(content)):
            raise name.error(
                f"this unpacks to over {MAX_CELLS:,} cells, which is the limit. Save it as CSV or Parquet."
            )
        frame, about = reader(io.BytesIO(content), disable_datetime_conversion=True, **options)
        self.header = [clean_label(str(column)) for column in frame.columns]
        self.columns: list[pa.Array] = []
        self.orders: list[list[str]] = []
        for column in list(frame.columns):
            values = frame.pop(column)
            if about.readstat_variable_types[column] != "string":
                values = pd.Series(dated(values.to_numpy(float), about.original_variable_types[column] or ""))
            cells, order = to_arrow(values), list[str]()
            if (labels := about.variable_value_labels.get(column)) and not is_date(cells):
                cells, order = with_labels(column, cells, labels, layout)
            self.columns.append(cells)
            self.orders.append(order)

    def declared_order(self, column: int) -> list[str]:
        return self.orders[column]

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = BATCH_CELLS // len(columns)
        for start in range(0, len(self.columns[0]), step):
            yield [self.columns[column].slice(start, step) for column in columns]
