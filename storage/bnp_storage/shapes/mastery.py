"""From trials to learn units: how many trials a subject took to master a task."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnp_storage.errors import InputError
from bnp_storage.shapes.merging import run_starts
from bnp_storage.stores.block import Block


@dataclass(frozen=True)
class Mastery:
    """`length` correct trials in a row or, with `percent`, that many sessions in a row at or above it."""

    length: int
    percent: float | None = None

    @classmethod
    def parse(cls, text: str) -> Mastery:
        words = " ".join(text.lower().split())
        if found := re.fullmatch(r"([1-9]\d*) (?:correct )?in a row", words):
            return cls(int(found[1]))
        found = re.fullmatch(r"(\d+\.?\d*) ?% (?:over|across|in) ([1-9]\d*) (?:consecutive )?sessions?", words)
        if found and 0 < float(found[1]) <= 100:
            return cls(int(found[2]), float(found[1]))
        raise InputError(f"--mastery '{text}' is not a rule. Write '3 in a row' or '80% over 2 sessions'.")

    def __str__(self) -> str:
        if self.percent is None:
            return f"{self.length} in a row"
        return f"{self.percent:g}% over {self.length} sessions"

    def learn_units(self, trials: Block) -> Block:
        """Trials up to mastery for each subject and task, or all so far if it is still in progress."""
        opens_cell = run_starts(trials, ["task"])
        cells = np.flatnonzero(opens_cell)
        correct = trials.rows["correct"].to_numpy()
        # A step is what passes or fails: one trial, or one session.
        if self.percent is None:
            steps, passed = np.arange(len(correct)), correct
        else:
            steps = np.flatnonzero(run_starts(trials, ["task", "session"]))
            scores = 100 * np.add.reduceat(correct, steps, dtype=np.int64)
            passed = scores >= self.percent * np.diff(steps, append=len(correct))
        index = np.arange(len(steps))
        last_break = np.maximum.accumulate(np.where(passed, np.where(opens_cell[steps], index - 1, -1), index))
        never = len(correct) + 1
        ends = np.where(index - last_break >= self.length, np.append(steps[1:], len(correct)), never)
        mastered_at = np.minimum.reduceat(ends, np.flatnonzero(opens_cell[steps]))
        rows = pd.DataFrame(
            {
                "task": trials.rows["task"].array[cells],
                "count": (np.minimum(mastered_at, np.append(cells[1:], len(correct))) - cells).astype(np.int32),
                "in_progress": mastered_at == never,
            }
        )
        sizes = np.add.reduceat(opens_cell, trials.offsets[:-1], dtype=np.int64)
        return Block(trials.subjects, trials.sites, sizes, rows)
