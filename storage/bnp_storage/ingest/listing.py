"""The table of subjects of a new version: from its own file, from the data's columns, and from the last version."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.labels import match_column
from bnp_storage.shapes.shape import Request
from bnp_storage.shapes.subjects import Join, SubjectTable, read_subjects, table_layout
from bnp_storage.stores import commits
from bnp_storage.stores.cohort import LISTED, open_store
from bnp_storage.stores.ragged import Ragged, RaggedWriter
from bnp_storage.stores.rewriting import without_unused_levels
from bnp_storage.stores.withdrawn import Withdrawn


@dataclass(frozen=True)
class Listing:
    table: SubjectTable | None
    request: Request
    """What is left to read from the data."""

    @classmethod
    def of(cls, kind: str, request: Request, stored: SubjectTable | None, withdrawn: Withdrawn) -> Self:
        layout, traits, table = request.layout, request.traits, stored
        if layout.subjects is not None:
            wanted = None if traits is None else [*traits, *(request.columns or ()), *request.optional, *request.listed]
            how = replace(table_layout(layout), text=(*layout.text, *request.listed))
            table = read_subjects(layout.subjects, how, wanted, request.site_name)
            table = table.correcting(stored) if stored else table
        held = table.names if table else []
        lacking = [name for name in traits or () if not match_column(name, held)]
        if kind == "visits" and request.columns is not None:
            needed = [name for name in request.columns if not match_column(name, held)]
            needed += [name for name in lacking if name not in request.optional]
            request = replace(request, columns=needed, optional=[*request.optional, *request.columns])
        elif kind != "visits" and lacking:  # Counts keep no other column, so they are read as a table too.
            table = _with_columns(table, request, lacking)
            request = replace(request, layout=replace(layout, ignore=(*layout.ignore, *lacking)))
        return cls(table and table.without(withdrawn.among(table.everyone.subjects, table.everyone.sites)), request)

    def join(self) -> Join | None:
        """Columns that no fit asked for stay out of the rows, so that a change in them calls for no refit."""
        if self.table is None or self.request.traits is None:
            return Join(self.table) if self.table else None
        asked = [*self.request.traits, *(self.request.columns or ()), *self.request.optional]
        return Join(self.table.only(dict.fromkeys(asked)), must_match=not self.request.optional)

    def write(self, folder: str) -> dict[str, Ragged]:
        if self.table is None:
            return {}
        writer = RaggedWriter(files.join(folder, LISTED))
        writer.append(self.table.everyone)
        return {LISTED: writer.close(kind="subjects")}


def _with_columns(table: SubjectTable | None, request: Request, names: list[str]) -> SubjectTable | None:
    found = None
    if not request.layout.subject_from_name:
        found = read_subjects(request.source, request.layout, names, request.site_name)
    for name in names:
        if name not in request.optional and not (found and name in found.names):
            raise InputError(f"Neither the data nor a table given as --subjects has a column '{name}'.")
    if not (found and found.names):
        return table
    return SubjectTable(table.onto(found.everyone)) if table else found


def stored_table(cohort: files.Address, commit: commits.Commit | None) -> SubjectTable | None:
    if commit is None or LISTED not in commit["stores"]:
        return None
    store = open_store(cohort, commit, LISTED)
    return SubjectTable(store.read(slice(0, store.n_subjects)))


def joined_copy(source: Ragged, table: SubjectTable, target: str, columns: Sequence[str] | None = None) -> Ragged:
    """A store's subjects with the table's traits, for one command."""
    writer, join = RaggedWriter(target), Join(table)
    for block in source.blocks(columns=columns, traits=list(source.traits)):
        writer.append(join.onto(block))
    return without_unused_levels(writer.close(**source.attrs | {"unmatched": join.unmatched()}))
