"""Numbers as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.tables.text import matches, mend

_PLAIN_FORMS = {0x2212: "-", 0x2013: "-", 0x2019: "'"} | {0xFF01 + i: chr(0x21 + i) for i in range(94)}
_USUAL_BLANKS = pa.array(["", "NA"])

NUMBER_LIKE = r"(?i)[<>=~≤≥$€£¥ ]*[+-]?([.,]?\d[\d., ']*(e[+-]?\d+)?[^\d]{0,10}|inf|infinity|∞)"
"""Also with a unit or a bound: such a cell is a number that needs mending, not a category."""


def _pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"


def cast_plainly(text: pa.Array) -> np.ndarray | None:
    """The fast path: every cell is blank, or a number as a program writes it."""
    blank = pc.is_in(text, _USUAL_BLANKS.cast(text.type))
    try:
        filled = pc.if_else(blank, None, text) if pc.any(blank).as_py() else text
        pc.cast(filled[:100], pa.float64())  # A failing cast is slow, so a few cells go first.
        return pc.cast(filled, pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None


def standard_form(text: pa.Array) -> pa.Array:
    """With ASCII digits, and any minus sign in front."""
    text = mend(text, pc.invert(pc.string_is_ascii(text)), lambda cell: cell.translate(_PLAIN_FORMS))
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))).as_py():
        return pc.replace_substring_regex(text, r"^\((\d[\d., ']*)\)$|^(\d[\d., ']*)-$", r"-\1\2")
    return text


def without_percent(text: pa.Array) -> pa.Array:
    return pc.utf8_rtrim(text, "% ")


def decimal_evidence(text: pa.Array) -> str | None:
    """The mark shown by the first cell that can be read in only one way."""
    point, comma = matches(text, _pattern(".")), matches(text, _pattern(","))
    telling = point != comma
    return ("." if point[telling.argmax()] else ",") if telling.any() else None


def depends_on_mark(text: pa.Array) -> np.ndarray:
    return matches(text, r"[+-]?[\d ']*[.,][\d., ']*([eE][+-]?\d+)?") & ~matches(text, r"[.,]")


def parse(text: pa.Array, decimal: str) -> np.ndarray:
    """NaN where a cell is not a number."""
    valid = pc.if_else(matches(text, _pattern(decimal)), text, None)
    for mark in " '" + ("," if decimal == "." else "."):
        valid = pc.replace_substring(valid, mark, "")
    numbers = pc.replace_substring(valid, ",", ".").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False, writable=True)


def parse_loosely(text: pa.Array) -> np.ndarray:
    """For a look at cells whose table's conventions are not known yet."""
    text = standard_form(without_percent(text))
    return parse(text, decimal_evidence(text) or ".")
