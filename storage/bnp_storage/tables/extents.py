"""How far a workbook's sheets reach, found before calamine sets aside memory for every cell up to the last."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree

from bnp_storage.limits import MAX_CELLS, MAX_CELLS_PER_FILLED, MAX_PACKING, SMALL_SHEET_CELLS, SMALL_UNPACKED_BYTES
from bnp_storage.tables.table import Name

FILLED_CELL = re.compile(rb"""<(?:\w+:)?c(?: [^<>]*?)? r=["']([A-Z]+)(\d+)["'][^<>]*(?<!/)>(?!</)""")
BLOCK_BYTES, LONGEST_TAG = 2**22, 2**10


@dataclass
class Extent:
    sheet: str
    rows: int = 0
    columns: int = 0
    filled: int = 0

    def add(self, row: int, column: int, filled: int) -> None:
        self.rows, self.columns, self.filled = max(self.rows, row), max(self.columns, column), self.filled + filled

    def check(self, name: Name) -> None:
        reach = f"reaches row {self.rows:,} and column {self.columns:,}"
        if self.rows * self.columns > max(SMALL_SHEET_CELLS, MAX_CELLS_PER_FILLED * self.filled):
            problem = (
                f"{reach}, with only {self.filled:,} cells filled. Past {SMALL_SHEET_CELLS:,} cells, one in "
                f"{MAX_CELLS_PER_FILLED} must be. Delete the stray cells (Ctrl+End finds the last), or save it as CSV."
            )
        elif self.rows * self.columns > MAX_CELLS:
            problem = f"{reach}, and the limit is {MAX_CELLS:,} cells. Save it as CSV."
        else:
            return
        raise name.error(f"sheet '{self.sheet}' {problem}", f"a sheet {problem}")


def check_workbook(content: bytes, name: Name) -> None:
    """Before it is opened, which reads all the text, and all the sheets of an OpenDocument file."""
    if archive := _archive(content):
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > max(SMALL_UNPACKED_BYTES, MAX_PACKING * len(content)):
            raise name.error(f"this unpacks to over {MAX_PACKING} times its size, which is the limit. Save it as CSV.")
        if "content.xml" in archive.namelist():
            for extent in _open_document_extents(archive.open("content.xml")):
                extent.check(name)


def check_sheets(content: bytes, titles: list[str], name: Name) -> None:
    """Before these sheets of an .xlsx file are read."""
    archive = _archive(content)
    if archive and "xl/workbook.xml" in archive.namelist():
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        parts = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"]) for link in links}
        members = {f"/{member.filename}".lower(): member for member in archive.infolist()}
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
            about = _attributes(sheet)
            if about["name"] in titles and (member := members.get(posixpath.normpath(parts[about["id"]]).lower())):
                _excel_extent(about["name"], archive.open(member)).check(name)


def _archive(content: bytes) -> zipfile.ZipFile | None:
    return zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _excel_extent(title: str, xml: IO[bytes]) -> Extent:
    """By pattern, since parsing the XML would take longer than reading the sheet does."""
    extent, rest = Extent(title), b""
    while block := xml.read(BLOCK_BYTES):
        text = rest + block
        rest = text[text.rfind(b"<") :][:LONGEST_TAG]
        if cells := FILLED_CELL.findall(text):
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
            column = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
            extent.add(max(map(int, {row for _, row in cells})), column, len(cells))
    return extent


def _open_document_extents(xml: IO[bytes]) -> Iterator[Extent]:
    extent, row = Extent(""), 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag.endswith("}table-row"):
            row, column = row + int(_attributes(element).get("number-rows-repeated", 1)), 0
            for about in map(_attributes, element):
                column += int(about.get("number-columns-repeated", 1))
                if "value-type" in about:
                    extent.add(row, column, 1)
            element.clear()
        elif element.tag.endswith("}table"):
            extent.sheet = _attributes(element).get("name", "")
            yield extent
            extent, row = Extent(""), 0
