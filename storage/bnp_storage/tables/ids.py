"""Ids whose last digits were lost on the way, so that several subjects may now share one."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.tables.table import Batch
from bnp_storage.tables.text import Labels, matches, plain

SCIENTIFIC = r"\d(?:[.,](\d+))?([eE])(\+?)(\d\d?)"
SPREADSHEET_DIGITS = 15
ROUNDED = (
    "is an id whose last digits were rounded away, so different subjects may share it. "
    "Export the ids again from their source, as text."
)


def refuse_rounded_ids(batch: Batch, column: int, ids: Labels) -> None:
    cells = plain(batch.cells[column])
    if pa.types.is_floating(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False)
        batch.refuse(np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1), column, ROUNDED)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return
    rounded = matches(ids.distinct, rf"{SCIENTIFIC}|\d{{16,}}[.,]0").copy()
    rounded[rounded] = [_lost_digits(text) for text in ids.distinct.filter(rounded).to_pylist()]
    if (pc.max(pc.binary_length(ids.distinct)).as_py() or 0) > SPREADSHEET_DIGITS:
        long = matches(ids.distinct, r"[1-9]\d{15,30}")
        # One long id may end in zeros. If they all do, a spreadsheet has held them as numbers.
        if long.sum() >= 5 and all(map(_fits_a_spreadsheet, ids.distinct.filter(long)[:100].to_pylist())):
            rounded |= long
    if rounded.any():
        batch.refuse(ids.spread(rounded), column, ROUNDED)


def _lost_digits(text: str) -> bool:
    if not (parts := re.fullmatch(SCIENTIFIC, text)):
        return int(text[:-2]) >= 2**53  # A float, written out.
    decimals, letter, plus, exponent = parts[1] or "", parts[2], parts[3], int(parts[4])
    # 1e3 and 4E12 may be names, and R writes the id 100000 as 1e+05. A narrow Excel column gives 1.2E+08.
    shortened = (exponent >= 11 and bool(plus or decimals)) or (letter == "E" and bool(plus))
    return shortened and (len(decimals) < exponent or exponent > SPREADSHEET_DIGITS)


def _fits_a_spreadsheet(digits: str) -> bool:
    return not digits[SPREADSHEET_DIGITS:].strip("0") or int(float(f"{int(digits):.15g}")) == int(digits)
