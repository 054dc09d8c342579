"""Whether a column holds numbers, dates, yes/no answers or categories."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from bnp_storage.tables import dates, numerals
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.text import Labels, among, as_meant, is_date, is_labelled, is_number, is_text, matches, plain

Kind = Literal["number", "percent", "boolean", "date", "category", "sign", "empty"]
"""A "sign" column is a category that holds "+", so that its "-" is a level and not a missing value."""

YES, NO = ("true", "yes"), ("false", "no")
CONVINCING_ROWS = 10_000


def infer_kinds(selections: Sequence[Selection], names: Sequence[str], missing: Sequence[str]) -> dict[str, Kind]:
    """Each column's kind, by the majority of its cells in all the tables."""
    tallies = count_cells(selections, names, missing)
    return {name: _decide(tallies[name]) for name in names}


def count_cells(
    selections: Sequence[Selection], names: Iterable[str], missing: Sequence[str]
) -> dict[str, Counter[str]]:
    """How many of each column's cells are "filled", and how many look like a "number", a "date" and so on."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    unsettled = set(names)
    for selection in selections:
        for batch, _ in selection.batches():
            for name in unsettled & selection.values.keys():
                tally = tallies[name]
                tally.update(_tally(batch.cells[selection.values[name]], name, missing))
                # A word after this many plain numbers is a fault, whatever follows it.
                if tally["number"] == tally["filled"] >= CONVINCING_ROWS and not dates.names_a_date(name):
                    unsettled.remove(name)
            if not unsettled:
                return tallies
    return tallies


def _tally(cells: pa.Array, name: str, missing: Sequence[str]) -> dict[str, int]:
    coded, cells = is_labelled(cells), as_meant(cells)
    declared = pa.types.is_dictionary(cells.type)
    cells = plain(cells)
    if is_date(cells):
        return dict.fromkeys(("filled", "date"), len(cells) - cells.null_count)
    numbers = None
    if is_number(cells) and not declared:
        numbers = cells.to_numpy(zero_copy_only=False).astype(float)
    elif is_text(cells) and not declared:
        numbers = numerals.cast_plainly(cells)
    if numbers is not None:
        count = int((~np.isnan(numbers)).sum())
        return {"filled": count, "number": count, **_day_numbers(numbers, name)}
    labels = Labels.of(cells)
    text, filled = numerals.standard_form(labels.distinct), ~among(labels.distinct, missing)
    dated = matches(text, dates.DATE_LIKE)
    numeric = matches(text, numerals.NUMBER_LIKE) & ~dated & (not declared)
    classes = {
        "filled": filled,
        "date": dated,
        "number": numeric,
        "percent": numeric & matches(text, ".*%"),
        "answer": among(text, YES + NO),
        "bit": among(text, "01"),
        "plus": among(text, "+"),
    }
    weights = np.bincount(labels.codes, minlength=len(text)) * filled
    counts = {label: int(weights[chosen].sum()) for label, chosen in classes.items()}
    if coded and declared:  # Read as a date, it would give its codes.
        return counts | {"date": 0}
    return counts | _day_numbers(labels.spread(numerals.parse(text, ".")), name)


def _day_numbers(numbers: np.ndarray, name: str) -> dict[str, int]:
    ranges = (dates.SERIAL_RANGE, dates.COMPACT_RANGE) if dates.names_a_date(name) else ()
    return {"day number": sum(int(((numbers >= low) & (numbers <= high)).sum()) for low, high in ranges)}


def _decide(tally: Counter[str]) -> Kind:
    filled = tally["filled"]
    if not filled:
        return "empty"
    if tally["answer"] and tally["answer"] + tally["bit"] == filled:
        return "boolean"
    if 2 * (tally["date"] + tally["day number"]) >= filled:
        return "date"
    if 2 * tally["number"] >= filled:
        return "percent" if tally["percent"] == tally["number"] else "number"
    return "sign" if tally["plus"] else "category"
