"""B-splines and natural cubic splines, with the knots and the columns of R's `splines::bs` and `splines::ns`."""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from bnp_dask.formula.arguments import UsageError, finite, logical, whole

MAX_DF = 50
SHOVE = 1 / 8
"""R moves a quantile that falls on a boundary this far towards the next knot."""

Locate = Callable[[Sequence[Fraction], Sequence[float] | None], tuple[tuple[float, float], list[float]]]
"""The range and these quantiles of the values, or of those between two bounds."""


def b_spline_options(
    x: Any, df: Any = None, knots: Any = None, degree: Any = 3, intercept: Any = False, boundary: Any = None
) -> dict[str, Any]:
    degree = whole("degree", degree, 1, 5)
    return _options(df, knots, degree, logical("intercept", intercept), boundary, degree)


def natural_spline_options(
    x: Any, df: Any = None, knots: Any = None, intercept: Any = False, boundary: Any = None
) -> dict[str, Any]:
    return _options(df, knots, 3, logical("intercept", intercept), boundary, 1)


def _options(df: Any, knots: Any, degree: int, intercept: bool, boundary: Any, free: int) -> dict[str, Any]:
    """`free` counts the columns of a basis without inner knots or an intercept."""
    free += intercept
    inner = 0 if df is None or knots is not None else whole("df", df, free, MAX_DF) - free
    knots = None if knots is None else sorted(finite("knots", knots))
    if boundary is not None:
        boundary = sorted(finite("Boundary.knots", boundary))
        if len(boundary) != 2 or boundary[0] == boundary[1]:
            raise UsageError("Boundary.knots must be two different numbers, as in c(0, 24).")
    return {"inner": inner, "knots": knots, "degree": degree, "intercept": intercept, "boundary": boundary}


def learn_knots(
    locate: Locate, inner: int, knots: list[float] | None, degree: int, boundary: list[float] | None, **_: Any
) -> dict[str, Any]:
    levels = [Fraction(k + 1, inner + 1) for k in range(inner)]
    ends, quantiles = locate(levels, boundary) if levels or not boundary else (boundary, [])
    low, high = boundary or ends
    inside = _shoved(quantiles, low, high) if knots is None else knots
    if outside := [knot for knot in inside if not low < knot < high]:
        raise UsageError(
            f"the knot {outside[0]:g} is not strictly between the boundary knots, {low:g} and {high:g}. "
            "`knots` takes the places of the inner knots; for a number of them, give `df`."
        )
    for knot, times in Counter(inside).most_common(1):
        if times > degree:
            raise UsageError(f"{times} knots fall on {knot:g}, so the curve would jump. Lower `df`, or give `knots`.")
    return {"knots": [*[low] * (degree + 1), *inside, *[high] * (degree + 1)]}


def _shoved(knots: list[float], low: float, high: float) -> list[float]:
    for end, nearest in ((low, min), (high, max)):
        if end in knots:
            if not (others := [knot for knot in knots if knot != end]):
                raise UsageError(
                    f"so many rows are at {end:g} that every knot falls on that boundary. "
                    f"Give `knots=c(...)` between {low:g} and {high:g} in place of `df`."
                )
            knots = [end + SHOVE * (nearest(others) - end) if knot == end else knot for knot in knots]
    return sorted(knots)


def _splines(knots: list[float], degree: int, intercept: bool) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1 - intercept :], degree)


def b_spline(values: np.ndarray, learned: dict[str, Any], degree: int, intercept: bool, **_: Any) -> np.ndarray:
    return _splines(learned["knots"], degree, intercept)(values)


def natural_spline(values: np.ndarray, learned: dict[str, Any], intercept: bool, **_: Any) -> np.ndarray:
    """Cubic between the outer knots, and straight beyond them."""
    splines, ends = _splines(learned["knots"], 3, intercept), [learned["knots"][0], learned["knots"][-1]]
    inside = np.clip(values, *ends)
    straight = splines(inside) + (values - inside)[:, None] * splines(inside, nu=1)
    return straight @ np.linalg.qr(splines(ends, nu=2).T, mode="complete")[0][:, 2:]
