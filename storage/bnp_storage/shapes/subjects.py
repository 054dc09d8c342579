"""The table of subjects: a row for each, joined to their counts or visits by id and site."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.labels import folded, match_column
from bnp_storage.layout import Layout
from bnp_storage.limits import MAX_LEVELS, MAX_VARIABLES
from bnp_storage.shapes.shape import is_named
from bnp_storage.stores.block import NO_SITE, Block, first_values, overlay, values_at
from bnp_storage.tables.rows import Rows, read_rows
from bnp_storage.tables.sources import Source, open_tables


class SubjectTable:
    """`everyone` has traits and no rows."""

    def __init__(self, everyone: Block) -> None:
        self.everyone = everyone

    @classmethod
    def of(cls, sites: np.ndarray, subjects: np.ndarray, traits: dict) -> Self:
        return cls(Block(subjects, sites, np.zeros(len(subjects), int), pd.DataFrame(), traits=traits))

    @property
    def names(self) -> list[str]:
        return list(self.everyone.traits)

    @cached_property
    def _keys(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.everyone.sites, self.everyone.subjects])

    @cached_property
    def has_sites(self) -> bool:
        return bool((self.everyone.sites != NO_SITE).any())

    def find(self, sites: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """Positions, or -1. Where either side names no site, the id alone must tell."""
        sites = sites if self.has_sites else np.full(len(sites), NO_SITE, object)
        positions = self._keys.get_indexer(pd.MultiIndex.from_arrays([sites, subjects]))
        if self.has_sites and len(bare := np.flatnonzero(sites == NO_SITE)):
            ids = pd.Index(self.everyone.subjects)
            for twice in ids[ids.duplicated()].intersection(subjects[bare])[:1]:
                raise _ambiguous(twice, "the data")
            single = np.flatnonzero(~ids.duplicated())
            positions[bare] = np.append(single, -1)[ids[single].get_indexer(subjects[bare])]
        return positions

    def onto(self, block: Block, positions: np.ndarray | None = None) -> Block:
        """The block with the table's traits. Its own stand where the table has no value."""
        positions = self.find(block.sites, block.subjects) if positions is None else positions
        traits = dict(block.traits)
        for name, values in self.everyone.traits.items():
            own, held = values_at(values, positions), match_column(name, block.traits)
            traits[held or name] = overlay(own, traits[held], name) if held else own
        return replace(block, traits=traits)

    def correcting(self, stored: SubjectTable) -> SubjectTable:
        """Everyone in either. For those whom this lists, its columns replace the stored ones."""
        if self.has_sites != stored.has_sites and len(stored.everyone):
            raise InputError("Only one of the cohort's table of subjects and this one has sites. Export them alike.")
        keys = stored._keys.union(self._keys)
        sites, subjects = (keys.get_level_values(level).to_numpy(object) for level in (0, 1))
        new, old = self._keys.get_indexer(keys), stored._keys.get_indexer(keys)
        kept = {
            name: values_at(values, np.where(new < 0, old, -1) if match_column(name, self.names) else old)
            for name, values in stored.everyone.traits.items()
        }
        return SubjectTable(self.onto(self.of(sites, subjects, kept).everyone, new))

    def without(self, gone: np.ndarray) -> SubjectTable:
        """A label that only they had goes with them."""
        rest = self.everyone.take(np.flatnonzero(~gone))
        return SubjectTable(
            rest.relabelled({name: of.remove_unused_categories() for name, of in rest.labelled.items()})
        )

    def only(self, names: Iterable[str]) -> SubjectTable:
        return SubjectTable(self.everyone.select((), names))


class Join:
    """One pass of a table over blocks, which notes who is missing from either side."""

    def __init__(self, table: SubjectTable, must_match: bool = True) -> None:
        self._must_match = must_match
        self._table, self._matched, self._unlisted = table, np.zeros(len(table.everyone), int), 0

    def onto(self, block: Block) -> Block:
        positions = self._table.find(block.sites, block.subjects)
        np.add.at(self._matched, positions[positions >= 0], 1)
        for position in positions[positions >= 0][self._matched[positions[positions >= 0]] > 1][:1]:
            raise _ambiguous(self._table.everyone.subjects[position], "the table of subjects")
        self._unlisted += int((positions < 0).sum())
        return self._table.onto(block, positions)

    @property
    def waiting(self) -> Block:
        """Those who are listed, and have had no rows."""
        return self._table.everyone.take(np.flatnonzero(self._matched == 0))

    def unmatched(self) -> dict[str, int]:
        if self._must_match and self._unlisted and not self._matched.any():
            problem = "The table of subjects has none of the data's ids. Case, leading zeros and sites must agree"
            first = self._table.everyone.subjects[:1]
            raise InputError(f"{problem}{''.join(f'; its first id is {id_!r}' for id_ in first)}.", f"{problem}.")
        return {"not_listed": self._unlisted, "without_rows": int((self._matched == 0).sum())}


