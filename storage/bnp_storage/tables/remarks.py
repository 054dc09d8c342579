"""Whether text in the column of ids, in a row with no values, is an id or a heading or footnote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnp_storage.tables.summaries import SUMMARIES
from bnp_storage.tables.text import MISSING

MAX_NAME_WORDS = 4
# Words that are also common names, such as Max, April and Page, are left out.
_HEADING = re.compile(
    "|".join(
        [
            *SUMMARIES,
            "median|avg|overall|summary|count|all|none|unknown|blank|empty|tb[acd]|etc|end|continued",
            "(foot)?note|comment|remark|legend|key|source|see|data|table|example|draft|confidential|version",
            "updated|exported|printed|entered|checked|prepared|revised",
            "group|class(es|room)?|room|team|cohort|site|clinic|school|grade|level|phase|wave|arm|control|treatment",
            "children|kids|boys|girls|students|clients|patients|learners|participants|subjects|toddler|preschool",
            "intake|enrol+(ed|ment)|wait(ing|list)|pending|(in)?active|discharged|withdrawn|baseline",
            "morning|afternoon|week|month|year|term|(mon|tues|wednes|thurs|fri|satur|sun)day",
            "january|february|march|july|september|october|november|december",
        ]
    )
)
_MARK = re.compile(r"^[\W_]|[:;=*†‡!?%()\[\]<>]|\.$|^0-[A-Za-z]{3}-0$")


@dataclass(frozen=True)
class Form:
    """How an id is written. `C001` and `N-17` have one form, and `Ann Lee` and `Bo Diaz` another."""

    words: tuple[str, ...]
    signs: frozenset[str]
    """The words and marks that suggest a remark."""

    @classmethod
    def of(cls, outline: str) -> Form:
        lower = outline.lower()
        words = re.findall(r"[^\W\d_]+", lower)
        signs = [word for word in words if _HEADING.fullmatch(word) or _HEADING.fullmatch(word.removesuffix("s"))]
        signs += [lower] if lower in MISSING else _MARK.findall(outline)
        return cls(tuple(map(_kind, outline.split())), frozenset(signs))

    def speaks_for_itself(self, labelled: bool) -> bool:
        return not self.signs and (self.words == ("code",) or (labelled and len(self.words) <= MAX_NAME_WORDS))


def _kind(word: str) -> str:
    if not any(map(str.isalpha, word)):
        return word  # Keeps 12 apart from a date.
    if "0" in word:
        return "code"
    return "capitals" if word.isupper() else "name" if word[0].isupper() else "word"


def _forms(ids: pa.Array) -> tuple[list[Form], np.ndarray]:
    """Forms, and which is each id's. Without their digits, few ids differ."""
    outlines = pc.dictionary_encode(pc.replace_substring_regex(ids, r"\d+", "0"))
    return list(map(Form.of, outlines.dictionary.to_pylist())), outlines.indices.to_numpy()


def are_ids(texts: pa.Array, labelled: np.ndarray, known: Iterable[pa.Array]) -> np.ndarray:
    """`labelled` marks those beside a task or a site. `known` ids are read only for as long as there is doubt."""
    forms, codes = _forms(texts)
    alone, beside = (np.array([form.speaks_for_itself(flag) for form in forms], bool) for flag in (False, True))
    sure = np.where(labelled, beside[codes], alone[codes])
    unseen = {forms[code] for code in np.unique(codes[~sure])}
    for ids in known if unseen else ():
        unseen.difference_update(_forms(pc.unique(ids))[0])
        if not unseen:
            break
    return sure | np.array([form not in unseen for form in forms], bool)[codes]
