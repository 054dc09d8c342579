"""Relating subjects' traits to their groups, in rounds whose summaries add."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import POOLED, Shard
from bnp_dask.fit.reading import in_process, scratch
from bnp_dask.formula import expressions
from bnp_dask.formula.covariates import Covariates, traits_in
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.transforms import order_levels
from bnp_dask.privacy import MIN_GROUP_SIZE, common_labels, count_holders
from bnp_dask.relations.correction import Regressions, Sample, corrected_means, sum_samples
from bnp_dask.relations.tables import Division, contrast_table, mean_table, stacked
from bnp_storage.errors import InputError
from bnp_storage.ingest.listing import joined_copy
from bnp_storage.labels import match_column, refuse_look_alikes
from bnp_storage.shapes.subjects import SubjectTable
from bnp_storage.stores.ragged import Ragged

MAX_LEVELS, SHARD_SIZES = 50, (16384, 32768)


class Groups(Protocol):
    """A fit's ways of dividing its subjects."""

    @property
    def divisions(self) -> list[Division]: ...

    @property
    def needs_rows(self) -> bool:
        """Or else the subjects' membership is enough."""

    def classify(self, resident: Resident) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """For each division, a `Sample`'s signals and probabilities. And the weights."""


def related_traits(variables: Sequence[str], adjust: str | None) -> list[str]:
    return [*variables, *traits_in(adjust, "--adjust")]


def count_trait_holders(resident: Resident, name: str) -> Counter[str]:
    values = resident.read((), traits=[name]).traits[name]
    return count_holders(values, np.arange(len(values)))


@dataclass(frozen=True)
class Comparison:
    levels: dict[str, list[str] | None]
    """By variable. A number has none."""
    adjusters: Covariates

    @classmethod
    def learn(
        cls, engine: Engine, shards: list[Shard], variables: Sequence[str], adjust: str | None, distinct_labels: bool
    ) -> Comparison:
        adjusters, levels = (
            Covariates.learn(engine, shards, adjust, "--adjust", distinct_labels),
            dict[str, list[str] | None](),
        )
        for name, kind in engine.cohort.kinds(variables, as_traits=True).items():
            if kind == "date" or name in adjusters.kinds:
                raise InputError(f"'{name}' is a date, or is also in --adjust, so groups cannot be compared on it.")
            levels[name] = None
            if kind == "category":
                common, rare = common_labels(engine, shards, count_trait_holders, name)
                if len(common) + len(rare) > MAX_LEVELS or not common:
                    raise InputError(
                        f"'{name}' has more than {MAX_LEVELS} levels, or only rare ones. Group them first."
                    )
                refuse_look_alikes(() if distinct_labels else common, name)
                learner = Learner(engine, shards, adjusters, distinct_labels, of_traits=True)
                levels[name] = order_levels(common, learner.declared_levels(expressions.column(name)))
        return cls(levels, adjusters)

    def samples(self, resident: Resident, groups: Groups) -> dict[Hashable, Sample]:
        block = resident.read((), traits=[*self.levels, *self.adjusters.kinds])
        z = self.adjusters.matrix(block)[:, : len(self.adjusters.names)]
        (divisions, weights), samples = groups.classify(resident), dict[Hashable, Sample]()
        for name, levels in self.levels.items():
            values = block.traits[name]
            y = values[:, None] if levels is None else np.column_stack([values == level for level in levels])
            used = weights * (pd.notna(values) & self.adjusters.complete(block))
            samples |= {(name, d): Sample(h, p, used, z, y.astype(float)) for d, (h, p) in enumerate(divisions)}
        return samples

    def tables(self, engine: Engine, shards: list[Shard], groups: Groups) -> dict[str, pd.DataFrame]:
        """`relations` and `contrasts`."""
        if not (self.levels and groups.divisions):
            return {}
        found = corrected_means(lambda regressions: engine.total(sum_relations, shards, self, groups, regressions))
        parts = [
            (name, levels or [""], division, found[name, d])
            for name, levels in self.levels.items()
            for d, division in enumerate(groups.divisions)
            if (name, d) in found
        ]
        for name in sorted(set(self.levels) - {part[0] for part in parts}):
            raise InputError(
                f"'{name}' has no number or category for any subject of the run. Check the ids and the column."
            )
        return {
            "relations": stacked([mean_table(*part) for part in parts]),
            "contrasts": stacked([contrast_table(*part) for part in parts]),
        }


def sum_relations(resident: Resident, comparison: Comparison, groups: Groups, regressions: Regressions) -> dict:
    least = 1 if resident.site.home == POOLED else MIN_GROUP_SIZE
    return sum_samples(comparison.samples(resident, groups), regressions, least)


def relate_store(
    store: Ragged,
    tables: Sequence[SubjectTable],
    groups: Groups,
    variables: Sequence[str],
    adjust: str | None,
    distinct_labels: bool,
) -> dict[str, pd.DataFrame]:
    """For a finished run's subjects, in this process."""
    with scratch() as folder:
        held = [*store.columns, *store.traits, *(name for table in tables for name in table.names)]
        for name in related_traits(variables, adjust):
            if not match_column(name, held):
                raise InputError(f"Neither the table nor the run has a column '{name}'. Check its spelling.")
        for number, table in enumerate(tables):
            store = joined_copy(store, table, f"{folder}-{number}", None if groups.needs_rows else ())
        with in_process(store, folder) as engine:
            shards = engine.cohort.shards(SHARD_SIZES)
            return Comparison.learn(engine, shards, variables, adjust, distinct_labels).tables(engine, shards, groups)
