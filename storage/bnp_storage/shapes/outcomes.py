"""How many of a log's trials were correct: from a code for each trial, or from a session's score."""

import re
from functools import cached_property

import numpy as np

from bnp_storage.layout import Layout
from bnp_storage.tables.parser import Parser
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.table import Batch, Table
from bnp_storage.tables.text import MISSING, Labels

CORRECT = ("correct", "+", "independent")
INCORRECT = ("incorrect", "-", "prompted", "p", "error", "no response")
INDEPENDENT = ("independent", "ind", "i", "none", "no", "no prompt", "unprompted", "false", "0")
UNKNOWN_CODE = (
    "is neither yes nor no. List your own codes under --correct-codes and --incorrect-codes, and any for missing under "
    "--missing. If each row is a session, name its number of trials with --trials."
)


def outcome_columns(table: Table, layout: Layout) -> tuple[dict[str, int], dict[str, int]]:
    """Those of values, and those of labels."""
    correct = {
        "correct": table.require(layout.percent or layout.correct, "Name the column of outcomes with --correct.")
    }
    prompt = {"prompt": table.require(layout.prompt, "Check --prompt.")} if layout.prompt else {}
    if not layout.trials:
        return {}, correct | prompt
    trials = {} if layout.trials.isdigit() else {"trials": table.require(layout.trials, "Check --trials.")}
    return correct | trials, prompt


class Outcomes:
    def __init__(self, parser: Parser) -> None:
        self._parser, self._layout = parser, parser.layout
        self._selections = list(parser.selections.values())
        self._independent = [word.lower() for word in self._layout.independent] or list(INDEPENDENT)

    def check_prompts(self) -> None:
        """Levels that are all taken for prompts would keep every task in progress."""
        found = [one.distinct(one.labels["prompt"]) for one in self._selections if "prompt" in one.labels]
        levels = set().union(*found)
        if levels and not levels & set(self._independent) and not self._layout.independent and not self._has_blanks:
            problem = f"no level of '{self._layout.prompt}' plainly means no prompt. Name it with --independent."
            raise self._selections[0].table.name.error(problem)

    @property
    def _has_blanks(self) -> bool:
        cells = (batch.cells[one.labels["prompt"]] for one in self._selections for batch, _ in one.batches())
        return any(Labels.of(column).among(MISSING).any() for column in cells)

    @cached_property
    def _full_marks(self) -> float | None:
        """What a session's score is out of, if not its trials. A spreadsheet holds 80% as 0.8."""
        named = (one.table.header[one.values["correct"]] for one in self._selections)
        is_signed = self._parser.kinds["correct"] == "percent"
        if is_signed or not (self._layout.percent or any(re.search("%|percent|pct", name.lower()) for name in named)):
            return 100 if is_signed else None
        scores = (self._parser.values(batch, "correct") for one in self._selections for batch, _ in one.batches())
        return 100 if any((np.asarray(part) > 1).any() for part in scores) else 1

    def of(self, selection: Selection, batch: Batch) -> dict[str, np.ndarray]:
        """`correct`, which is NaN for a row without an outcome, and for a session its `trials`."""
        found = self._of_sessions(selection, batch) if self._layout.trials else self._of_trials(selection, batch)
        if "prompt" in selection.labels:
            found["correct"] *= Labels.of(batch.cells[selection.labels["prompt"]]).among([*self._independent, *MISSING])
        return found

    def _of_trials(self, selection: Selection, batch: Batch) -> dict[str, np.ndarray]:
        column, layout = selection.labels["correct"], self._layout
        codes = Labels.of(batch.cells[column])
        right, wrong = codes.among(layout.correct_codes), codes.among(layout.incorrect_codes)
        correct = right.astype(float)
        if (usual := ~(right | wrong)).any():
            correct[usual] = self._parser.answers(batch.keep(usual), column, CORRECT, INCORRECT, UNKNOWN_CODE)
        return {"correct": correct}

    def _of_sessions(self, selection: Selection, batch: Batch) -> dict[str, np.ndarray]:
        column, correct = selection.values["correct"], np.array(self._parser.values(batch, "correct"), float)
        if "trials" in selection.values:
            trials = self._parser.counts(batch, selection.values["trials"])
            batch.refuse(
                np.isnan(trials) & ~np.isnan(correct), selection.values["trials"], "needs the number of trials."
            )
            batch.refuse(
                (trials > 0) & np.isnan(correct), column, "needs the session's score. Write 0 if none was right."
            )
        else:
            trials = np.full(len(batch), float(str(self._layout.trials)))
        if self._full_marks:
            batch.refuse((correct < 0) | (correct > self._full_marks), column, "is not a percentage from 0 to 100.")
            correct *= trials / self._full_marks
        else:
            problem = (
                "is not a whole number from 0 to the session's trials. Name a column of percentages with --percent."
            )
            batch.refuse((correct < 0) | (correct > trials) | (correct % 1 > 0), column, problem)
        return {"correct": np.where(trials > 0, correct, np.nan), "trials": np.nan_to_num(trials).astype(np.int32)}
