"""Rows in any order go in; whole subjects in the stored order come out, in bounded memory."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.errors import StoreError
from bnp_storage.stores.block import Block
from bnp_storage.tables.text import Labels

MEGABYTES, MEGABYTES_PER_COLUMN = 350, 2
"""What each thread of the sort may hold. DuckDB merges a fixed number of rows at a time, however wide they are."""
MANY_COLUMNS = 175
"""Past these, a second thread would take more memory than it is worth."""
BLOCK_CELLS = 2**21
OUTER_KEYS = 3
"""DuckDB sorts by this many of the keys. Hundreds exhaust its memory, so Arrow applies the rest by block."""
STORED = -1
"""The place of a row that the cohort already holds. Other places are `table << ROW_BITS | row`."""
ROW_BITS = 32
_NO_ROW = -2
"""The place of a stand-in, which takes a subject through the sort and is then left out."""

Column = np.ndarray | Labels


class Codebook:
    """Numbers for labels, in order of arrival. A missing label is -1."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.grew = False
        """Whether the last call to `encode` met a new label."""
        self.order: list[str] = []
        """The order that the sources declare, if any. Other labels follow, by alphabet."""

    def encode(self, labels: Labels) -> np.ndarray:
        used = np.bincount(labels.codes, minlength=len(labels.distinct)) > 0
        before = len(self.codes)
        codes = np.full(len(used), -1, dtype=np.int32)
        codes[used] = [
            self.codes.setdefault(label, len(self.codes)) if label else -1
            for label in labels.distinct.filter(used).to_pylist()
        ]
        self.grew = len(self.codes) > before
        return labels.spread(codes)

    @property
    def levels(self) -> list[str]:
        declared = [label for label in self.order if label in self.codes]
        return declared + sorted(self.codes.keys() - set(declared))

    @property
    def dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(pd.Index(self.levels, dtype=str), ordered=bool(self.order))

    def ranks(self) -> np.ndarray:
        """Each code's position among the sorted levels; the last entry keeps -1 as it is."""
        positions = {label: position for position, label in enumerate(self.levels)}
        return np.array([*(positions[label] for label in self.codes), -1], dtype=np.int32)


