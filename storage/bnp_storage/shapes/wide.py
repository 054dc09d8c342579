"""The columns of numbers on a wide sheet that are not tasks: totals, and facts about the child."""

import re

import numpy as np

from bnp_storage.tables import numerals
from bnp_storage.tables.selection import Selection
from bnp_storage.tables.text import Labels

_WHEN = "intake|baseline|entry|start|initial|admission|enrol+ment|diagnosis|current|pre|post"
_WHO = "child|client|patient|student|subject|participant|learner|record|case|study|mother|father|parent"
_UNIT = "days?|weeks?|months?|mos?|years?|yrs?"
_FACTS = (
    rf"(({_WHEN}|{_WHO}|chronological|mental|developmental|gestational|verbal|nonverbal|s) )*age\b.*",
    rf"age(in)?({_UNIT})|ageat\w+|alter",
    r".*\b(f?s?iq|viq|piq|nviq|dq|ados|cars|vineland|vabs|mullen|bmi|ses|dob|mrn)\b.*",
    rf"(({_WHEN}|{_WHO}|s) ?)*(sex|gender|id|site|group|cohort|arm|diagnosis|severity|grade|weight|height|income)",
    rf"({_WHO}|row|site|group) ?(no|nr|number|code)|zip( code)?|post ?code",
    rf"(({_WHEN}|birth|visit|end|discharge|assessment) ?)?(date|year)|(date|year) of (birth|{_WHEN})",
    rf"({_UNIT}|hours|time) ((in|of|since) (therapy|treatment|program(me)?|service|aba|{_WHEN})|per week)",
    r"(therapy|treatment|weekly|aba) hours.*",
    rf"({_WHEN}|standard|composite|raw) score|(n|no|number)( of)? (sessions|tasks|programs|goals|visits)\b.*",
    r"(tasks|programs|goals|targets) mastered",
)
# "Sum to ten" and "Mean length of utterance" are tasks.
_SUMMED = r"learn units?|lus?|trials?|counts?|scores?|tasks?|units?|sessions?|hours?|of|per|all"
_NOT_A_TASK = re.compile(
    "|".join(
        [
            *_FACTS,
            rf"(grand |sub ?)?(total|sum|summe|gesamt|mean|average|avg|median|overall|max|min) ?({_SUMMED})\b.*",
            r"(grand |sub ?)?total\b.*|.* (total|subtotal|avg|average|mean)|gesamt\w*|avg",
        ]
    )
)


def may_not_be_a_task(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)", " ", name)
    return bool(_NOT_A_TASK.fullmatch(" ".join(re.findall(r"[^\W_]+", spaced.casefold()))))


def row_totals(selection: Selection) -> list[str]:
    """The columns that hold the sum of the tasks in each of the first rows, whatever their names."""
    batch, _ = next(selection.batches(), (None, None))
    if batch is None:
        return []
    head, numbers = batch.keep(np.arange(len(batch)) < 200), {}
    for name, column in selection.values.items():
        cells = Labels.of(head.cells[column])
        numbers[name] = np.nan_to_num(cells.spread(numerals.parse_loosely(cells.distinct)), posinf=0, neginf=0)
    doubtful = set(filter(may_not_be_a_task, numbers))
    tasks = [values for name, values in numbers.items() if name not in doubtful]
    whole = np.sum(tasks, axis=0)
    # Without a telling name, it takes enough rows with several tasks to rule out chance.
    convincing = np.count_nonzero(np.count_nonzero(tasks, axis=0) > 2) >= 10
    return [
        name
        for name, values in numbers.items()
        if values.any()
        and ((values == whole).all() if name in doubtful else convincing and (2 * values == whole).all())
    ]
