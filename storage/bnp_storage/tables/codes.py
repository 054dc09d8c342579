"""Codes for missing that nobody declared. A value that repeats far outside its column is refused as ambiguous."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from bnp_storage.errors import InputError
from bnp_storage.layout import ALL
from bnp_storage.tables import dates
from bnp_storage.tables.declared import Declared
from bnp_storage.tables.extremes import Extremes, codes_apart, is_code, remote_heaps
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.table import Batch
from bnp_storage.tables.text import Labels

WAITING_CELLS = 2**21
PLANNED = re.compile(r"time|visit|wave|session|occasion|follow|hour|minute|day|week|month|year|^t$")
PLAUSIBLE_DAYS = dates.to_numbers(np.array(["1900-01-02", "2098-12-31"], "datetime64[s]"))
"""Databases write an unknown date as 1900-01-01 or 9999-12-31."""


class UndeclaredCodeError(InputError):
    """Whoever only looks at a table may show this, and read it again with every value taken as real."""


class CodeWatch:
    """Sees each column of numbers or dates a batch at a time, and judges it after the last table."""

    def __init__(self, parser: Parser) -> None:
        self.parser, self.waiting = parser, 0
        self.real = cache(partial(Declared.of, parser.layout.real))
        self.headers = {
            name: selection.table.header[column]
            for selection in parser.selections.values()
            for name, column in selection.values.items()
        }
        self.columns: dict[str | None, Extremes] = defaultdict(Extremes)
        """Under None are all the tasks of a wide sheet together."""

    def see(self, name: str, values: object, *, pooled: bool = False) -> None:
        if (numbers := self._undeclared(name, values)) is None:
            return
        for key in (name, None) if pooled else (name,):
            self.waiting += self.columns[key].add(numbers)
        if self.waiting > WAITING_CELLS:
            self.waiting = 0
            for column in self.columns.values():
                column.settle()

    def _undeclared(self, name: str, values: object) -> np.ndarray | None:
        """Dates are a spreadsheet's day numbers, as which a 999 among them was read."""
        if not isinstance(values, np.ndarray) or name not in self.headers:
            return None
        real = self.real(self.headers[name])
        if ALL in real.words:
            return None
        numbers = dates.to_numbers(values) if values.dtype.kind == "M" else values
        if not real.words:
            return numbers
        return np.where(np.isin(numbers, np.r_[real.numbers, dates.to_numbers(real.moments)]), np.nan, numbers)

    def check(self) -> None:
        for key, column in self.columns.items():
            tally, dated = column.tally(), key is not None and self.parser.kinds[key] == "date"
            coded = is_code(tally.values)
            if dated:
                coded |= (tally.values < PLAUSIBLE_DAYS[0]) & (tally.values > -1) | (tally.values > PLAUSIBLE_DAYS[1])
            if suspects := codes_apart(tally, coded):
                self._refuse(key, suspects, subjects=1)
            elif not dated and (suspects := remote_heaps(tally, timed=bool(PLANNED.search((key or "").lower())))):
                # One subject's income, written at each of their visits, is a single wild value.
                self._refuse(key, suspects, subjects=2)

    def _refuse(self, key: str | None, suspects: list[float], subjects: int) -> None:
        """Passes if fewer subjects hold the values, as when only a cohort's earlier rows do."""
        first, owners = None, set()
        for batch, ids, name, numbers in self._read_again(key):
            for row in np.flatnonzero(np.isin(numbers, suspects)).tolist():
                first = first or (batch, name, row, numbers[row])
                owners.add(_owner(batch, ids, row, by_file=self.parser.layout.subject_from_name))
                if len(owners) >= subjects:
                    raise self._error(*first, suspects)

    def _read_again(self, key: str | None) -> Iterator[tuple[Batch, Labels | None, str, np.ndarray]]:
        """Suspects are rare, so this costs less than keeping every value's place."""
        for selection in self.parser.selections.values():
            for batch, ids in selection.batches():
                for name in filter(lambda name: key in (None, name), selection.values):
                    if (numbers := self._undeclared(name, self.parser.values(batch, name))) is not None:
                        yield batch, ids, name, numbers

    def _error(self, batch: Batch, name: str, row: int, value: float, suspects: list[float]) -> UndeclaredCodeError:
        table, dated = batch.table, self.parser.kinds[name] == "date"
        column = table.header[self.parser.selections[table].values[name]]
        words = [_written(number, dated) for number in sorted(suspects, key=lambda number: number != value)[:5]]
        others = f" (so {'does' if len(words) == 2 else 'do'} {', '.join(words[1:])})" if words[1:] else ""
        problem = "repeats far outside the rest of the column{}, and may be a code for missing."
        remedy = "If it is one, pass {}. If it is real, pass {}. For this column alone, write {}."
        missing, real = (" ".join(f"--{flag} {word}" for word in words) for flag in ("missing", "real"))
        error = table.name.error(
            f"{words[0]} {problem.format(others)} " + remedy.format(missing, real, f'"{column}={words[0]}"'),
            f"a value {problem.format('')} " + remedy.format("--missing VALUE", "--real VALUE", "COLUMN=VALUE"),
            f"{table.line(int(batch.rows[row]))}, column '{column}'",
        )
        return UndeclaredCodeError(str(error), error.public)


def _owner(batch: Batch, subjects: Labels | None, row: int, *, by_file: bool) -> object:
    if subjects is not None:
        return subjects.distinct[subjects.codes[row]].as_py()
    return batch.table if by_file else (batch.table, batch.rows[row])


def _written(number: float, dated: bool) -> str:
    if dated and not (60 < number < dates.SERIAL_RANGE[0]):
        return str(dates.DAY_ZERO + np.timedelta64(round(number * 86_400), "s")).removesuffix("T00:00:00")
    return repr(float(number)).removesuffix(".0")
