"""Event logs: a row per trial."""

import numpy as np

from bnp_storage.errors import InputError
from bnp_storage.shapes.mastery import Mastery
from bnp_storage.shapes.merging import Overlap, run_starts
from bnp_storage.shapes.shape import Parsed, Request, Shape, is_missing, pick, stored_kinds
from bnp_storage.shapes.sorting import Column
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import SECONDS, Ragged
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table

ORDER_NAMES = ("order", "trial", "trial number", "timestamp")
SESSION_NAMES = ("session", "session date", "date")
CORRECT, INCORRECT = (("correct", "+", "independent"), ("incorrect", "-", "prompted", "p", "error", "no response"))


class Events(Shape):
    def __init__(self, request: Request, stored: Ragged | None) -> None:
        layout = request.layout
        self.mastery = Mastery.parse(layout.mastery)
        self.by_rows = layout.order == "rows"
        super().__init__(request, stored, [layout.task, layout.correct, layout.order, layout.session])
        if stored and (self.by_rows or stored.attrs["by_rows"]):
            raise InputError("Trials in file order cannot be merged. Give the whole log, with --replace.")
        if stored and (rule := stored.attrs["mastery"]) != str(self.mastery):
            raise InputError(f"The cohort's rule is '{rule}'. Pass it as --mastery, or start afresh with --replace.")
        sessions = {"session" in selection.values for selection in self.selections}
        if len(sessions | ({"session" in stored.columns} if stored else set())) > 1:
            raise InputError("Only some of the trials have sessions. Add them, or pass --session none.")
        self.parser = Parser(self.selections, layout, {})
        self.parser.kinds |= stored_kinds(self.parser.kinds, stored)
        if self.parser.kinds.get("order", "date") != "date":
            self.parser.kinds["order"] = "number"
        self.columns = ["task", *(["session"] if True in sessions else []), "order", "correct"]
        # Named sessions have no order of their own.
        ordered = self.parser.kinds.get("session") in ("number", "date")
        self.sort_keys = ["task", *(["session"] if ordered else []), "order"]

    def select(self, table: Table, subject: int | None, site: int | None) -> Selection:
        layout, values = self.layout, {}
        labels = {
            "task": table.require(layout.task, "Name the column of tasks with --task."),
            "correct": table.require(layout.correct, "Name the column of outcomes with --correct."),
        }
        if not self.by_rows:
            remedy = "Name the column that orders trials with --order, or pass --order rows."
            values["order"] = _column(table, layout.order, ORDER_NAMES, remedy)
        wanted = layout.session != "none" and (layout.session or table.find(*SESSION_NAMES) is not None)
        if wanted or self.mastery.percent is not None:
            remedy = "Name the column of sessions with --session."
            values["session"] = _column(table, layout.session, SESSION_NAMES, remedy)
        return Selection(table, values, labels, subject, site, roles=(labels["task"],))

    def parse(self, selection: Selection, batch: Batch) -> Parsed:
        correct = self.parser.answers(batch, selection.labels["correct"], CORRECT, INCORRECT)
        self.dropped["trials without an outcome"] += int(np.isnan(correct).sum())
        tasks, kept = self.task_rows(selection, batch, ~np.isnan(correct))
        columns: dict[str, Column] = {"task": tasks, "correct": correct == 1}
        if self.by_rows:
            columns["order"] = self.places(batch).astype(np.float64)
        for name, column in selection.values.items():
            columns[name] = self.parser.values(batch, name)
            if name == "session" and self.parser.kinds[name] == "date":
                columns[name] = np.asarray(columns[name], "datetime64[D]").astype(SECONDS)  # A day is a session.
            batch.refuse(kept & is_missing(columns[name]), column, f"leaves the trial's {name} open. Fill it in.")
        picks = np.flatnonzero(kept)
        return Parsed(picks, {name: pick(values, picks) for name, values in columns.items()})

    def merge(self, overlap: Overlap) -> Block:
        # Equal outcomes at one position of one file are more likely two trials than one, entered twice.
        origins = overlap.origins
        tied = np.flatnonzero(~run_starts(overlap.block, self.sort_keys)[1:] & (origins[1:] == origins[:-1]))
        if len(tied):
            problem = "has two trials at one position. Name a finer --order or a --session, or pass --order rows."
            raise overlap.clash([tied[0], tied[0] + 1], self.sort_keys, problem)
        return overlap.latest_per_key(self.sort_keys, "has two outcomes for one trial. Keep the right one.")


def _column(table: Table, named: str | None, usual: tuple[str, ...], remedy: str) -> int:
    found = None if named else table.find(*usual)
    return table.require(named or usual[0], remedy) if found is None else found
