"""Dates as people write them, to the second. A time with an offset becomes UTC."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from bnp_storage.stores.ragged import SECONDS
from bnp_storage.tables.text import matches

_TIME = r"(?:(?:T|,? +)\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|\d\d)"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}"
_BEFORE_NAMED_YEAR = rf"(?:[a-z]+,? )?(?:{_DAY}[-/ ]?{_MONTH}[-/, ]*|{_MONTH} {_DAY},? )"
_NAMED = f"{_BEFORE_NAMED_YEAR}{_YEAR}{_TIME}"
YEAR_LAST = rf"(\d{{1,2}})[-/.] ?(\d{{1,2}})[-/.] ?({_YEAR})({_TIME})"
DATE_LIKE = f"(?i){_YEAR_FIRST}|{YEAR_LAST}|{_NAMED}"

SERIAL_RANGE = (20_000, 70_000)
"""A spreadsheet's day numbers from 1954 to 2091."""
COMPACT_RANGE = (19_000_101, 21_001_231)
NO_DATE = np.datetime64("NaT", "s")
DAY_ZERO = np.datetime64("1899-12-30", "s")
_SHORT_YEAR = re.compile(
    rf"(?i)(\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?|{_BEFORE_NAMED_YEAR})(\d\d)({_TIME})",
)
YEARS_AHEAD = 10
"""How far in the future a two-digit year may lie, unless it is a year of birth."""


def names_a_date(column: str) -> bool:
    return bool(re.search(r"date|datum|(?<![a-z])dob(?![a-z])|timestamp", column.lower()))


def names_a_birth(column: str) -> bool:
    return bool(re.search(r"birth|geb(urt|oren)|naiss|nacim|(?<![a-z])(born|dob|bday|bdate)(?![a-z])", column.lower()))


def last_year(column: str) -> int:
    """The latest year that two digits can mean in this column."""
    return datetime.now(UTC).year + (0 if names_a_birth(column) else YEARS_AHEAD)


def with_centuries(text: pa.Array, last: int) -> tuple[pa.Array, np.ndarray]:
    """The dates with four-digit years, none after `last`, and the years that were filled in; elsewhere 0."""
    short, years = matches(text, _SHORT_YEAR.pattern), np.zeros(len(text), dtype=np.int64)
    if not short.any():
        return text, years
    found = [parts for cell in text.filter(short).to_pylist() if (parts := _SHORT_YEAR.fullmatch(cell))]
    years[short] = [last - (last - int(parts[2])) % 100 for parts in found]
    written = [f"{parts[1]}{year}{parts[3]}" for parts, year in zip(found, years[short], strict=True)]
    return pc.replace_with_mask(text, pa.array(short), pa.array(written, text.type)), years


def _day_and_month(text: pa.Array) -> list[tuple[int, int]]:
    found = (re.match(YEAR_LAST, cell) for cell in text.filter(matches(text, YEAR_LAST)).to_pylist())
    return [(int(parts[1]), int(parts[2])) for parts in found if parts]


def order_evidence(text: pa.Array) -> str | None:
    """The order shown by the first date that can be read in only one way."""
    for first, second in _day_and_month(text):
        if (first > 12) != (second > 12):
            return "dmy" if first > 12 else "mdy"
    return None


def depends_on_order(text: pa.Array) -> np.ndarray:
    depends = matches(text, YEAR_LAST).copy()
    depends[depends] = [first != second for first, second in _day_and_month(text)]
    return depends


def from_arrow(cells: pa.Array) -> np.ndarray:
    return cells.to_numpy(zero_copy_only=False).astype(SECONDS)


def to_numbers(moments: np.ndarray) -> np.ndarray:
    return (moments - DAY_ZERO) / np.timedelta64(1, "D")


def from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Spreadsheet day numbers, or 20250403; NaT for any other number."""
    result = np.full(len(numbers), NO_DATE)
    serial = (numbers > 60) & (numbers <= SERIAL_RANGE[1])
    result[serial] = DAY_ZERO + np.round(numbers[serial] * 86_400).astype(np.int64)
    compact = (numbers >= COMPACT_RANGE[0]) & (numbers <= COMPACT_RANGE[1])
    result[compact] = [_parse_one(f"{number:.0f}", "dmy") for number in numbers[compact]]
    return result


def parse(text: pa.Array, order: str) -> np.ndarray:
    """NaT where a cell is not a date. Years have four digits."""
    result = np.full(len(text), NO_DATE)
    dated = matches(text, DATE_LIKE)
    cells = text.filter(dated)
    try:
        result[dated] = from_arrow(pc.cast(cells, pa.timestamp("us")))
    except pa.ArrowInvalid:
        result[dated] = [_parse_one(cell, order) for cell in cells.to_pylist()]
    return result


def _parse_one(cell: str, order: str) -> np.datetime64:
    # dateutil swaps a day and month that do not fit, so it only ever gets the year first.
    if parts := re.fullmatch(YEAR_LAST, cell):
        day, month = (parts[1], parts[2]) if order == "dmy" else (parts[2], parts[1])
        cell = f"{parts[3]}-{month}-{day}{parts[4]}"
    if (start := re.match(r"\d{4}[-/.](\d+)", cell)) and int(start[1]) > 12:
        return NO_DATE
    try:
        moment = parser.parse(cell, tzinfos=lambda name, offset: offset)
        return np.datetime64((moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None), "s")
    except ValueError, OverflowError:
        return NO_DATE
