"""Event logs: a row per trial, or per session."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.shapes.mastery import Mastery
from bnp_storage.shapes.merging import Overlap, run_starts
from bnp_storage.shapes.outcomes import INDEPENDENT, Outcomes, outcome_columns
from bnp_storage.shapes.sessions import BY_SESSION, BY_TIME, place_in_day, seconds_of
from bnp_storage.shapes.shape import (
    PROGRAM_NAMES,
    SESSION_NAMES,
    Parsed,
    Request,
    Shape,
    is_missing,
    pick,
    stored_kinds,
)
from bnp_storage.shapes.sorting import STORED, Column
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import SECONDS, Ragged
from bnp_storage.tables.kinds import Kind
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table

ORDER_NAMES = ("order", "trial", "trial number", "timestamp")
TIME_NAMES = ("start time", "session time", "time")


class Telling(NamedTuple):
    """A column that changes what a log means."""

    flag: str
    names: Sequence[str]
    harm: str
    """What leaving it unread would let happen."""
    harmless: Sequence[str] | None = None
    """The values that change nothing. By default any one value throughout."""


TELLING = (
    Telling(
        "prompt", ("prompt", "prompt level", "prompt type", "prompted"), "prompted trials count as correct", INDEPENDENT
    ),
    Telling("program", PROGRAM_NAMES, "two programs' targets of one name become one task"),
    Telling(
        "where", ("phase", "condition", "session type", "trial type"), "baseline and maintenance count as teaching"
    ),
    Telling(
        "trials", ("trials", "total trials", "number of trials", "opportunities"), "a session count as one trial", ["1"]
    ),
)


class Events(Shape):
    def __init__(self, request: Request, stored: Ragged | None) -> None:
        layout = request.layout
        self.mastery = Mastery.parse(layout.mastery)
        self.by_rows = layout.order == "rows" and not layout.trials
        expected = [layout.task, layout.correct, layout.order, layout.session, layout.trials, layout.percent]
        super().__init__(request, stored, expected)
        self._refuse_ambiguity()
        self._check_rule()
        self.splits_days = self._choose_sessions()
        self.parser = Parser(self.selections, layout, self._kinds())
        self.outcomes = Outcomes(self.parser)
        self.outcomes.check_prompts()
        has = {name for selection in self.selections for name in selection.values}
        has |= {"order"} if self.by_rows else set()
        has |= {"within"} if self.splits_days else set()
        self.columns = ["task", *(name for name in ("session", "within", "order") if name in has)]
        # Named sessions have no order of their own.
        named = self.parser.kinds.get("session") not in ("number", "date") and "order" in has
        self.sort_keys = [name for name in self.columns if not (named and name == "session")]
        self.columns += ["correct", *["trials"] * bool(layout.trials)]
        if stored and (set(stored.columns), stored.attrs.get("splits_days")) != (set(self.columns), self.splits_days):
            raise InputError("The cohort's log has other sessions or trials than this. Give all of it, with --replace.")

    def _check_rule(self) -> None:
        layout, stored = self.layout, self.stored
        if layout.percent and not layout.trials:
            raise InputError("--percent needs --trials: the column of each session's trials, or their number.")
        if layout.trials and self.mastery.percent is None:
            raise InputError(
                "Sessions' scores cannot show trials in a row. Set --mastery, as in '80% over 2 sessions'."
            )
        if stored and (self.by_rows or stored.attrs["by_rows"]):
            raise InputError("Trials in file order cannot be merged. Give the whole log, with --replace.")
        if stored and (rule := stored.attrs["mastery"]) != str(self.mastery):
            raise InputError(f"The cohort's rule is '{rule}'. Pass it as --mastery, or start afresh with --replace.")
        sessions = {"session" in selection.values for selection in self.selections}
        if len(sessions | ({"session" in stored.columns} if stored else set())) > 1:
            raise InputError("Only some of the trials have sessions. Add them, or pass --session none.")

    def _refuse_ambiguity(self) -> None:
        for flag, names, harm, harmless in TELLING:
            seen: set[str] = set()
            for selection in self.selections if flag == "where" or not getattr(self.layout, flag) else ():
                if (column := self.unnamed(selection, names)) is None:
                    continue
                seen, name = seen | selection.distinct(column), selection.table.header[column]
                if len(seen) > 1 if harmless is None else seen - set(harmless):
                    how = "Choose its rows with --where" if flag == "where" else f"Name it with --{flag}"
                    remedy = f"{how}, or list it under --ignore if it does not matter."
                    raise selection.table.name.error(f"unread, column '{name}' would let {harm}. {remedy}")

    def _choose_sessions(self) -> str | None:
        """Beside a date, a session's number or time may only place it within its day. Returns how days are split."""
        if "session" not in self.selections[0].values or (self.stored and "within" not in self.stored.columns):
            return None

        def kind(selections: list[Selection], name: str) -> Kind | None:
            if any(name not in one.values for one in selections):
                return None
            return Parser([replace(one, values={name: one.values[name]}) for one in selections], self.layout, {}).kinds[
                name
            ]

        def with_column(name: str, usual: tuple[str, ...]) -> list[Selection]:
            columns = ((one, self.unnamed(one, usual)) for one in self.selections)
            return [one if at is None else replace(one, values=one.values | {name: at}) for one, at in columns]

        def tells_time(selections: list[Selection], name: str) -> bool:
            found = kind(selections, name)
            labels = (label for one in selections for label in one.distinct(one.values[name]))
            return (found == "number" and name == "session") or (
                found == "category" and not np.isnan([*map(seconds_of, labels)]).any()
            )

        if kind(self.selections, "session") == "date":
            timed = with_column("within", TIME_NAMES)
            self.selections = timed if self.layout.trials and tells_time(timed, "within") else self.selections
            return BY_TIME
        dated = with_column("day", SESSION_NAMES[1:])
        if kind(dated, "day") != "date" or not tells_time(dated, "session"):
            return None
        renamed = {"day": "session", "session": "within"}
        self.selections = [
            replace(one, values={renamed.get(n, n): at for n, at in one.values.items()}) for one in dated
        ]
        return BY_SESSION

    def _kinds(self) -> dict[str, Kind]:
        kinds = Parser(self.selections, self.layout, {}).kinds
        kinds |= stored_kinds({name: kinds[name] for name in kinds.keys() & {"session", "order"}}, self.stored)
        allowed = {"order": "date", "correct": "percent", "trials": "number"}
        return kinds | {name: "number" for name in allowed.keys() & kinds.keys() if kinds[name] != allowed[name]}

    def select(self, table: Table, subject: int | None, site: int | None) -> Selection:
        layout, labels = self.layout, self.task_labels(table)
        values, outcomes = outcome_columns(table, layout)
        if layout.order != "rows" and (layout.order or not layout.trials):
            remedy = (
                "Name the column that orders trials with --order, or pass --order rows. "
                "If each row is a session, name its number of trials with --trials."
            )
            values["order"] = _column(table, layout.order, ORDER_NAMES, remedy)
        wanted = layout.session != "none" and (layout.session or table.find(*SESSION_NAMES) is not None)
        if wanted or self.mastery.percent is not None:
            remedy = "Name the column of sessions with --session."
            values["session"] = _column(table, layout.session, SESSION_NAMES, remedy)
        return Selection(table, values, labels | outcomes, subject, site, roles=(labels["task"],))

    def parse(self, selection: Selection, batch: Batch) -> Parsed:
        scores = self.outcomes.of(selection, batch)
        self.dropped["trials without an outcome"] += int(np.isnan(scores["correct"]).sum())
        tasks, kept = self.task_rows(selection, batch, ~np.isnan(scores["correct"]))
        columns: dict[str, Column] = {
            "task": tasks,
            **(scores if self.layout.trials else {"correct": scores["correct"] == 1}),
        }
        if self.by_rows:
            columns["order"] = self.places(batch).astype(np.float64)
        for name in sorted(selection.values.keys() - scores.keys()):
            columns[name] = self.parser.values(batch, name)
            problem = f"leaves the trial's {'order' if name == 'order' else 'session'} open. Fill it in."
            batch.refuse(kept & is_missing(columns[name]), selection.values[name], problem)
        if self.splits_days:
            columns["within"] = place_in_day(columns.get("within", columns["session"]))
        if self.parser.kinds.get("session") == "date":
            columns["session"] = np.asarray(columns["session"], "datetime64[D]").astype(SECONDS)
        picks = np.flatnonzero(kept)
        return Parsed(picks, {name: pick(values, picks) for name, values in columns.items()})

    def merge(self, overlap: Overlap) -> Block:
        if "order" not in self.columns:
            return self._merge_sessions(overlap)
        # Equal outcomes at one position of one file are more likely two trials than one, entered twice.
        origins = overlap.origins
        tied = np.flatnonzero(~run_starts(overlap.block, self.sort_keys)[1:] & (origins[1:] == origins[:-1]))
        if len(tied):
            problem = "has two trials at one position. Name a finer --order or a --session, or pass --order rows."
            raise overlap.clash([tied[0], tied[0] + 1], [key for key in self.sort_keys if key != "within"], problem)
        return overlap.latest_per_key(self.sort_keys, "has two outcomes for one trial. Keep the right one.")

    def _merge_sessions(self, overlap: Overlap) -> Block:
        """A day's rows in one file are so many sessions. They replace the stored day, and may be repeated."""
        day, origins = np.cumsum(run_starts(overlap.block, self.sort_keys)), overlap.origins
        rows = overlap.block.rows[["correct", "trials"]].assign(day=day, is_new=origins != STORED)
        rows["copy"] = rows.groupby([*rows, pd.Series(origins)]).cumcount()
        repeated = rows.duplicated().to_numpy()
        self.dropped["repeated rows"] += int(repeated.sum())
        return overlap.block.keep_rows(
            ~repeated & (rows["is_new"] | ~rows.groupby("day")["is_new"].transform("any")).to_numpy()
        )


def _column(table: Table, named: str | None, usual: tuple[str, ...], remedy: str) -> int:
    found = None if named else table.find(*usual)
    return table.require(named or usual[0], remedy) if found is None else found
