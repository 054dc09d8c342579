"""When each subject came under observation, when that ended, and why."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnp_dask.formula import expressions
from bnp_dask.formula.expressions import Node
from bnp_dask.formula.terms import columns_of
from bnp_dask.formula.transforms import level_names
from bnp_storage.errors import InputError

NO_EVENT = ("0", "no", "n", "false", "none", "censored", "alive", "living", "active", "ongoing", "completed")
ROUNDING = 1e-4
"""Of the follow-up, by which a visit on its last day may seem to come after it."""

Refusal = Callable[[int, str, str], InputError]
"""From a subject's position, the problem, and its public words."""


def column_or_calculation(text: str) -> Node:
    """A name such as `Follow-up (days)` is a column."""
    if re.search(r"[(=<>/*`+]| - |%in%", text):
        with suppress(InputError):
            node = expressions.parse(text)
            if not any(inner.transform for inner in node.walk()):
                return node
    return expressions.column(text)


def numbers_of(text: str, frame: pd.DataFrame, flag: str) -> np.ndarray:
    node = column_or_calculation(text)
    values, known = expressions.evaluate(node, frame, {}), frame[columns_of([node])].notna().all(axis=1)
    if isinstance(values, pd.Categorical):
        raise InputError(f"{flag} {text} holds text, and must hold numbers.")
    return np.where(known, values, np.nan)


class Timeline(NamedTuple):
    """Subjects' traits, with dates as time, and the times of their first and last visits."""

    traits: pd.DataFrame
    first: np.ndarray
    last: np.ndarray
    refusal: Refusal


@dataclass(frozen=True)
class FollowUp:
    """The user's columns, and what was learned of them. All its fields fit in JSON."""

    event: str
    event_time: str
    entry: str | None
    censored: list[str]
    causes: list[str] = field(default_factory=list)
    edges: list[float] = field(default_factory=lambda: [0.0, 1.0])
    """Of the intervals within which a hazard is constant. The last hazard goes on past the last edge."""
    step: float = 0.0
    """If times lie on a grid, an event counts as halfway through the step before it."""
    lead: float = 0.0
    """If events can come at entry, as when a first visit is the last, the risk begins this much before."""

    def table(self, timeline: Timeline) -> pd.DataFrame:
        """`entry`, `exit`, `outcome`, and the time of any `event`. A subject with no follow-up has only the first."""
        traits, first, last, refusal = timeline
        node, ended = column_or_calculation(self.event), numbers_of(self.event_time, traits, "--event-time")
        outcome = level_names(expressions.evaluate(node, traits, {})).copy()
        outcome[traits[columns_of([node])].isna().any(axis=1).to_numpy()] = np.nan
        began = numbers_of(self.entry, traits, "--entry") if self.entry else first
        began, slack = np.where(np.isnan(began), first, began), ROUNDING * np.abs(last - first) + 1e-9 * np.abs(last)
        scale = "Check the dates, and that it is on the scale of the time axis."
        for wrong, problem, values in (
            (
                ~np.isnan(first) & (outcome.isna() == np.isfinite(ended)),
                f"only one of {self.event} and {self.event_time} is given. Give both: for no event, 0 and the end of "
                "follow-up.",
                (),
            ),
            (last > ended + slack, f"a visit{{}} comes after {self.event_time}{{}}. {scale}", (last, ended)),
            (began > ended + slack, f"the entry{{}} comes after {self.event_time}{{}}. {scale}", (began, ended)),
        ):
            for i in np.flatnonzero(wrong)[:1]:
                shown = problem
                for of in values:
                    shown = shown.replace("{}", f" ({of[i]:.6g})", 1)
                raise refusal(i, shown, problem.replace("{}", ""))
        ended = np.where(outcome.isna() | ~np.isfinite(ended), np.nan, np.fmax(ended, began))
        no_event = {value.casefold() for value in self.censored or NO_EVENT}
        censored = outcome.isin([level for level in outcome.categories if level.casefold() in no_event])
        return pd.DataFrame(
            {"entry": began, "exit": ended, "outcome": outcome, "event": np.where(censored, np.nan, ended)}
        )

    def spells(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The times between which each subject was at risk, and their cause from 1, or 0."""
        began, ended = table["entry"].to_numpy() - self.lead, table["exit"].to_numpy()
        cause = (1 + pd.Index(self.causes, dtype=str).get_indexer(table["outcome"].astype(str))) * ~np.isnan(ended)
        began = np.fmax(began, self.edges[0])
        return began, np.fmax(ended - self.step / 2 * (cause > 0), began), cause

    def exposure(self, until: np.ndarray) -> np.ndarray:
        """(..., interval): the time spent in each, from the first edge."""
        return np.clip(until[..., None] - self.edges[:-1], 0, np.append(np.diff(self.edges)[:-1], np.inf))

    def interval_of(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], times)


def incidence(increments: np.ndarray) -> np.ndarray:
    """(..., cause): the chance of each, from the cumulative hazards (..., cause, interval) within each interval."""
    total = increments.sum(axis=-2, keepdims=True)
    ending = np.exp(total - np.cumsum(total, axis=-1)) * -np.expm1(-total)
    return (ending * increments / np.maximum(total, 1e-300)).sum(axis=-1)
