"""Names as people type them: of columns, subjects, tasks and categories."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from bnp_storage.errors import InputError

PADDING = " \t\r\n\0\u200b\ufeff"


def clean_label(text: str) -> str:
    """The text without the differences that nobody can see."""
    spaced = re.sub("[\u00a0\u2000-\u200a\u202f\u3000]", " ", text)
    return unicodedata.normalize("NFC", spaced).replace("\r\n", "\n").strip(PADDING)


def folded(text: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", text).casefold().strip(PADDING))


def column_matches(wanted: str, available: Sequence[str]) -> list[int]:
    """The positions of the exact name or, failing that, of the name in any case and spacing."""
    exact = [position for position, name in enumerate(available) if name == wanted]
    key = folded(wanted)
    return exact or [position for position, name in enumerate(available) if folded(name) == key]


def match_column(wanted: str, available: Iterable[str]) -> str | None:
    """The available name that means `wanted`, ignoring case, spaces and underscores."""
    names = list(available)
    found = column_matches(wanted, names)
    return names[found[0]] if found else None


def look_alikes(levels: Iterable[str]) -> tuple[str, str] | None:
    """Two labels such as "Counting" and "counting", which are nearly always one label typed twice."""
    seen: dict[str, str] = {}
    for level in levels:
        first = seen.setdefault(folded(level).rstrip("."), level)
        if first != level:
            return first, level
    return None


def look_alike_problem(pair: tuple[str, str], column: str) -> tuple[str, str]:
    """What to tell the user, and what to log."""
    remedy = "Spell them alike, or pass --distinct-labels if they do differ."
    return (
        f"column '{column}' holds both '{pair[0]}' and '{pair[1]}'. {remedy}",
        f"column '{column}' holds two labels that look alike. {remedy}",
    )


def refuse_look_alikes(levels: Iterable[str], column: str) -> None:
    if pair := look_alikes(levels):
        shown, public = look_alike_problem(pair, column)
        raise InputError(f"The {shown}", f"The {public}")


def merge_orders(orders: Iterable[Sequence[str]], first: Sequence[str] = ()) -> list[str]:
    """One order of all the levels, however the orders arrive. Where they disagree, `first` wins, then the longest."""
    merged = list(first)
    for order in sorted(map(tuple, orders), key=lambda order: (-len(order), order)):
        before: dict[str, list[str]] = {level: [] for level in merged}
        new: list[str] = []
        for level in dict.fromkeys(order):
            if level in before:
                before[level], new = new, []
            else:
                new.append(level)
        merged = [level for known in merged for level in (*before[known], known)] + new
    return merged


def listed(names: Iterable[str], most: int = 30) -> str:
    shown = [name[:60] for name in names if name]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def pairs_of(entries: Iterable[str], flag: str, form: str) -> list[tuple[str, str]]:
    """Of a flag whose values are written with `=`."""
    found = [entry.partition("=") for entry in entries]
    if not all(name.strip() and sign for name, sign, _ in found):
        raise InputError(f"Write each --{flag} as {form}.")
    return [(clean_label(name), clean_label(value)) for name, _, value in found]
