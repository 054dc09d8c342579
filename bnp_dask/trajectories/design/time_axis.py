"""The time axis, and the random effects that it suggests."""

import re
from collections.abc import Mapping

import numpy as np

from bnp_dask.formula.terms import columns_of
from bnp_dask.settings import NONE
from bnp_dask.trajectories.design.formulas import Formulas
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column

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


def level_and_slope(formulas: Formulas, time: str | None) -> str:
    """The slope is on the formula's own scale of time, such as its logarithm, unless that is a basis of curves."""
    if time is None:
        return "1"
    alone = [term[0] for term in formulas.fixed_terms if len(term) == 1 and columns_of(term) == [time]]
    plain = [node for node in alone if not any(inner.transform for inner in node.walk())]
    if not plain or any(node.column for node in plain):
        return f"1 + `{time}`"
    return "1 + " + re.sub(rf"(?<![\w.]){re.escape(time)}(?![\w.(])", lambda found: f"`{found[0]}`", plain[0].text)


def describe_effects(terms: list[str]) -> str:
    """Columns of the random effects' matrix, as a formula."""
    parts = ["1" if term == "Intercept" else term for term in terms]
    return " + ".join(parts if "1" in parts else ["0", *parts]) if terms else NONE
