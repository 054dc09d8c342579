"""Formula functions that depend on the whole cohort: categories, scaling, polynomials and splines.

Each learns from summaries that add, and then means the same on every shard and on new data.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bnp_dask.engine.summary import Summary
from bnp_dask.formula import splines
from bnp_dask.formula.arguments import UsageError, as_list, logical, whole
from bnp_dask.formula.functions import as_stored, level_name
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_storage.labels import listed

Learned = dict[str, Any]
MAX_DEGREE = 10
MAX_LEVELS = 200
RARE, NEAREST = "(rare)", ""


@dataclass(frozen=True)
class Extent(Summary):
    """Its bounds are rounded outwards, so that they are no one subject's value."""

    count: int
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls(0, 0.0, math.inf, -math.inf)
        low, high = float(values.min()), float(values.max())
        steps = 10.0 ** (1 - math.floor(math.log10(high - low or abs(high) or 1)))
        return cls(len(values), float(values.sum()), math.floor(low * steps) / steps, math.ceil(high * steps) / steps)

    def __add__(self, other: Self) -> Self:
        bounds = min(self.low, other.low), max(self.high, other.high)
        return type(self)(self.count + other.count, self.total + other.total, *bounds)

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def width(self) -> float:
        return self.high - self.low or 1.0

    def bins(self, values: np.ndarray, count: int) -> np.ndarray:
        return np.clip(((values - self.low) / self.width * count).astype(int), 0, count - 1)


@dataclass(frozen=True)
class Spread(Summary):
    powers: np.ndarray
    """Sums of the powers of (value - mean) / width."""

    @classmethod
    def of(cls, values: np.ndarray, extent: Extent) -> Self:
        powers = np.vander((values - extent.mean) / extent.width, 2 * MAX_DEGREE + 1, increasing=True)
        return cls(powers.sum(axis=0))


def level_names(values: Any) -> pd.Categorical:
    return pd.Categorical(values).rename_categories(level_name)


def count_levels(values: Any) -> Counter[str]:
    counts = level_names(values).value_counts()
    return Counter(counts[counts > 0].head(MAX_LEVELS + 1).to_dict())


def order_levels(counts: Counter[str], declared: Sequence[str] = ()) -> list[str]:
    """In the order that the source declared, as with the codes of a labelled variable; else by number or by name."""
    numbers = pd.to_numeric(pd.Series(list(counts), index=list(counts)), errors="coerce")
    levels = sorted(counts) if numbers.isna().any() else numbers.sort_values().index.tolist()
    return list(dict.fromkeys([*filter(counts.__contains__, declared), *levels]))


def _category_options(x: Any, ref: Any = None) -> dict[str, Any]:
    if isinstance(ref, list):
        raise UsageError('ref must be one level, as in ref="a".')
    return {} if ref is None else {"ref": level_name(ref)}


def _factor_options(
    x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = False, ref: Any = None
) -> dict[str, Any]:
    if logical("ordered", ordered):
        raise UsageError("R gives an ordered factor polynomial contrasts. Leave out `ordered`, or use poly(x, 2).")
    if levels is not None and not isinstance(levels, list):
        levels, ref = None, levels  # one level alone can only be the reference, as in C(x, "a")
    options = _category_options(x, ref)
    for name, values in (("levels", levels), ("labels", labels)):
        if values is not None:
            options[name] = names = [level_name(value) for value in as_list(values)]
            if len(set(names)) < len(names):
                raise UsageError(f"its {name} must differ. To join levels, use ifelse(x %in% c(...), ...).")
    return options


def _relevel_options(x: Any, ref: Any) -> dict[str, Any]:
    """A number is the level's position, as in R."""
    return {"ref": whole("ref", ref, 0, 10**9)} if isinstance(ref, float) else _category_options(x, ref)


def _learn_category(
    common: Counter[str],
    rare: Counter[str],
    declared: Sequence[str],
    ref: str | int | None = None,
    levels: list[str] | None = None,
    labels: list[str] | None = None,
) -> Learned:
    if set(common) == {"0", "1"}:
        labels, levels = labels or levels, levels and [as_stored(level) for level in levels]
        ref = as_stored(ref) if isinstance(ref, str) and not labels else ref
    if unlisted := sorted(set(common) - set(levels or common)):
        raise UsageError(f"its levels leave out {listed(unlisted)}. List them too, or take those rows out of the data.")
    found = order_levels(common, levels or declared)
    every = levels or found
    if labels and (len(labels) != len(every) or (rare and not levels)):
        raise UsageError("it needs `levels=c(...)`, and one label for each.")
    shown = dict(zip(every, labels or every, strict=True))
    if ref is not None:
        names = {place if isinstance(ref, int) else shown[level]: level for place, level in enumerate(every, 1)}
        if names.get(ref) not in found:
            choices = listed([f'"{shown[level]}"' for level in found])
            position = " A number without quotes is a level's position." * isinstance(ref, int)
            raise UsageError(f"ref must be a level that {MIN_GROUP_SIZE} or more subjects have: {choices}.{position}")
        found.insert(0, found.pop(found.index(names[ref])))
    return _join_rare(found, common, rare) | ({"labels": {level: shown[level] for level in found}} if labels else {})


