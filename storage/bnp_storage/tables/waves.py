"""A table with a column per wave, such as `score_t0` and `score_t6`, seen as a row per visit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bnp_storage.labels import folded, listed, match_column, pairs_of
from bnp_storage.layout import Layout
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import MISSING, Labels

TIME, WAVE = "time", "wave"
_GAP, _NUMBER = r"[ _.-]", r"(?P<number>\d+(?:\.\d+)?)"
_UNIT = r"time|t|wave|w|visit|v|days?|d|weeks?|wks?|months?|mos?|mths?|m|years?|yrs?|y"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?P<stem>.+?){_GAP}+\(?(?P<unit>{_UNIT}){_GAP}?{_NUMBER}\)?",
        rf"(?P<stem>.+?){_GAP}+\(?{_NUMBER}{_GAP}?(?P<unit>{_UNIT})\)?",
        rf"(?P<stem>.+?){_GAP}+(?P<number>baseline|bl)(?P<unit>)",
        rf"(?P<unit>{_UNIT}){_NUMBER}{_GAP}+(?P<stem>.+)",
        rf"(?P<stem>.+?)(?-i:(?<=[a-z])(?P<unit>[TWV])){_NUMBER}",
        rf"(?P<stem>.+?){_GAP}*(?P<unit>){_NUMBER}",
    )
]


class WaveName(NamedTuple):
    stem: str
    unit: str
    number: float


def wave_name(name: str) -> WaveName | None:
    if found := next(filter(None, (form.fullmatch(name) for form in _FORMS)), None):
        return WaveName(
            found["stem"], found["unit"][:1].lower(), float(found["number"]) if found["number"][0].isdigit() else 0
        )
    return None


class Waves(Table):
    """A variable that has one column is the same at every wave. `wanted` limits which may have several."""

    def __init__(self, table: Table, subject: int | None, wanted: Sequence[str] | None, layout: Layout) -> None:
        ignore, renamed = layout.ignore, dict(pairs_of(layout.rename, "rename", "OLD=NEW"))
        self._table, self._subject, self.name = table, subject, table.name
        self.usual_decimal, self.certain_decimal = table.usual_decimal, table.certain_decimal
        stems = defaultdict[str, dict[int, WaveName]](dict)
        for position, name in enumerate(table.header):
            if (
                (found := wave_name(name))
                and position != subject
                and not match_column(name, [*(wanted or ()), *ignore])
            ):
                stems[folded(found.stem)][position] = found
        asked = [
            group
            for stem, group in stems.items()
            if not match_column(stem, ignore) and (wanted is None or match_column(stem, wanted))
        ]
        groups = [group for group in asked if len(group) > 1 or wanted is not None]
        self._check(groups)
        names, taken = (
            [next(iter(group.values())).stem for group in groups],
            {at for group in stems.values() for at in group if len(group) > 1},
        )
        taken |= {position for group in groups for position in group}
        self._single = [position for position in range(len(table.header)) if position not in taken]
        self._by_wave = [{wave.number: position for position, wave in group.items()} for group in groups]
        self.header = [*(table.header[position] for position in self._single), *names]
        self.header.append(WAVE if match_column(TIME, self.header) else renamed.get(TIME, TIME))

    def _check(self, groups: list[dict[int, WaveName]]) -> None:
        header = self._table.header
        if not any(len(group) > 1 for group in groups):
            problem = "--wide needs a column for each wave, such as score_t0 and score_t6"
            raise self.name.error(f"{problem}. The columns are: {listed(header)}.", f"{problem}.")
        by_unit = {wave.unit: header[position] for group in groups for position, wave in group.items() if wave.unit}
        if len(by_unit) > 1:
            raise self.name.error(f"the waves of {listed(by_unit.values())} are in different units. Write all in one.")
        for group in groups:
            stem, names = next(iter(group.values())).stem, [header[position] for position in group]
            # Such as score_post, which would be lost without a word.
            unnumbered = re.compile(
                rf"{re.escape(stem)}({_GAP}*(pre|post|intake|exit|final|follow.?up|discharge))?", re.IGNORECASE
            )
            if others := list(filter(unnumbered.fullmatch, header)):
                raise self.name.error(
                    f"column '{others[0]}' has no time, as {names[0]} has. Give it one with --rename."
                )
            if len({wave.number for wave in group.values()}) < len(group):
                raise self.name.error(f"two of {listed(names)} are the same wave. Rename one.")

    def read(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        return ([batch.cells[column] for column in columns] for batch in self.batches(columns))

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        """One wave after another. A wave at which a subject has no value is no visit."""
        sources = [
            *(self._single[c] for c in columns if c < len(self._single)),
            *(at for one in self._by_wave for at in one.values()),
        ]
        for batch, _ in Selection(self._table, {str(at): at for at in sources}, subject=self._subject).batches():
            for wave in sorted({wave for one in self._by_wave for wave in one}):
                nothing = pa.nulls(len(batch), pa.string())
                own = [batch.cells[one[wave]] if wave in one else nothing for one in self._by_wave]
                cells = [
                    *(batch.cells.get(at) for at in self._single),
                    *own,
                    pa.array(np.full(len(batch), wave, float)),
                ]
                visited = np.any([~Labels.of(values).among(MISSING) for values in own], axis=0)
                if visited.any():
                    yield Batch(self, batch.rows, {column: cells[column] for column in columns}).keep(visited)
        self.left_out = self._table.left_out

    def declared_order(self, column: int) -> list[str]:
        sources = [*self._single, *(next(iter(one.values())) for one in self._by_wave)]
        return self._table.declared_order(sources[column]) if column < len(sources) else []

    def line(self, row: int) -> str:
        return self._table.line(row)
