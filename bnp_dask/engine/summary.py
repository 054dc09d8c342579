"""Summaries, and the one order in which they are added, which makes every fit repeat to the bit."""

from functools import reduce
from typing import Any, Self

from bnp_storage.io.records import Record

Spans = dict[tuple[int, int], Any]
"""Sums over ranges of one site's shards."""


class Summary(Record):
    """Base of the frozen dataclasses that leave a shard. They add field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**add(vars(self), vars(other)))


def add(left: Any, right: Any) -> Any:
    """Dictionaries add by key and tuples by position; None adds nothing."""
    if left is None or right is None:
        return right if left is None else left
    if type(left) is dict:
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right, strict=True))
    return left + right


def add_all[T](summaries: list[T]) -> T:
    return reduce(add, summaries)


def add_spans(spans: Spans, start: int, stop: int) -> Spans:
    """Add as far up a fixed binary tree as the spans at hand allow, so that any worker can do its part."""
    if (start, stop) in spans:
        return {(start, stop): spans[start, stop]}
    if stop - start == 1:
        return {}
    middle = (start + stop) // 2
    halves = add_spans(spans, start, middle) | add_spans(spans, middle, stop)
    if (start, middle) in halves and (middle, stop) in halves:
        return {(start, stop): add(halves[start, middle], halves[middle, stop])}
    return halves