def _join_rare(levels: list[str], common: Counter[str], rare: Counter[str]) -> Learned:
    """Rare levels become one, if that is large enough, or else join the commonest. So do levels that are new later.

    A rare number, such as a late wave, joins the nearest.
    """
    learned = {"levels": levels, "commonest": max(levels, key=common.__getitem__)}
    if not rare:
        return learned
    if pd.notna(pd.to_numeric(levels, errors="coerce")).all():
        return learned | {"others": NEAREST}
    if rare.total() < MIN_GROUP_SIZE or RARE in levels:
        return learned | {"others": RARE if RARE in levels else learned["commonest"]}
    return learned | {"levels": [*levels, RARE], "others": RARE}


def _category(values: Any, learned: Learned, **_: Any) -> pd.Categorical:
    names = level_names(values)
    known = names.set_categories(learned["levels"], ordered=False)
    others = known.isna() & ~names.isna()
    if learned.get("others") == NEAREST:
        numbers = pd.to_numeric(np.asarray(names[others]), errors="coerce")
        known[others] = known.categories[np.abs(numbers[:, None] - known.categories.to_numpy(float)).argmin(axis=1)]
    elif "others" in learned:
        known[others] = learned["others"]
    return known.rename_categories(learned.get("labels", {}))


def _learn_moments(extent: Extent, spread: Spread) -> Learned:
    return {"mean": extent.mean, "sd": extent.width * math.sqrt(spread.powers[2] / max(extent.count - 1, 1))}


def _scale_options(x: Any, center: Any = True, scale: Any = True) -> dict[str, Any]:
    options = {"center": center, "scale": scale}
    for name, value in options.items():
        if not isinstance(value, bool | float):
            raise UsageError(f"{name} must be TRUE, FALSE or one number.")
    return options


def _learn_scale(extent: Extent, spread: Spread, center: bool | float, scale: bool | float) -> Learned:
    """As in R, the scale is the root mean square about the centre, wherever that is."""
    moments = _learn_moments(extent, spread)
    middle = moments["mean"] if center is True else float(center)
    off_centre = (moments["mean"] - middle) * math.sqrt(extent.count / max(extent.count - 1, 1))
    unit = math.hypot(moments["sd"], off_centre) if scale is True else 1.0 if scale is False else scale
    return {"mean": middle, "sd": unit}


def _polynomial_options(x: Any, degree: Any = 1, raw: Any = False) -> dict[str, Any]:
    return {"degree": whole("degree", degree, 1, MAX_DEGREE), "raw": logical("raw", raw)}


def _learn_polynomial(extent: Extent, spread: Spread, degree: int, raw: bool) -> Learned:
    """Orthonormal over the cohort's rows, as R's `poly` is."""
    if raw:
        return {"mean": 0.0, "width": 1.0, "weights": np.eye(degree + 1).tolist()}
    moments = spread.powers[np.add.outer(np.arange(degree + 1), np.arange(degree + 1))]
    try:
        weights = np.linalg.inv(np.linalg.cholesky(moments))
    except np.linalg.LinAlgError:
        raise UsageError("it has too few distinct values. Lower the degree.") from None
    return {"mean": extent.mean, "width": extent.width, "weights": weights.tolist()}


def _polynomial(values: np.ndarray, learned: Learned, degree: int, raw: bool) -> np.ndarray:
    powers = np.vander((values - learned["mean"]) / learned["width"], degree + 1, increasing=True)
    return (powers @ np.array(learned["weights"]).T)[:, 1:]


def _learn_median(locate: splines.Locate) -> Learned:
    return {"median": locate([Fraction(1, 2)], None)[1][0]}


@dataclass(frozen=True)
class Transform:
    options: Callable[..., dict[str, Any]]
    """It has the function's own parameters, of which the first is the data."""
    needs: Literal["levels", "moments", "quantiles"]
    learn: Callable[..., Learned]
    apply: Callable[..., Any]


def _statistic(name: str, needs: Literal["moments", "quantiles"], learn: Callable[..., Learned]) -> Transform:
    return Transform(lambda x, *, na_rm=True: {}, needs, learn, lambda x, learned: np.full(len(x), learned[name]))


TRANSFORMS = {
    "C": Transform(_category_options, "levels", _learn_category, _category),
    "factor": Transform(_factor_options, "levels", _learn_category, _category),
    "as.factor": Transform(lambda x: {}, "levels", _learn_category, _category),
    "relevel": Transform(_relevel_options, "levels", _learn_category, _category),
    "mean": _statistic("mean", "moments", _learn_moments),
    "sd": _statistic("sd", "moments", _learn_moments),
    "median": _statistic("median", "quantiles", _learn_median),
    "center": Transform(lambda x: {}, "moments", _learn_moments, lambda x, learned: x - learned["mean"]),
    "scale": Transform(
        _scale_options, "moments", _learn_scale, lambda x, learned, **_: (x - learned["mean"]) / learned["sd"]
    ),
    "poly": Transform(_polynomial_options, "moments", _learn_polynomial, _polynomial),
    "bs": Transform(splines.b_spline_options, "quantiles", splines.learn_knots, splines.b_spline),
    "ns": Transform(splines.natural_spline_options, "quantiles", splines.learn_knots, splines.natural_spline),
}
