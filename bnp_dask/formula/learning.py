"""What a formula's functions learn from the whole cohort, in rounds whose summaries add."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.formula import expressions, transforms
from bnp_dask.formula.arguments import UsageError
from bnp_dask.formula.expressions import Node
from bnp_dask.formula.functions import PASSING_TEXT
from bnp_dask.formula.quantiles import Bins, Histogram, range_and_quantiles
from bnp_dask.formula.transforms import MAX_LEVELS, TRANSFORMS, Extent, Learned, Spread
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels, count_holders
from bnp_storage.errors import InputError
from bnp_storage.labels import merge_orders, refuse_look_alikes


class RowSource(Protocol):
    """How a model reads the rows that its formula applies to."""

    @property
    def kinds(self) -> dict[str, str]:
        """By column: a number, a date or a category."""

    @property
    def learned(self) -> dict[str, Learned]:
        """By the text of a function's call."""

    def used_rows(self, resident: Resident) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows, and each one's subject."""


@dataclass(frozen=True)
class Argument:
    """An expression on a source's rows, in a form that can be sent to the shards."""

    source: RowSource
    text: str
    is_column: bool

    def evaluate(self, resident: Resident) -> tuple[Any, np.ndarray]:
        frame, owners = self.source.used_rows(resident)
        node = expressions.column(self.text) if self.is_column else expressions.parse(self.text)
        values = expressions.evaluate(node, frame, self.source.learned)
        if isinstance(values, dict) or np.ndim(values) == 0:
            raise InputError(f"`{self.text}` must give one value for each row, to be used inside another function.")
        return values, owners

    def numbers(self, resident: Resident) -> np.ndarray:
        return self.owned_numbers(resident)[0]

    def owned_numbers(self, resident: Resident) -> tuple[np.ndarray, np.ndarray]:
        values, owners = self.evaluate(resident)
        if isinstance(values, pd.Categorical):
            raise InputError(f"{self.text} holds text, and the formula uses it as a number.")
        return values[kept := np.isfinite(values)], owners[kept]


def count_levels(resident: Resident, argument: Argument) -> Counter[str]:
    return transforms.count_levels(argument.evaluate(resident)[0])


def count_level_holders(resident: Resident, argument: Argument) -> Counter[str]:
    values, owners = argument.evaluate(resident)
    return count_holders(transforms.level_names(values), owners)


def measure_extent(resident: Resident, argument: Argument) -> Extent:
    return Extent.of(argument.numbers(resident))


def measure_spread(resident: Resident, argument: Argument, extent: Extent) -> Spread:
    return Spread.of(argument.numbers(resident), extent)


def count_in_bins(
    resident: Resident, argument: Argument, low: float, high: float, asked: Sequence[Bins]
) -> tuple[Histogram, ...]:
    values, owners = argument.owned_numbers(resident)
    kept = (low <= values) & (values <= high)
    values, owners = values[kept], owners[kept]
    return tuple(Histogram.of(values, owners, bins) for bins in asked)


@dataclass(frozen=True)
class Learner:
    engine: Engine
    shards: list[Shard]
    source: RowSource
    distinct_labels: bool
    of_traits: bool = False

    def _argument(self, node: Node) -> Argument:
        return Argument(self.source, node.code or node.text, node.column is not None)

    def learn(self, factors: list[Node]) -> None:
        """Fill in the source's `learned`, inner functions first. A column of text is a category without saying so."""
        learned = self.source.learned
        for node in (node for factor in factors for node in factor.walk()):
            if node.transform and node.text not in learned:
                learned[node.text] = self._learn(node)
            if node.column and self.source.kinds[node.column] == "category":
                category = expressions.as_category(node)
                learned[category.text] = (learned.get(category.text) or self._learn(category)) | {"implied": True}
        for factor in factors:
            if factor.function and self._is_text(factor):
                category = expressions.as_category(factor)
                learned[category.text] = learned.get(category.text) or self._learn(category)

    def _is_text(self, node: Node) -> bool:
        if node.function in PASSING_TEXT:
            return any(map(self._is_text, node.arguments[-2:]))
        is_category = node.transform == "C" or self.source.kinds.get(node.column or "") == "category"
        return is_category or isinstance(node.constant, str)

    def _learn(self, node: Node) -> Learned:
        transform, (inner,) = TRANSFORMS[str(node.transform)], node.arguments
        argument = self._argument(inner)
        try:
            if transform.needs == "levels":
                summaries: tuple = (*self._holders(inner), self.declared_levels(inner))
            elif not (extent := self.engine.total(measure_extent, self.shards, argument)).count:
                raise UsageError(f"{inner.text} is infinite or undefined on every row.")
            elif transform.needs == "moments":
                summaries = (extent, self.engine.total(measure_spread, self.shards, argument, extent))
            else:
                summaries = (partial(self._locate, argument, extent),)
            return transform.learn(*summaries, **(node.options or {}))
        except UsageError as error:
            raise InputError(f"`{node.text}` does not suit the data: {error}") from None

    def _locate(
        self, argument: Argument, extent: Extent, levels: Sequence[Fraction], within: Sequence[float] | None
    ) -> tuple[tuple[float, float], list[float]]:
        count = partial(self.engine.total, count_in_bins, self.shards, argument, *(within or (-np.inf, np.inf)))
        return range_and_quantiles(count, extent.low, extent.high, levels)

    def _holders(self, node: Node) -> tuple[Counter[str], Counter[str]]:
        common, rare = common_labels(self.engine, self.shards, count_level_holders, self._argument(node))
        if len(common) + len(rare) > MAX_LEVELS:
            raise InputError(f"The category {node.text} has more than {MAX_LEVELS} values. Take it out of the formula.")
        if len(common) < 2:
            raise InputError(
                f"The category {node.text} has {'only one' if common else 'no'} value that {MIN_GROUP_SIZE} or more "
                "subjects have. Take it out of the formula."
            )
        if not self.distinct_labels:
            refuse_look_alikes([*common, *self._stored_levels(node, "levels")], node.text)
        return common, rare

    def _stored_levels(self, node: Node, having: str) -> list[str]:
        """A bare column's levels, as far as the centre knows them, at the sites whose entry for it has this key."""
        entries = self.engine.cohort.entries(node.column, self.of_traits) if node.column else []
        return merge_orders(entry["levels"] for entry in entries if entry.get(having))

    def declared_levels(self, node: Node) -> list[str]:
        """In the order that the source gave them, if it gave one."""
        return self._stored_levels(node, "ordered")

    def levels(self, node: Node) -> list[str]:
        counts = self.engine.total(count_levels, self.shards, self._argument(node))
        return transforms.order_levels(counts, self.declared_levels(node))

    def quantiles(self, column: str, levels: Sequence[Fraction]) -> list[float]:
        """They are all the same if the column has one value."""
        extent = self.extents([column])[column]
        try:
            return self._locate(self._argument(expressions.column(column)), extent, levels, None)[1]
        except UsageError:
            return [extent.mean] * len(levels)

    def extents(self, columns: list[str]) -> dict[str, Extent]:
        jobs = [(self._argument(expressions.column(name)),) for name in columns]
        return dict(zip(columns, self.engine.totals(measure_extent, self.shards, jobs), strict=True))
