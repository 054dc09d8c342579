"""CSV and its relatives. Arrow reads the rows; Python's slower reader finds the header and line numbers."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import batched, islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bnp_storage.io import files
from bnp_storage.io.formula_guard import unguard
from bnp_storage.io.threads import read_ahead
from bnp_storage.labels import PADDING, clean_label
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_LINE_BYTES
from bnp_storage.tables import encoding
from bnp_storage.tables.table import BATCH_CELLS, HEAD_ROWS, Name, Table, find_header

SEPARATORS = ",;\t|"
COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
BLOCK_BYTES = MAX_LINE_BYTES
COLUMNS_A_BLOCK, MOST_BLOCKS = 50, 8
"""Each column of a batch has a fixed cost, so a wide table's batches take several blocks."""
MARGIN_BYTES = 2**12
LONG_LINE = f"a line is longer than {MAX_LINE_BYTES >> 20} MB, which is the limit. Check that this is a table."
NAME_ENCODING = "Save it as CSV UTF-8, or name its encoding with --encoding, such as cp1251 or cp1253."
NOT_TEXT = f"this is not a table in a known format and encoding. {NAME_ENCODING}"

Record = tuple[int, list[str]]
"""A row's first line, and its cells."""


class DelimitedTable(Table):
    def __init__(self, address: str, name: Name, layout: Layout, expected: Sequence[str]) -> None:
        self.address, self.name = address, name
        with self._open() as stream:
            sample = self._block(stream)
            self._is_large = len(sample) == BLOCK_BYTES
            self.encoding = layout.encoding or self._encoding(sample, stream)
        text = sample.decode(self.encoding, errors="replace").removeprefix("\ufeff")
        lines = list(islice(io.StringIO(text, newline=""), 4 * HEAD_ROWS))
        heads = {mark: self._head(lines, mark) for mark in SEPARATORS}
        found = {mark: find_header([cells for _, cells in head], expected) for mark, head in heads.items()}
        self.separator = max(SEPARATORS, key=lambda mark: found[mark][1])
        head, (position, (_, filled)) = heads[self.separator], found[self.separator]
        if not filled:
            raise name.error("the file is empty. Export it again.")
        self.header = [clean_label(cell) for cell in unguard(pa.array(head[position][1])).to_pylist()]
        if any("\0" in column for column in self.header):
            raise name.error(NOT_TEXT)
        below = head[position + 1 :]
        self.first_line = below[0][0] if below else None
        self._fit_width([cells for _, cells in below if not self._is_filler(cells)])
        # Arrow takes a quote that follows a space for text.
        self.padded_quotes = f'{self.separator} "' in text
        self.usual_decimal = "." if self.separator == "," else None

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        system, path = files.locate(self.address)
        source = path if files.is_local(self.address) else system.open(path)
        return pa.input_stream(source, compression=COMPRESSIONS.get(path.rpartition(".")[2].lower()))

    def _block(self, stream: IO[bytes]) -> bytes:
        block = stream.read(BLOCK_BYTES)
        if len(block) == BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
            raise self.name.error(LONG_LINE)
        return block

    def _encoding(self, sample: bytes, rest: IO[bytes]) -> str:
        """Only text beyond ASCII tells, and the first may come late."""
        while sample.isascii():
            if not (sample := self._block(rest)):
                return "utf_8"
        sample += (more := rest.read(MARGIN_BYTES))
        while len(more) == MARGIN_BYTES and len(sample) > BLOCK_BYTES and sample[-1] > 127:
            sample = sample[:-2]  # End on a whole character.
        found = encoding.detect(sample)
        if found is None:
            raise self.name.error(NOT_TEXT)
        if found == encoding.WESTERN:
            encoding.show_guess(self.name.shown, sample)
        return found

    def _lines(self, stream: IO[bytes]) -> Iterator[str]:
        # Bytes that do not decode become lone surrogates, so that their line can be named.
        text = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape", newline="")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
            if len(line) == MAX_LINE_BYTES:
                raise self.name.error(LONG_LINE, at=f"line {number}")
            yield line

    def _parse(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[Record]:
        reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error:
            yield start, ['"']  # Stands for a row whose quote never closes.

    def _head(self, lines: list[str], separator: str) -> list[Record]:
        return list(islice(self._parse(lines, separator), HEAD_ROWS))

    def _fit_width(self, rows: list[list[str]]) -> None:
        """A separator may end the header and not the rows, or the rows and not the header."""
        if rows:
            named = max(position for position, name in enumerate(self.header) if name) + 1
            width = len(rows[0])
            if width >= named and not any(cell.strip() for row in rows for cell in row[len(self.header) :]):
                self.header = (self.header + [""] * width)[:width]

    @staticmethod
    def _is_filler(cells: Sequence[str]) -> bool:
        text = "".join(cells).strip(PADDING + '"\x1a' if len(cells) > 1 else PADDING + "\x1a")
        return not text or (len(cells) == 1 and text.startswith(("#", "```")))

    def _records(self, *, strict: bool = False) -> Iterator[Record]:
        """The data rows that Arrow yields, refusing any that it would."""
        with self._open() as stream:
            for line, cells in self._parse(self._lines(stream), self.separator, strict=strict):
                if line < (self.first_line or 0):
                    continue
                if strict and any("\udc80" <= letter <= "\udcff" for letter in _non_ascii(cells)):
                    raise self.name.error(f"this is not {self.encoding}. {NAME_ENCODING}", at=f"line {line}")
                if cells == ['"']:
                    raise self.name.error("a quote is not closed. Close or remove it.", at=f"line {line}")
                if len(cells) == len(self.header):
                    yield line, cells
                elif not self._is_filler(cells):
                    raise self.name.error(
                        f"the header has {len(self.header)} cells and this row has {len(cells)}. Complete "
                        f"or remove the row, and put quotes around any value that holds {self.separator!r}.",
                        at=f"line {line}",
                    )

    def _check_every_line(self) -> None:
        for _ in self._records(strict=True):
            pass

    def line(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None))[0]}"

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        return read_ahead(self._read(columns)) if self._is_large else self._read(columns)

    def _read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        if self.first_line is None:
            return
        # An unclosed quote in the last column swallows later rows, and every row still has its width.
        last, checked = len(self.header) - 1, False
        wanted = sorted({*columns, last})
        for arrays in self._slow_batches(wanted) if self.padded_quotes else self._fast_batches(wanted):
            if not checked and _has_line_break(arrays[-1]):
                self._check_every_line()
                checked = True
            yield [unguard(array) for array in arrays[: len(columns)]]

    def _slow_batches(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        records = self._records(strict=True)
        while rows := list(islice(records, BATCH_CELLS // len(self.header))):
            yield [pa.array([cells[column] for _, cells in rows], pa.string()) for column in columns]

    def _fast_batches(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        names = [str(position) for position in range(len(self.header))]
        options = {
            "read_options": pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=(self.first_line or 1) - 1,
                block_size=BLOCK_BYTES,
                encoding=self.encoding.replace("utf_8", "utf8"),
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=self._skip_filler
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=[names[column] for column in columns]
            ),
        }
        try:
            with pyarrow.csv.open_csv(self._open(), **options) as reader:
                for batches in batched(reader, min(1 + len(names) // COLUMNS_A_BLOCK, MOST_BLOCKS), strict=False):
                    yield (pa.concat_batches(batches) if batches[1:] else batches[0]).columns
            return
        except pa.ArrowInvalid, UnicodeError:
            pass  # These quote the row, so ours is raised outside the handler.
        if sum(1 for _ in self._records(strict=True)):
            raise self.name.error(NOT_TEXT)

    def _skip_filler(self, row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if self._is_filler(row.text.split(self.separator)) else "error"


def _non_ascii(cells: list[str]) -> str:
    text = "".join(cells)
    return "" if text.isascii() else text


def _has_line_break(text: pa.Array) -> bool:
    return any(pc.any(pc.match_substring(text, mark)).as_py() for mark in "\n\r")