def _ambiguous(subject: str, lacking: str) -> InputError:
    remedy = f"is used at more than one site. Add the column of sites to {lacking}."
    return InputError(f"The id '{subject}' {remedy}", f"An id {remedy}")


def table_layout(layout: Layout) -> Layout:
    """The data's own, but for what says where their rows lie."""
    return replace(layout, sheet=None, subject_from_name=False)


def read_subjects(
    source: Source, layout: Layout, wanted: Sequence[str] | None = None, site_name: str | None = None
) -> SubjectTable:
    """With those of the `wanted` columns that the source has; None reads all.

    A subject may have several rows if they agree. With `site_name`, everyone is at that site.
    """
    keys = layout.key_columns
    tables = open_tables(source, layout, [*keys, *(wanted or ())])
    for table in tables:
        table.require(layout.subject, "Name the column of ids as in the data.")
    header = {folded(name): name for table in reversed(tables) for name in table.header if is_named(name)}
    names = [name for name in header.values() if not match_column(name, layout.ignore)] if wanted is None else wanted
    names = [name for name in dict.fromkeys(names) if folded(name) in header and not match_column(name, keys)]
    if len(names) > MAX_VARIABLES:
        raise tables[0].name.error(f"there are over {MAX_VARIABLES:,} columns. Export the ones that you need.")
    rows = read_rows(source, layout, text=keys, values=names, optional=[*keys[1:], *names], as_typed=False)
    frame = _keyed(rows, keys, names, site_name)
    owners, distinct = pd.MultiIndex.from_frame(frame[[0, 1]]).factorize(sort=True)
    sites, subjects = (distinct.get_level_values(level).to_numpy(object) for level in (0, 1))
    traits = {name: first_values(frame[name], owners, len(distinct)) for name in names}
    for name, first in traits.items():
        if isinstance(first, pd.Categorical) and len(first.categories) > MAX_LEVELS:
            raise tables[0].name.error(f"column '{name}' has over {MAX_LEVELS:,} labels. Leave it out with --ignore.")
        for row in np.flatnonzero(frame[name].notna() & (frame[name] != first[owners]))[:1]:
            earlier = rows.where(frame.index[frame[name].notna() & (owners == owners[row])][0]).rpartition(", ")[2]
            problem = f"has another row ({earlier}) with a different '{name}'. Give one value for each subject."
            raise rows.error(frame.index[row], f"subject '{subjects[owners[row]]}' {problem}", f"a subject {problem}")
    return SubjectTable.of(sites, subjects, traits).without(np.zeros(len(subjects), bool))


def _keyed(rows: Rows, keys: list[str], names: list[str], site_name: str | None) -> pd.DataFrame:
    """The rows that name a subject, with the site and the id as columns 0 and 1."""
    frame = rows.parsed[names].copy()
    frame[0] = rows.parsed[keys[1]] if keys[1:] and keys[1] in rows.parsed else NO_SITE
    frame[1] = rows.parsed[keys[0]]
    for row in np.flatnonzero((frame[1] == "") & frame[names].notna().any(axis=1))[:1]:
        raise rows.error(row, f"the row needs an id in column '{keys[0]}'. Fill it in.")
    frame = frame[frame[1] != ""]
    if site_name is not None:  # One table may serve all of a study's sites.
        here = frame[0].isin([name for name in frame[0].unique() if folded(name) == folded(site_name)])
        frame = frame[here].copy() if here.any() else frame
        frame[0] = site_name
    for row in frame.index[(frame[0] == NO_SITE) & (frame[0] != NO_SITE).any()][:1]:
        raise rows.error(row, f"the row needs a site in column '{keys[1]}'. Fill it in.")
    return frame


def located(error: InputError, source: Source, layout: Layout) -> InputError:
    """The error, after the line at which the source first names its subject, if it does."""
    if error.subject is None or layout.subject_from_name:
        return error
    keys, (site, subject) = layout.key_columns, error.subject
    rows = read_rows(source, layout, text=keys, optional=keys[1:], as_typed=False)
    theirs = rows.parsed[keys[0]] == subject
    if site and keys[1:] and keys[1] in rows.parsed:
        theirs &= rows.parsed[keys[1]] == site
    return InputError(f"{rows.where(int(theirs.argmax()))}: {error}", error.public) if theirs.any() else error
