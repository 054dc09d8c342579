"""Cells as text. A column repeats itself, so the work is done once per distinct value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.labels import PADDING, clean_label

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "#null!", "missing", "\\n"),
    *(".", "?", "-", "--", "–", "—"),
)


@dataclass(frozen=True)
class Labels:
    """A column as cleaned text: row `i` holds `distinct[codes[i]]`. Cleaning can make two of them equal."""

    distinct: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array) -> Labels:
        encoded = pc.dictionary_encode(
            plain(cells.field("label") if is_labelled(cells) else cells), null_encoding="encode"
        )
        text = pc.utf8_trim(as_text(encoded.dictionary), PADDING)
        unusual = pc.or_(pc.invert(pc.string_is_ascii(text)), pc.match_substring(text, "\r"))
        return cls(mend(text, unusual, clean_label), encoded.indices.to_numpy())

    def spread(self, per_distinct: pa.Array | np.ndarray) -> np.ndarray:
        return np.asarray(per_distinct)[self.codes]

    def among(self, words: Iterable[str]) -> np.ndarray:
        return self.spread(among(self.distinct, words))

    def to_arrow(self) -> pa.Array:
        return self.distinct.take(self.codes)


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def labelled(codes: pa.Array, labels: pa.Array, is_amount: bool) -> pa.Array:
    """Cells with value labels. Whoever wants a number gets the code, and whoever wants a category the label."""
    return pa.StructArray.from_arrays([codes, labels], ["amount" if is_amount else "code", "label"])


def is_labelled(cells: pa.Array) -> bool:
    return pa.types.is_struct(cells.type) and cells.type.names in (["amount", "label"], ["code", "label"])


def as_meant(cells: pa.Array) -> pa.Array:
    """Of labelled cells, the side to read if nobody asks for the other."""
    return cells.field("amount" if "amount" in cells.type.names else "label") if is_labelled(cells) else cells


def plain(cells: pa.Array) -> pa.Array:
    """The cells as numbers, booleans, dates or text, whatever else they were stored as."""
    cells = cells.field(0) if is_labelled(cells) else cells
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_decimal(cells.type) or pa.types.is_float16(cells.type):
        return cells.cast(pa.float64())
    if is_number(cells) or is_date(cells) or is_text(cells) or pa.types.is_boolean(cells.type):
        return cells
    return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())


def is_number(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_date(cells: pa.Array) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def as_text(cells: pa.Array) -> pa.Array:
    """Missing cells are "". An id that a package stored as 7.0 is "7"."""
    cells = plain(as_meant(cells))
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.if_else(whole, cells, 0).cast(pa.int64(), safe=False).cast(pa.string())
        text = pc.if_else(pc.is_nan(cells), "", pc.if_else(whole, digits, text))
    elif pa.types.is_timestamp(cells.type):
        text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    return text.fill_null("")


def mend(text: pa.Array, chosen: pa.Array, change: Callable[[str], str]) -> pa.Array:
    if not pc.any(chosen).as_py():
        return text
    changed = pa.array([change(cell) for cell in text.filter(chosen).to_pylist()], text.type)
    return pc.replace_with_mask(text, chosen, changed)


def among(text: pa.Array, words: Iterable[str]) -> np.ndarray:
    """Which cells are one of these words, in any case."""
    choices = pa.array([word.lower() for word in words], pa.string())
    return np.asarray(pc.is_in(pc.utf8_lower(text), choices))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"))