class Sorter(ExitStack):
    """Sorts by site, subject, the `keys` columns, and place. Nothing stays on disk after it closes."""

    def __init__(self, columns: Sequence[str], keys: Sequence[str]) -> None:
        super().__init__()
        # Fields are numbered, since a column's name can be anything.
        self.fields = {name: f"c{position}" for position, name in enumerate(columns)}
        self.keys = [self.fields[name] for name in keys]
        self.codebooks = {"site": Codebook()}
        self.spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.writer: Any = None
        self.types: dict[str, np.dtype] = {}

    def add(self, sites: Labels, subjects: Labels, places: np.ndarray, columns: dict[str, Column]) -> None:
        arrays = {"site": sites, "place": places} | {self.fields[name]: columns[name] for name in self.fields}
        for field, values in arrays.items():
            if isinstance(values, Labels):
                arrays[field] = self.codebooks.setdefault(field, Codebook()).encode(values)
        batch = pa.record_batch({"subject": subjects.to_arrow(), **arrays})
        if self.writer is None:
            self.writer = pa.ipc.new_stream(self.spool, batch.schema)
            self.types = {name: values.dtype for name, values in columns.items() if isinstance(values, np.ndarray)}
        self.writer.write_batch(batch)

    def add_subjects(self, sites: Labels, subjects: Labels) -> None:
        """These come out even if they have no rows. Some rows must have been added, to give the columns' types."""
        size = len(subjects.codes)
        missing = Labels(pa.array([""]), np.zeros(size, dtype=np.int32))
        columns = {name: np.zeros(size, self.types[name]) if name in self.types else missing for name in self.fields}
        self.add(sites, subjects, np.full(size, _NO_ROW), columns)

    def subjects(self) -> Iterator[pa.Array]:
        """The id of every row so far, a batch at a time."""
        self.spool.seek(0)
        for batch in pa.ipc.open_stream(self.spool):
            position = self.spool.tell()
            self.spool.seek(0, os.SEEK_END)  # The caller may stop here, and add more.
            yield batch["subject"]
            self.spool.seek(position)

    def codebook(self, column: str) -> Codebook:
        return self.codebooks[self.fields[column]]

    def blocks(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Whole subjects, and each row's place."""
        types = {field: book.dtype for field, book in self.codebooks.items()}
        unfinished: list[pa.RecordBatch] = []
        for batch in self._sorted():
            rows = pa.concat_batches([*unfinished, batch])
            starts = _subject_starts(rows)
            unfinished = [rows.slice(starts[-1])]
            if len(starts) > 1:
                yield self._block(rows.slice(0, starts[-1]), starts[:-1], types)
        for rows in unfinished:
            yield self._block(rows, np.array([0]), types)

    def _block(self, rows: pa.RecordBatch, starts: np.ndarray, types: dict) -> tuple[Block, np.ndarray]:
        if len(self.keys) > OUTER_KEYS:
            owners = pa.array(np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows))))
            order = [(field, "ascending") for field in ["owner", *self.keys, "place"]]
            rows = rows.append_column("owner", owners).sort_by(order)
        columns = {}
        for name, field in self.fields.items():
            values = rows[field].to_numpy(zero_copy_only=False)
            columns[name] = pd.Categorical.from_codes(values, dtype=types[field]) if field in types else values
        sites = np.array([*types["site"].categories, ""], dtype=object)
        block = Block(
            subjects=rows["subject"].take(starts).to_numpy(zero_copy_only=False),
            sites=sites[rows["site"].to_numpy()[starts]],
            sizes=np.diff(starts, append=len(rows)),
            rows=pd.DataFrame(columns, copy=False),
        )
        places = rows["place"].to_numpy()
        real = places != _NO_ROW
        return block.keep_rows(real), places[real]

    def _ranked(self) -> pa.RecordBatchReader:
        self.writer.close()
        self.spool.seek(0)
        reader = pa.ipc.open_stream(self.spool)
        ranks = {field: book.ranks() for field, book in self.codebooks.items()}

        def rank(batch: pa.RecordBatch) -> pa.RecordBatch:
            ranked = {field: order[batch[field].to_numpy()] for field, order in ranks.items()}
            return pa.record_batch({field: ranked.get(field, batch[field]) for field in batch.schema.names})

        return pa.RecordBatchReader.from_batches(reader.schema, map(rank, reader))

    def _sorted(self) -> Iterator[pa.RecordBatch]:
        import duckdb

        threads = 1 if len(self.fields) > MANY_COLUMNS else 2
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{threads * (MEGABYTES + MEGABYTES_PER_COLUMN * len(self.fields))}MB",
            "threads": threads,
            "temp_directory": self.enter_context(tempfile.TemporaryDirectory(prefix="bnp-sort-")),
        }
        database = self.enter_context(closing(duckdb.connect(config=settings)))
        database.execute("SET enable_progress_bar = false")
        order = ", ".join(["site", "subject", *self.keys[:OUTER_KEYS], "place"])
        rows = database.from_arrow(self._ranked().__arrow_c_stream__()).order(order)
        try:
            yield from rows.to_arrow_reader(BLOCK_CELLS // (len(self.fields) + 3))
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            cause = str(error).splitlines()[0]
            raise StoreError(f"Sorting ran out of room ({cause}). Set TMPDIR to a larger disk.") from None
        except RuntimeError as error:
            if "interrupted" in str(error):  # How DuckDB reports Ctrl-C.
                raise KeyboardInterrupt from None
            raise


def _subject_starts(rows: pa.RecordBatch) -> np.ndarray:
    changed = [np.asarray(pc.not_equal(rows[key][1:], rows[key][:-1])) for key in ("site", "subject")]
    return np.flatnonzero(np.concatenate([[True], changed[0] | changed[1]]))
