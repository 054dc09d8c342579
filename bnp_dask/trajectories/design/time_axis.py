"""The time axis, and the random effects that it suggests."""

import re
from collections.abc import Mapping

import numpy as np

from bnp_dask.formula.terms import columns_of
from bnp_dask.settings import NONE
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_dask.trajectories.parameters.base import Units
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column

LEVEL_AND_SLOPE = 2
TIME_LIKE = re.compile(r"time|visit|wave|session|period|year|month|week|day|hour|^t$", re.IGNORECASE)


def count_varying(values: np.ndarray, owners: np.ndarray) -> int:
    """The subjects whose rows hold more than one value."""
    changes = (values[1:] != values[:-1]) & (owners[1:] == owners[:-1])
    return int(np.count_nonzero(np.bincount(owners[1:][changes])))


def choose_time(varying: Mapping[str, int], dates: list[str], named: str | None) -> str | None:
    """From the subjects within whom each numeric predictor varies. Dates come first, and then names for time."""
    if named:
        if (time := match_column(named, list(varying))) is None:
            raise InputError(f"--time {named} is not a numeric predictor. There are: {listed(varying) or 'none'}.")
        if not varying[time]:
            raise InputError(f"--time {named} is the same at all of a subject's visits, so it cannot be the time axis.")
        return time
    most = max(varying.values(), default=0)
    candidates = [name for name, subjects in varying.items() if subjects and 2 * subjects >= most]
    return max(
        candidates, key=lambda n: (n in dates, bool(TIME_LIKE.search(n)), n.lower() == "age", varying[n]), default=None
    )


def candidate_effects(formulas: Formulas, time: str | None) -> str:
    """A level, a slope, and the formula's other terms of time alone.

    The slope is on the formula's own scale of time, such as its logarithm, unless that is a basis of curves.
    """
    if time is None:
        return "1"
    alone = [term[0] for term in formulas.fixed_terms if len(term) == 1 and columns_of(term) == [time]]
    plain = [node.text for node in alone if not any(inner.transform for inner in node.walk())]
    texts = dict.fromkeys([plain[0] if plain and time not in plain else time, *(node.text for node in alone)])
    name = re.compile(rf"(?<![\w.]){re.escape(time)}(?![\w.(=])")
    return " + ".join(["1", *(name.sub(lambda found: f"`{found[0]}`", text) for text in texts)])


def describe_effects(units: Units) -> str:
    """As a formula. A slope that only begins a basis of curves is part of that basis."""
    columns = units.random.terms
    if (
        len(columns) > LEVEL_AND_SLOPE
        and columns[1] not in units.fixed.terms
        and set(columns[2:]) < set(units.fixed.terms)
    ):
        columns = [columns[0], *columns[2:]]
    parts = list(dict.fromkeys("1" if name == "Intercept" else re.sub(r"\[.*?\]", "", name) for name in columns))
    return " + ".join(parts if "1" in parts else ["0", *parts]) if parts else NONE
