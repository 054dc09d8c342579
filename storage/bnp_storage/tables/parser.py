"""Cells as values, under the conventions that their table shows. A cell that does not fit is refused."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.labels import match_column
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_COUNT
from bnp_storage.tables import dates, numerals
from bnp_storage.tables.declared import Declared
from bnp_storage.tables.kinds import NO, YES, Kind, infer_kinds
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import MISSING, Labels, among, is_date, is_number, is_text, plain

MEND_NUMBER = "Correct it, list it under --missing, or read the column as categories with --text."
IF_A_CODE = "If it is a code for missing, list it under --missing."
NO_ANSWER = f"is neither yes nor no. Write 1 or 0. {IF_A_CODE}"
NO_CENTURY = "has a two-digit year whose century is in doubt, as {}. Export the dates with four-digit years."


def by_missing_words(headers: dict[str, str], layout: Layout) -> dict[tuple[str, ...], list[str]]:
    """The names of columns, grouped by how a missing value is written in them."""
    groups = defaultdict(list)
    for name, header in headers.items():
        groups[(*MISSING, *Declared.of(layout.missing, header).words)].append(name)
    return groups


class Parser:
    """`kinds` fixes the kind of some columns; the cells decide the others'."""

    def __init__(self, selections: Sequence[Selection], layout: Layout, kinds: dict[str, Kind]) -> None:
        self.selections = {selection.table: selection for selection in selections}
        self.layout = layout
        self._declared = cache(partial(Declared.of, (*MISSING, *layout.missing)))
        names = list(dict.fromkeys(name for selection in selections for name in selection.values))
        self.kinds: dict[str, Kind] = dict(kinds)
        if layout.text:
            self.kinds |= {n: "category" for n in names if n not in kinds and match_column(n, layout.text)}
        headers = {name: one.table.header[column] for one in selections for name, column in one.values.items()}
        unknown = {name: header for name, header in headers.items() if name not in self.kinds}
        for missing, alike in by_missing_words(unknown, layout).items():
            self.kinds |= infer_kinds(selections, alike, missing)
        self._short_years: dict[str, set[int]] = defaultdict(set)
        self._shown: dict[tuple[Table, Callable], str | None] = {}

    def _missing(self, batch: Batch, column: int) -> Declared:
        return self._declared(batch.table.header[column])

    def _shown_by(self, table: Table, kinds: Sequence[Kind], evidence: Callable) -> str | None:
        """The convention that a table's first telling cell shows."""
        if (table, evidence) not in self._shown:
            selection = self.selections[table]
            columns = [column for name, column in selection.values.items() if self.kinds[name] in kinds]
            cells = (plain(batch.cells[column]) for batch, _ in selection.batches() for column in columns)
            found = (evidence(Labels.of(text).distinct) for text in cells if is_text(text))
            self._shown[table, evidence] = next(filter(None, found), None)
        return self._shown[table, evidence]

    def _shown_by_all(self, kinds: Sequence[Kind], evidence: Callable) -> str | None:
        found = {self._shown_by(table, kinds, evidence) for table in self.selections} - {None}
        return found.pop() if len(found) == 1 else None

    def _decimal(self, table: Table) -> str | None:
        kinds: list[Kind] = ["number", "percent"]
        return (
            self.layout.decimal
            or table.certain_decimal
            or self._shown_by(table, kinds, _decimal_evidence)
            or table.usual_decimal
            or self._shown_by_all(kinds, _decimal_evidence)
        )

    def _date_order(self, table: Table) -> str | None:
        return (
            self.layout.date_order
            or self._shown_by(table, ["date"], dates.order_evidence)
            or self._shown_by_all(["date"], dates.order_evidence)
        )

    def values(self, batch: Batch, name: str) -> np.ndarray | Labels:
        """Floats, dates, or labels that are "" where missing. An absent column is all missing."""
        kind, column = self.kinds[name], self.selections[batch.table].values.get(name)
        if column is None:
            batch, column = Batch(batch.table, batch.rows, {0: pa.nulls(len(batch), pa.string())}), 0
        if kind in ("category", "sign"):
            labels = Labels.of(batch.cells[column])
            absent = among(
                labels.distinct, set(self._missing(batch, column).words) - ({"-"} if kind == "sign" else set())
            )
            return Labels(pc.if_else(absent, "", labels.distinct), labels.codes)
        if kind == "date":
            return self._dates(batch, column)
        if kind == "boolean":
            return self.answers(batch, column)
        return self._numbers(batch, column, MEND_NUMBER, percent=kind == "percent")

    def _numbers(self, batch: Batch, column: int, remedy: str, *, percent: bool = False) -> np.ndarray:
        cells, numbers = plain(batch.cells[column]), None
        if is_number(cells):
            numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        elif is_text(cells):
            numbers = numerals.cast_plainly(cells)
            pointed = numbers is not None and pc.any(pc.match_substring(cells, ".")).as_py()
            if pointed and self._decimal(batch.table) != ".":
                numbers = None
        if numbers is None:
            numbers = self._written_numbers(batch, column, remedy, percent)
        batch.refuse(np.isinf(numbers), column, "is infinite. Correct it, or leave the cell empty.")
        for code in self._missing(batch, column).numbers:
            numbers[numbers == code] = np.nan
        return numbers + 0.0  # Negative zero would be stored differently from zero.

    def _written_numbers(self, batch: Batch, column: int, remedy: str, percent: bool) -> np.ndarray:
        labels = Labels.of(batch.cells[column])
        filled = ~among(labels.distinct, self._missing(batch, column).words)
        text = numerals.standard_form(numerals.without_percent(labels.distinct) if percent else labels.distinct)
        marked = numerals.depends_on_mark(text) & filled
        decimal = self._decimal(batch.table) if marked.any() else "."
        if decimal is None:
            problem = "could have a decimal or a thousands mark. Pass --decimal . or --decimal , to say which."
            batch.refuse(labels.spread(marked & ~np.isnan(numerals.parse(text, "."))), column, problem)
        numbers = np.where(filled, numerals.parse(text, decimal or "."), np.nan)
        bad = np.isnan(numbers) & filled
        if bad.any():
            other = bad & ~np.isnan(numerals.parse(text, "." if decimal == "," else ","))
            problem = f"does not fit the decimal mark in use, '{decimal}'. Correct it, or pass --decimal."
            batch.refuse(labels.spread(other), column, problem)
            batch.refuse(labels.spread(bad), column, f"is not a number. {remedy}")
        return labels.spread(numbers)

    def counts(self, batch: Batch, column: int, remedy: str = "Correct it, or leave it empty.") -> np.ndarray:
        """Whole numbers as floats, NaN where missing."""
        counts = self._numbers(batch, column, remedy)
        batch.refuse(counts < 0, column, f"is negative, and a count cannot be. {remedy} {IF_A_CODE}")
        batch.refuse(counts > np.floor(counts), column, f"is not a whole number, as a count is. {remedy}")
        batch.refuse(counts > MAX_COUNT, column, f"is above the largest count, {MAX_COUNT:,}. {remedy}")
        return counts

    def answers(
        self, batch: Batch, column: int, yes: Sequence[str] = (), no: Sequence[str] = (), problem: str = NO_ANSWER
    ) -> np.ndarray:
        """1, 0 or NaN. `yes` and `no` add to the usual words."""
        labels = Labels.of(batch.cells[column])
        true = among(labels.distinct, [*YES, *yes, "y", "t", "1", "1.0", "1,0"])
        false = among(labels.distinct, [*NO, *no, "n", "f", "0", "0.0", "0,0"])
        bad = ~(true | false | among(labels.distinct, self._missing(batch, column).words))
        batch.refuse(labels.spread(bad), column, problem)
        return labels.spread(np.select([true, false], [1.0, 0.0], np.nan))

    def in_progress(self, batch: Batch, column: int) -> np.ndarray:
        return self.answers(batch, column, ["in progress", "in_progress", "ongoing", "x"], ["mastered", "done"]) == 1

    def _dates(self, batch: Batch, column: int) -> np.ndarray:
        cells = plain(batch.cells[column])
        moments = dates.from_arrow(cells) if is_date(cells) else self._written_dates(batch, column)
        return np.where(np.isin(moments, self._missing(batch, column).moments), dates.NO_DATE, moments)

    def _written_dates(self, batch: Batch, column: int) -> np.ndarray:
        labels, header = Labels.of(batch.cells[column]), batch.table.header[column]
        text, filled = (
            numerals.standard_form(labels.distinct),
            ~among(labels.distinct, self._missing(batch, column).words),
        )
        depends = dates.depends_on_order(text) & filled
        order = self._date_order(batch.table) if depends.any() else "dmy"
        if order is None:
            problem = "could have the day or the month first. Pass --date-order dmy or --date-order mdy."
            batch.refuse(labels.spread(depends), column, problem)
        text, years = dates.with_centuries(text, dates.last_year(header))
        moments = dates.parse(text, order or "dmy")
        if dates.names_a_date(header):
            numbers = numerals.parse(pc.replace_substring(text, ",", "."), ".")
            moments = np.where(np.isnat(moments), dates.from_numbers(numbers), moments)
        written = {"dmy": " with the day first", "mdy": " with the month first"}[order or "dmy"]
        problem = f"is not a date{written if depends.any() else ''}. Write it like 2025-04-30."
        batch.refuse(labels.spread(np.isnat(moments) & filled), column, problem)
        if (years * filled).any():
            self._check_centuries(batch, column, labels.spread(years * filled))
        return labels.spread(np.where(filled, moments, dates.NO_DATE))

    def _check_centuries(self, batch: Batch, column: int, years: np.ndarray) -> None:
        """`years` holds those that were written with two digits, and 0 in other rows."""
        header = batch.table.header[column]
        seen = self._short_years[header]
        seen.update(np.unique(years[years > 0]).tolist())
        # 26 and 29 are more likely three years apart than 97.
        if max(seen) - min(seen) > 94:
            problem = NO_CENTURY.format("the column's years would span a whole century")
            batch.refuse(np.isin(years, [min(seen), max(seen)]), column, problem)
        if dates.names_a_birth(header):
            for name, other in self.selections[batch.table].values.items():
                if self.kinds[name] == "date" and not dates.names_a_birth(batch.table.header[other]):
                    visits = self._dates(batch, other)
                    # A visit may come some months before a birth.
                    unborn = (years - 1970).astype("datetime64[Y]") > visits + np.timedelta64(366, "D")
                    problem = NO_CENTURY.format(f"the birth would come after the row's '{name}'")
                    batch.refuse(unborn & (years > 0) & (visits > np.datetime64("1905")), column, problem)


def _decimal_evidence(text: pa.Array) -> str | None:
    return numerals.decimal_evidence(numerals.standard_form(numerals.without_percent(text)))
