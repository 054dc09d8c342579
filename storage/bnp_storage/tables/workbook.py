"""Excel and OpenDocument workbooks. A column may mix numbers, dates and text, so every cell becomes text."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bnp_storage.io import files
from bnp_storage.labels import clean_label, listed, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.extents import check_sheets, check_workbook
from bnp_storage.tables.table import BATCH_CELLS, HEAD_ROWS, Name, Table, find_header


class WorkbookTable(Table):
    def __init__(self, address: str, name: Name, layout: Layout, expected: Sequence[str]) -> None:
        self.name, self.decimal = name, layout.decimal or "."
        content = files.read_bytes(address)
        check_workbook(content, name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = self._candidates(book, layout.sheet)
        check_sheets(content, titles, name)
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            for title in titles
        }
        found = {
            title: find_header([list(map(self._text, row)) for row in rows[:HEAD_ROWS]], expected)
            for title, rows in sheets.items()
        }
        matched = {title: score[0] for title, (_, score) in found.items() if score[1]}
        if not matched:
            raise name.error("the workbook is empty. Export it again.")
        self.sheet, *rivals = (title for title in matched if matched[title] == max(matched.values()))
        if rivals:
            remedy = "Choose one with --sheet."
            raise name.error(
                f"the table could be on any of the sheets {listed([self.sheet, *rivals])}. {remedy}",
                f"the table could be on several sheets. {remedy}",
            )
        self.above = found[self.sheet][0] + 1
        self.header = [clean_label(self._text(cell)) for cell in sheets[self.sheet][self.above - 1]]
        self.rows = sheets[self.sheet][self.above :]
        if any(isinstance(cell, float) and not cell.is_integer() for row in self.rows for cell in row):
            self.certain_decimal = self.decimal

    def _candidates(self, book: CalamineWorkbook, chosen: str | None) -> list[str]:
        if chosen is None:
            shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
        title = match_column(chosen, book.sheet_names)
        if title is None:
            problem = f"there is no sheet '{chosen}'."
            raise self.name.error(f"{problem} The sheets are: {listed(book.sheet_names)}.", problem)
        return [title]

    def _text(self, cell: Any) -> str:
        if isinstance(cell, float):
            return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", self.decimal)
        return str(cell)

    def line(self, row: int) -> str:
        return f"row {self.above + row + 1}"

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = BATCH_CELLS // len(columns)
        for start in range(0, len(self.rows), step):
            rows = self.rows[start : start + step]
            yield [pa.array([self._text(row[column]) for row in rows], pa.string()) for column in columns]
