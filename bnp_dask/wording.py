"""Numbers and names, as a reader wants them."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

PLURALS = {"child": "children", "class": "classes", "pass": "passes"}
MISSING = "–"


def number(value: Any) -> str:
    """To three significant digits, but never rounding a whole number."""
    if pd.isna(value):
        return MISSING
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}".replace("-", "−")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}".replace("-", "−")


def decimals(places: int) -> Callable[[Any], str]:
    return lambda value: MISSING if pd.isna(value) else f"{value:z,.{places}f}".replace("-", "−")


whole = decimals(0)


def percent(share: Any) -> str:
    """Rounding never turns a few into none, or most into all."""
    if pd.isna(share):
        return MISSING
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def span(lower: Any, upper: Any, show: Callable[[Any], str] = number) -> str:
    return MISSING if pd.isna(lower) else f"{show(lower)} to {show(upper)}"


def estimate(value: float, lower: float, upper: float, show: Callable[[Any], str] | None = None) -> str:
    """The interval goes on a second line. By default its width decides the decimals."""
    if show is None:
        width = upper - lower if pd.notna(lower) else 0
        show = decimals(max(0, 1 - math.floor(math.log10(width / 4)))) if 1e-6 < width < 1e9 else number
    return f"{show(value)}\n{span(lower, upper, show)}"


def estimates(table: pd.DataFrame, column: str, show: Callable[[Any], str] | None = None) -> list[str]:
    rows = table[[column, "lower", "upper"]].to_numpy(float)
    return [estimate(value, lower, upper, show) for value, lower, upper in rows]


def chance(probability: float) -> str:
    """Of one subject, where a finite number of draws never amounts to certainty."""
    return percent(min(max(probability, 0.001), 0.999))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else PLURALS.get(noun, noun + 's')}"


def joined(items: Iterable[Any], most: int = 12) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def named(noun: str, ids: Iterable[Any]) -> str:
    """`class 2`, or `classes 2 and 3`."""
    ids = list(ids)
    return f"{counted(len(ids), noun).split()[1]} {joined(ids)}"


def short(label: Any, most: int = 40) -> str:
    """One line that fits in a figure. The end is kept, since it often tells similar names apart."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    if len(text) <= most:
        return text
    start, end = text[: most - most // 3 - 1], text[-(most // 3) :]
    whole_start, whole_end = text[: len(start) + 1].rpartition(" ")[0], text[-len(end) - 1 :].partition(" ")[2]
    return f"{whole_start if 2 * len(whole_start) > len(start) else start}…{whole_end or end}"


def natural_key(name: str) -> list[Any]:
    """Sorts `task 2` before `task 10`."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", name))]


def p_value(p: Any) -> str:
    return MISSING if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def term_name(term: str) -> str:
    """`C(sex)[T.m]` as `sex: m`."""
    return re.sub(r"(?:C\((\w+)\)|(\w+))\[T\.(.*?)\]", lambda found: f"{found[1] or found[2]}: {found[3]}", term)
