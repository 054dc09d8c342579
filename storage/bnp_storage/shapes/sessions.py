"""Where in its day a session lies: by its number, a word such as `morning`, or the clock."""

import re

import numpy as np

from bnp_storage.tables.text import Labels

HOURS = {"am": 9, "morning": 9, "midday": 12, "noon": 12, "pm": 14, "afternoon": 14, "evening": 18}
CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?(?:([ap])\.?m\.?)?")
BY_SESSION, BY_TIME = "session", "time"
"""Whether each place in the day is a session, or only one at which the trials' numbers start again."""


def seconds_of(label: str) -> float:
    """NaN for a label that tells no time."""
    if not (found := CLOCK.fullmatch(label := label.lower())):
        return 3600 * HOURS.get(label, np.nan)
    hour = int(found[1]) % 12 + 12 * (found[4] == "p") if found[4] else int(found[1])
    return 3600 * hour + 60 * int(found[2]) + int(found[3] or 0)


def place_in_day(values: np.ndarray | Labels) -> np.ndarray:
    if isinstance(values, Labels):
        return values.spread(np.array([seconds_of(label) for label in values.distinct.to_pylist()], float))
    return (values - values.astype("datetime64[D]")) / np.timedelta64(1, "s") if values.dtype.kind == "M" else values
