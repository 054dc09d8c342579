"""Terms in subjects' traits, such as what predicts a class or scales a pace."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Shard
from bnp_dask.formula.expressions import Node
from bnp_dask.formula.indicators import check_indicators
from bnp_dask.formula.learning import Learner
from bnp_dask.formula.terms import Terms, columns_of, model_matrix, parse_terms, refuse_new_levels
from bnp_dask.formula.transforms import Learned
from bnp_dask.formula.whitening import QRFactor
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.wording import counted, joined
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block

MAX_COVARIATES = 40


def _terms(text: str | None, flag: str) -> Terms:
    """With an intercept, so that a category is coded against its first level."""
    return [[], *(parse_terms(text, flag, intercept=False) if text else ())]


def traits_in(text: str | None, flag: str) -> list[str]:
    return columns_of([factor for term in _terms(text, flag) for factor in term])


@dataclass(frozen=True)
class Covariates:
    """Inner columns are centred and orthonormal over the cohort. All its fields fit in JSON."""

    text: str | None = None
    flag: str = ""
    kinds: dict[str, str] = field(default_factory=dict)
    learned: dict[str, Learned] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    means: list[float] = field(default_factory=list)
    whitening: list[list[float]] = field(default_factory=list)
    incomplete: int = 0
    """The subjects who lack a value. They stand at the means, and enough of them get a column of their own."""

    @classmethod
    def learn(cls, engine: Engine, shards: list[Shard], text: str | None, flag: str, distinct_labels: bool) -> Self:
        if not (kinds := engine.cohort.kinds(traits_in(text, flag), as_traits=True)):
            return cls()
        if dates := [name for name, kind in kinds.items() if kind == "date"]:
            raise InputError(f"{flag} cannot use {dates[0]}, which is a date. Give a number, such as an age.")
        blank = cls(text, flag, kinds)
        if (complete := engine.total(_count_complete, shards, blank)) < MIN_GROUP_SIZE:
            raise InputError(f"Fewer than {MIN_GROUP_SIZE} subjects have all of {joined(kinds)}, which {flag} needs.")
        Learner(engine, shards, blank, distinct_labels, of_traits=True).learn(blank._factors)
        factor, totals = engine.total(_factorise, shards, blank)
        whitening = factor.whitening(names := list(totals.index), flag)
        if len(names) > MAX_COVARIATES + 1:
            raise InputError(f"{flag} has {len(names) - 1} terms, and at most {MAX_COVARIATES} are supported.")
        means = totals.to_numpy() / complete
        check_indicators(engine, shards, blank._used_terms, names, means)
        found = replace(blank, names=names[1:], means=means[1:].tolist(), whitening=whitening[1:, 1:].tolist())
        return replace(found, incomplete=sum(shard.n_subjects for shard in shards) - complete)

    @cached_property
    def _terms(self) -> Terms:
        return _terms(self.text, self.flag)

    @property
    def _factors(self) -> list[Node]:
        return [factor for term in self._terms for factor in term]

    @property
    def width(self) -> int:
        return len(self.names) + (self.incomplete >= MIN_GROUP_SIZE)

    @property
    def to_user(self) -> np.ndarray:
        """(term, inner column): takes inner coefficients to the user's."""
        size = len(self.names)
        return np.reshape(self.whitening, (size, size)) @ np.eye(size, self.width)

    def _frame(self, block: Block) -> pd.DataFrame:
        return pd.DataFrame({name: block.traits[name] for name in self.kinds}, index=pd.RangeIndex(len(block)))

    def complete(self, block: Block) -> np.ndarray:
        return self._frame(block).notna().all(axis=1).to_numpy()

    def used_rows(self, resident: Resident) -> tuple[pd.DataFrame, np.ndarray]:
        block = resident.derive(("traits", *self.kinds), lambda: resident.read((), traits=list(self.kinds)))
        used = np.flatnonzero(self.complete(block))
        return self._frame(block).iloc[used], used

    def _in_user_units(self, frame: pd.DataFrame) -> pd.DataFrame:
        return model_matrix(self._terms, frame, self.learned)[0]

    def _used_terms(self, resident: Resident) -> tuple[np.ndarray, np.ndarray]:
        x = self._in_user_units(self.used_rows(resident)[0]).to_numpy()
        return x, np.arange(len(x))

    def matrix(self, block: Block) -> np.ndarray:
        """(subject, inner column), from a block that has these traits under these names."""
        if not self.names:
            return np.zeros((len(block), 0))
        x = self._in_user_units(self._frame(block))[self.names].to_numpy() - self.means
        known = (self.complete(block) & np.isfinite(x).all(axis=1))[:, None]
        return np.ascontiguousarray(np.hstack([np.where(known, x, 0) @ self.whitening, ~known])[:, : self.width])

    def check(self, block: Block) -> None:
        """Of subjects that the fit has not seen."""
        if self.names:
            refuse_new_levels(self._factors, self._frame(block), self.learned)

    def cautions(self) -> Iterator[str]:
        if self.incomplete:
            yield (
                f"{counted(self.incomplete, 'subject')} with no {' or no '.join(self.kinds)} stayed in the fit, "
                f"without informing the terms of {self.flag}."
            )


def _count_complete(resident: Resident, covariates: Covariates) -> int:
    return len(covariates.used_rows(resident)[1])


def _factorise(resident: Resident, covariates: Covariates) -> tuple[QRFactor, pd.Series]:
    x = covariates._in_user_units(covariates.used_rows(resident)[0])
    for name in x.columns[~np.isfinite(x).all()][:1]:
        raise InputError(f"{name} is infinite or undefined for some subjects. Change {covariates.flag}.")
    return QRFactor.of(x.to_numpy()), x.sum()
