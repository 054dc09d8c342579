"""Value labels of SPSS and Stata files: which codes are categories, which are amounts, and what each is called."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.labels import clean_label, folded, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.dates import DATE_LIKE
from bnp_storage.tables.declared import Declared
from bnp_storage.tables.numerals import NUMBER_LIKE
from bnp_storage.tables.text import MISSING, among, as_text, labelled, matches

TIME_UNIT = r"(hour|day|week|month|year|wk|mo|yr|tag|woche|monat|jahr|jour|semaine|mois|día|semana|mes|año)(s|e|es|n)?"
TIME_COLUMN = rf"(study|visit|followup|fu)?(t|time(point)?|visit|wave|occasion|session|{TIME_UNIT})(no|num|number)?"
NO_ANSWER_CODE = r"-\d+|9*[789]"
"""The usual codes of "refused" and "not known", whose labels say nothing of the other values."""


def with_labels(name: str, codes: pa.Array, labels: dict[Any, str], layout: Layout) -> tuple[pa.Array, list[str]]:
    """The column's cells, and what its codes are called, in their order."""
    is_text = not pa.types.is_floating(codes.type)
    # Stata's missing values .a to .z can have labels too.
    labels = {code: clean_label(str(label)) for code, label in labels.items() if isinstance(code, str) == is_text}
    labels = {code: label for code, label in labels.items() if label and not pd.isna(code) and code != ""}
    seen = set(codes.drop_null().unique().to_pylist()) - {""}
    is_subject = match_column(layout.subject, [name])
    if not labels or (is_subject and not seen <= labels.keys()):
        return codes, []
    known = pa.array(sorted(seen | labels.keys()), codes.type)
    written = as_text(known)
    given = pa.array([labels.get(code, "") for code in known.to_pylist()], pa.string())
    if not (is_subject or any(match_column(key, [name]) for key in (layout.site or "site", layout.task))):
        missing = Declared.of(layout.missing, name).words
        words = {word for word in MISSING if re.search("[a-z]", word)} | set(missing) - {""}
        kept = ~(among(written, missing) | among(given, words))
        known, written, given = known.filter(kept), written.filter(kept), given.filter(kept)
    names = _distinct_names(written.to_pylist(), given.to_pylist())
    positions = pc.index_in(codes, known)
    named = pa.DictionaryArray.from_arrays(positions, pa.array(names, pa.string()))
    if is_subject or (matches(given, NUMBER_LIKE) | matches(given, DATE_LIKE)).all():
        return named.dictionary_decode(), names  # As Stata's `encode` leaves them: the labels are the values.
    numbers = pd.to_numeric(known.to_numpy(zero_copy_only=False), errors="coerce").astype(float)
    is_amount = not np.isnan(numbers).any() and _is_amount(
        name,
        {number: label for number, label in zip(numbers, given.to_pylist(), strict=True) if label},
        set(numbers[positions.drop_null().unique().to_numpy()]),
    )
    return labelled(known.take(positions), named, is_amount), names


def _distinct_names(codes: list[str], labels: list[str]) -> list[str]:
    """A code without a label is its own name. Codes that share a label are told apart, as in "Other (8)"."""
    uses = Counter(label or code for code, label in zip(codes, labels, strict=True))
    return [
        f"{label} ({code})" if label and uses[label] > 1 else label or code
        for code, label in zip(codes, labels, strict=True)
    ]


def _is_amount(name: str, labels: dict[float, str], seen: set[float]) -> bool:
    if re.fullmatch(TIME_COLUMN, folded(name)) or _states_times(labels):
        return True
    if bare := seen - labels.keys():
        top = max(bare)
        answers = [code for code in labels if 0 <= code <= top + 1 or not re.fullmatch(NO_ANSWER_CODE, f"{code:g}")]
        return _is_scale(answers, bare)
    # A few rows may hold just one end of a scale.
    return len(seen) < 2 and len(labels) < 3 and 1 not in np.diff(sorted(labels))


def _states_times(labels: dict[float, str]) -> bool:
    """Whether most labels only put a unit to their code, as "Month 6" does to 6."""
    stated = [
        bool(re.search(rf"\b({TIME_UNIT}\W*{code:g}|{code:g}\W*{TIME_UNIT})\b", label.lower()))
        for code, label in labels.items()
        if code
    ]
    return 2 * sum(stated) > len(stated)


def _is_scale(named: Collection[float], bare: Collection[float]) -> bool:
    """A scale has labels at its ends and perhaps its middle. A category has them on neighbouring codes."""
    codes = np.array(sorted({*named, *bare}))
    if len(bare) > 2 * len(named) or (codes != np.round(codes)).any() or np.isinf(codes).any():
        return True
    if len(named) >= 3 * len(bare):
        return False
    if len(bare) >= len(named) and min(named) < min(bare) and max(bare) < max(named):
        return True
    return np.gcd.reduce(np.diff(codes).astype(np.int64)) not in np.diff(sorted(named))
