"""SPSS, Stata and SAS store a date as a number, and only its display format says from when and in what unit.

pyreadstat knows some of the formats, and wraps a duration at 24 hours. A time of day or a duration is a
number of seconds here, and a month or a quarter is its first day.
"""

import re

import numpy as np

from bnp_storage.stores.ragged import SECONDS

DAY = 86_400
SPSS_DATES = r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*"
SAS_DATETIMES = r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM\w*|(IS|E|B)8601(D[TNZX]|LX))[\d.]*"
SAS_DATES = (
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN|NLDATE\w*"
    r"|EURDF(DD|DE|MY|WDX|WKX)|(IS|E|B)8601DA)[\d.]*"
)
STATA_MONTHS = {"m": 1, "q": 3, "h": 6}


def from_spss(numbers: np.ndarray, display: str) -> np.ndarray:
    return _after("1582-10-14", numbers) if re.fullmatch(SPSS_DATES, display.upper()) else numbers


def from_sas(numbers: np.ndarray, display: str) -> np.ndarray:
    if re.fullmatch(SAS_DATETIMES, display.upper()):
        return _after("1960", numbers)
    return _after("1960", np.floor(numbers) * DAY) if re.fullmatch(SAS_DATES, display.upper()) else numbers


def from_stata(numbers: np.ndarray, display: str) -> np.ndarray:
    found = re.match(r"%-?t?([cCdwmqhy])(.*)", display)
    if not found:
        return numbers
    unit, details, periods = found[1].lower(), found[2], np.floor(np.where(np.isinf(numbers), np.nan, numbers))
    if unit == "c":
        clock_only = details and not re.search("[YyDdJjNn]|[Mm]on", details)
        return numbers / 1000 if clock_only and not (numbers > 366_000 * DAY).any() else _after("1960", numbers / 1000)
    if unit == "d":
        return _after("1960", periods * DAY)
    if unit == "w":  # Every year has 52 weeks, and the last is longer.
        return _after("1960", periods // 52, "Y") + (periods % 52 * 7 * DAY).astype("timedelta64[s]")
    return _after("1960", periods - 1960, "Y") if unit == "y" else _after("1960", periods * STATA_MONTHS[unit], "M")


def _after(origin: str, counts: np.ndarray, unit: str = "s") -> np.ndarray:
    """A date outside the years 1 to 9999 is missing, as a workbook's error cell is: the packages cannot show it."""
    start = np.datetime64(origin, unit)  # type: ignore[call-overload]
    first, end = ((np.datetime64(year).astype(start.dtype) - start).astype(float) for year in ("0001", "10000"))
    possible = np.where((counts >= first) & (counts < end), np.floor(counts), np.nan)
    return (start + possible.astype(f"timedelta64[{unit}]")).astype(SECONDS)
