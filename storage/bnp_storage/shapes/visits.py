"""Visits: a row per subject and occasion, with any variables."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.labels import folded, match_column
from bnp_storage.limits import MAX_VARIABLES
from bnp_storage.shapes.merging import Overlap
from bnp_storage.shapes.shape import Parsed, Request, Shape, is_missing, pick, stored_kinds
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.waves import Waves, wave_name

TIME_NAMES = (
    "visit(id|no|number)?",
    "(visit|assessment|session)?date",
    "session|wave|occasion|time(point)?|t",
    "days?",
    "weeks?",
    "months?",
    "years?",
    "age(in)?(days|weeks|months|years)?",
)
"""Names of a column that tells visits apart, surest first."""


class Visits(Shape):
    checked_labels = ("site",)

    def __init__(self, request: Request, stored: Ragged | None) -> None:
        layout = request.layout
        # The first spelling of a name stands for all tables.
        known = [*(request.columns or ()), *request.optional, *(stored.columns if stored else ())]
        self.spellings = {folded(name): name for name in reversed(known)}
        self.site_variables: set[str] = set()
        super().__init__(request, stored, [*known, layout.visit])
        found = {name for selection in self.selections for name in selection.values} | self.site_variables
        self.columns = sorted(found, key=lambda name: (folded(name), name))
        if not self.columns or len(self.columns) > MAX_VARIABLES:
            raise self.tables[0].name.error(
                f"there are {len(self.columns):,} variables besides the id, and a cohort holds 1 to "
                f"{MAX_VARIABLES:,}. Export the ones that you need."
            )
        self.parser = Parser(self.selections, layout, dict.fromkeys(self.site_variables, "category"))
        self.parser.kinds |= stored_kinds(self.parser.kinds, stored)
        self.visit = layout.visit and match_column(layout.visit, self.columns)
        # Only a column that the stored rows have can match them to new ones.
        shared = [name for name in self.columns if not stored or match_column(name, stored.columns)]
        if self.visit and self.visit not in shared:
            raise InputError(f"The cohort has no column '{self.visit}'. Give all of it again, with --replace.")
        self.time = self.visit or _time_column(shared)
        self.correctable = bool(stored and self.time and not self.visit and _never_repeats(stored, self.time))
        self.notes["visit_column"] = self.time
        rest = [] if self.visit else [name for name in self.columns if name != self.time]
        self.sort_keys = [self.time, *rest] if self.time else rest

    def arranged(self, table: Table) -> Table:
        table, request = super().arranged(table), self.request
        if not self.layout.wide:
            return table
        wanted = None if request.columns is None else [*request.columns, *request.optional]
        return Waves(table, table.find(self.layout.subject), wanted, self.layout)

    def select(self, table: Table, subject: int | None, site: int | None) -> Selection:
        request, values = self.request, {}
        if request.columns is None:
            others = self.other_columns(table, [subject])
            alike = Counter(map(folded, others))
            values = {
                name if alike[folded(name)] > 1 else self._spelling(name): position for name, position in others.items()
            }
        for name in request.columns or ():
            if not self._is_given_site(name):
                waves = (found.stem for column in table.header if (found := wave_name(column)))
                remedy = "Check its spelling, or give it in a table of --subjects."
                values[name] = table.require(
                    name, "For a column per wave, pass --wide." if match_column(name, waves) else remedy
                )
        for name in request.optional:
            if not self._is_given_site(name) and (position := table.find(name)) is not None:
                values[name] = position
        if self.layout.visit and not match_column(self.layout.visit, values):
            name = self._spelling(self.layout.visit)
            values[name] = table.require(name, "Check --visit.")
        for name in self.stored.columns if self.stored else ():
            if name not in values and not self._is_given_site(name):
                remedy = "The cohort holds it, so add it, or start afresh with --replace."
                values[self._spelling(name)] = table.require(name, remedy)
        for name in [name for name, position in values.items() if position == site]:
            self.site_variables.add(name)
            del values[name]
        return Selection(table, values, {}, subject, site)

    def _is_given_site(self, name: str) -> bool:
        given = self.request.site_name is not None and folded(name) == folded(self.layout.site or "site")
        if given:
            self.site_variables.add(name)
        return given

    def _spelling(self, name: str) -> str:
        return self.spellings.setdefault(folded(name), name)

    def parse(self, selection: Selection, batch: Batch) -> Parsed:
        measured = {name: self.parser.values(batch, name) for name in self.columns if name not in self.site_variables}
        filled = np.full(len(batch), not measured)
        for name, values in measured.items():
            self.watch.see(name, values)
            filled |= ~is_missing(values)
        self.dropped["rows without values"] += int((~filled).sum())
        if self.visit in selection.values:
            problem = "cannot tell this visit from others. Fill it in."
            batch.refuse(filled & is_missing(measured[self.visit]), selection.values[self.visit], problem)
        columns = measured | {name: self.sites(selection, batch) for name in self.site_variables}
        picks = np.flatnonzero(filled)
        return Parsed(picks, {name: pick(values, picks) for name, values in columns.items()})

    def merge(self, overlap: Overlap) -> Block:
        if self.visit:
            return overlap.latest_per_key([self.visit], "has two different rows. Keep the right one.")
        return overlap.fullest_per_visit(self.time, self.correctable)


def _never_repeats(stored: Ragged, time: str) -> bool:
    """If some subject has two visits at one time, as with ages in whole years, times do not name visits."""
    column = match_column(time, stored.columns) or time
    for block in stored.blocks(columns=[column]):
        times = block.rows[column]
        if pd.DataFrame({"subject": block.owners, "time": times})[times.notna()].duplicated().any():
            return False
    return True


def _time_column(names: list[str]) -> str | None:
    return next((name for form in TIME_NAMES for name in names if re.fullmatch(form, folded(name))), None)
