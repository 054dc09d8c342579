"""From trials to learn units: how many trials a subject took to master a task."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.limits import MAX_COUNT
from bnp_storage.shapes.merging import run_starts
from bnp_storage.shapes.sessions import BY_SESSION, BY_TIME
from bnp_storage.stores.block import Block


@dataclass(frozen=True)
class Mastery:
    """`length` correct trials in a row or, with `percent`, that many sessions in a row at or above it."""

    length: int
    percent: float | None = None
    least_trials: int = 1
    """A shorter session adds its learn units, but neither passes nor fails."""

    @classmethod
    def parse(cls, text: str) -> Mastery:
        words = " ".join(text.lower().split())
        if found := re.fullmatch(r"([1-9]\d*) (?:correct )?in a row", words):
            return cls(int(found[1]))
        sessions = r"(\d+\.?\d*) ?% (?:over|across|in) ([1-9]\d*) (?:consecutive )?sessions?"
        found = re.fullmatch(rf"{sessions}(?: (?:of|with) at least ([1-9]\d*) trials?)?", words)
        if found and 0 < float(found[1]) <= 100:
            return cls(int(found[2]), float(found[1]), int(found[3] or 1))
        raise InputError(
            f"--mastery '{text}' is not a rule. Write '3 in a row', '80% over 2 sessions', "
            "or '80% over 2 sessions of at least 5 trials'."
        )

    def __str__(self) -> str:
        if self.percent is None:
            return f"{self.length} in a row"
        return f"{self.percent:g}% over {self.length} sessions" + f" of at least {self.least_trials} trials" * (
            self.least_trials > 1
        )

    def learn_units(self, log: Block, splits_days: str | None) -> Block:
        """Trials up to mastery for each subject and task, or all so far if it is still in progress."""
        opens_cell, size = run_starts(log, ["task"]), len(log.rows)
        cells, correct = np.flatnonzero(opens_cell), log.rows["correct"].to_numpy()
        spent = np.append(0, np.cumsum(log.rows["trials"])) if "trials" in log.rows else np.arange(size + 1)
        # A step is what passes or fails: one trial, or one session.
        if self.percent is None:
            ends, passed, cell = np.arange(1, size + 1), correct, np.cumsum(opens_cell) - 1
        else:
            bounds = np.append(np.flatnonzero(_opens_session(log, splits_days)), size)
            counted = (trials := np.diff(spent[bounds])) >= self.least_trials
            passed = (100 * np.add.reduceat(correct, bounds[:-1], dtype=float) >= self.percent * trials - 1e-6)[counted]
            ends, cell = bounds[1:][counted], np.searchsorted(cells, bounds[:-1][counted], side="right") - 1
        index = np.arange(len(ends))
        last_break = np.maximum.accumulate(np.where(passed, np.where(np.diff(cell, prepend=-1), index - 1, -1), index))
        done, last = np.flatnonzero(index - last_break >= self.length)[::-1], np.append(cells[1:], size)
        last[cell[done]] = ends[done]  # The earliest is written last.
        rows = pd.DataFrame(
            {
                "task": log.rows["task"].array[cells],
                "count": np.minimum(spent[last] - spent[cells], MAX_COUNT).astype(np.int32),
                "in_progress": np.bincount(cell[done], minlength=len(cells)) == 0,
            }
        )
        return Block(log.subjects, log.sites, np.add.reduceat(opens_cell, log.offsets[:-1], dtype=np.int64), rows)


def _opens_session(log: Block, splits_days: str | None) -> np.ndarray:
    if "trials" in log.rows:
        return np.ones(len(log.rows), bool)
    opens = run_starts(log, ["task", "session", *["within"] * (splits_days == BY_SESSION)])
    if splits_days == BY_TIME:
        order = log.rows["order"].to_numpy()
        opens[1:] |= order[1:] <= order[:-1]
    return opens
