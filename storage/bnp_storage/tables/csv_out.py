"""CSV that spreadsheets open safely, and that our reader takes back unchanged."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.io import files
from bnp_storage.io.formula_guard import guard
from bnp_storage.io.threads import in_order
from bnp_storage.tables.text import as_text, is_number
from bnp_storage.tables.typed import to_arrow

CELLS_AT_ONCE = 2**19
THREADS = 2


def write_csv(address: files.Address, frames: pd.DataFrame | Iterable[pd.DataFrame]) -> None:
    """Write frames that share their columns as one file, which appears whole or not at all."""
    with files.writing(address) as file:
        for lines in in_order(_lines, _pieces([frames] if isinstance(frames, pd.DataFrame) else frames), THREADS):
            file.write(lines)
            file.write(b"\n")


def _pieces(frames: Iterable[pd.DataFrame]) -> Iterator[list[pa.Array]]:
    for number, frame in enumerate(frames):
        width = frame.shape[1]
        if number == 0:
            yield [pa.array([str(name)]) for name in frame.columns]
        for start in range(0, len(frame), step := CELLS_AT_ONCE // width):
            yield [to_arrow(frame.iloc[start : start + step, i]) for i in range(width)]


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    # Arrow's own writer quotes all text or none.
    lines = pc.binary_join_element_wise(*map(_fields, columns), ",")
    if len(columns) == 1:
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # An empty line is no row.
    joined = pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines), "\n")
    return joined[0].as_buffer()


def _fields(cells: pa.Array) -> pa.Array:
    if is_number(cells):
        return cells.cast(pa.string()).fill_null("")
    text = guard(as_text(cells))
    needs_quotes = pc.match_substring_regex(text, r'[",\r\n]|^ ')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)
