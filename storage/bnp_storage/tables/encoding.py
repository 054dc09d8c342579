"""Which encoding a text file has, and a word for the user to check where that is a guess."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

import charset_normalizer

WESTERN = "cp1252"
ENCODINGS = ["utf_8", "utf_16", WESTERN]
"""The first that fits is taken: a few accented names are too little text to rank code pages by."""
WORDS_JUDGED = 1_000

_guesses: ContextVar[list[str] | None] = ContextVar("guesses", default=None)


def detect(sample: bytes) -> str | None:
    """None if the sample is in none of the encodings that need no naming."""
    fits = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    encoding = min((fit.encoding for fit in fits), key=ENCODINGS.index, default=None)
    return None if encoding == WESTERN and _is_another_alphabet(sample) else encoding


def _is_another_alphabet(sample: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252, so charset-normalizer judges whether the result is a mess.

    It gets only the words beyond ASCII, since it samples a few places and would miss one name in fifty.
    Alone it also refuses Núñez and Määttä, which unlike a garbled word have plain letters too.
    """
    words = list(islice(_words(sample, shortest=3), WORDS_JUDGED))
    garbled = [word for word in words if min(word) > 127 and len(set(word)) > 1]
    if 2 * len(garbled) <= len(words):
        return False
    text = b" ".join(garbled * 4)  # It passes any text of under eight letters.
    return not charset_normalizer.from_bytes(text, cp_isolation=[WESTERN], preemptive_behaviour=False)


def _words(sample: bytes, shortest: int) -> Iterator[bytes]:
    """Those with a character beyond ASCII."""
    found = re.finditer(rb"[A-Za-z\x80-\xff]{%d,}" % shortest, sample)
    return (word[0] for word in found if not word[0].isascii())


@contextmanager
def showing_guesses() -> Iterator[None]:
    """Within this, the first file that is taken for Windows-1252 has one of its words printed on stderr.

    The word may be an id. So it is no warning, which Prefect and Dask would log, and nothing is shown unasked.
    """
    token = _guesses.set([])
    try:
        yield
    finally:
        _guesses.reset(token)


def show_guess(file: str, sample: bytes) -> None:
    shown = _guesses.get()
    if shown is not None and not shown:
        shown.append(file)
        # Code pages differ in their letters, which lie at the top.
        words = islice(_words(sample, shortest=1), WORDS_JUDGED)
        word = max(words, key=lambda word: (max(word) >= 0xC0, len(word) > 2)).decode(WESTERN, errors="replace")
        remedy = "If that is garbled, name the file's encoding with --encoding."
        print(f"{file} is read as Windows-1252, which gives {word[:40]!r}. {remedy}", file=sys.stderr)
