"""Formula functions that depend on the whole cohort: categories, scaling, polynomials and splines.

Each learns from summaries that add, and then means the same on every shard and on new data.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bnp_dask.engine.summary import Summary
from bnp_dask.privacy import MIN_GROUP_SIZE

Learned = dict[str, Any]
BINS = 4096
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
    histogram: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, extent: Extent) -> Self:
        powers = np.vander((values - extent.mean) / extent.width, 2 * MAX_DEGREE + 1, increasing=True)
        return cls(powers.sum(axis=0), np.bincount(extent.bins(values, BINS), minlength=BINS))

    def quantiles(self, levels: np.ndarray, extent: Extent) -> np.ndarray:
        places = np.searchsorted(np.cumsum(self.histogram), levels * extent.count)
        return extent.low + (places + 0.5) / BINS * extent.width


def level_names(values: Any) -> pd.Categorical:
    """Numbers as levels read 1, 2, 10, and not 1.0."""
    levels = pd.Categorical(values)
    return levels.rename_categories(lambda v: v if isinstance(v, str) else f"{v:.12g}")


def count_levels(values: Any) -> Counter[str]:
    counts = level_names(values).value_counts()
    return Counter(counts[counts > 0].head(MAX_LEVELS + 1).to_dict())


def order_levels(counts: Counter[str], declared: Sequence[str] = ()) -> list[str]:
    """In the order that the source declared, as with the codes of a labelled variable; else by number or by name."""
    numbers = pd.to_numeric(pd.Series(list(counts), index=list(counts)), errors="coerce")
    levels = sorted(counts) if numbers.isna().any() else numbers.sort_values().index.tolist()
    return list(dict.fromkeys([*filter(counts.__contains__, declared), *levels]))


def _learn_levels(common: Counter[str], rare: Counter[str], declared: Sequence[str], ref: Any = None) -> Learned:
    """Rare levels become one, if that is large enough, or else join the commonest. So do levels that are new later.

    A rare number, such as a late wave, joins the nearest.
    """
    levels = order_levels(common, declared)
    if ref is not None:
        levels.insert(0, levels.pop(levels.index(str(ref))))
    learned = {"levels": levels, "commonest": max(levels, key=common.__getitem__)}
    if not rare:
        return learned
    if pd.notna(pd.to_numeric(levels, errors="coerce")).all():
        return learned | {"others": NEAREST}
    if rare.total() < MIN_GROUP_SIZE or RARE in levels:
        return learned | {"others": RARE if RARE in levels else learned["commonest"]}
    return learned | {"levels": [*levels, RARE], "others": RARE}


def _category(values: Any, learned: Learned, ref: Any = None) -> pd.Categorical:
    names = level_names(values)
    known = names.set_categories(learned["levels"], ordered=False)
    others = known.isna() & ~names.isna()
    if learned.get("others") == NEAREST:
        numbers = pd.to_numeric(np.asarray(names[others]), errors="coerce")
        known[others] = known.categories[np.abs(numbers[:, None] - known.categories.to_numpy(float)).argmin(axis=1)]
    elif "others" in learned:
        known[others] = learned["others"]
    return known


def _learn_moments(extent: Extent, spread: Spread) -> Learned:
    return {"mean": extent.mean, "sd": extent.width * math.sqrt(spread.powers[2] / max(extent.count - 1, 1))}


def _learn_polynomial(extent: Extent, spread: Spread, degree: int, raw: bool) -> Learned:
    """Orthonormal over the cohort's rows, as R's `poly` is."""
    if raw:
        return {"mean": 0.0, "width": 1.0, "weights": np.eye(degree + 1).tolist()}
    moments = spread.powers[np.add.outer(np.arange(degree + 1), np.arange(degree + 1))]
    return {"mean": extent.mean, "width": extent.width, "weights": np.linalg.inv(np.linalg.cholesky(moments)).tolist()}


def _polynomial(values: np.ndarray, learned: Learned, degree: int, raw: bool) -> dict[int, np.ndarray]:
    powers = np.vander((values - learned["mean"]) / learned["width"], degree + 1, increasing=True)
    return _numbered((powers @ np.array(learned["weights"]).T)[:, 1:])


def _learn_knots(extent: Extent, spread: Spread, inner: int, knots: Sequence[float] | None, degree: int) -> Learned:
    inside = (
        spread.quantiles(np.arange(1, inner + 1) / (inner + 1), extent).tolist() if knots is None else sorted(knots)
    )
    if not np.all(np.diff([extent.low, *inside, extent.high]) > 0):
        raise ValueError("knots")
    return {"knots": [*[extent.low] * (degree + 1), *inside, *[extent.high] * (degree + 1)]}


def _splines(learned: Learned, degree: int) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(learned["knots"], np.eye(len(learned["knots"]) - degree - 1)[:, 1:], degree)


def _b_spline(values: np.ndarray, learned: Learned, degree: int, **_: Any) -> dict[int, np.ndarray]:
    return _numbered(_splines(learned, degree)(values))


def _natural_spline(values: np.ndarray, learned: Learned, **_: Any) -> dict[int, np.ndarray]:
    """Cubic between the outer knots, and straight beyond them."""
    splines, ends = _splines(learned, 3), [learned["knots"][0], learned["knots"][-1]]
    inside = np.clip(values, *ends)
    straight = splines(inside) + (values - inside)[:, None] * splines(inside, nu=1)
    return _numbered(straight @ np.linalg.qr(splines(ends, nu=2).T, mode="complete")[0][:, 2:])


def _numbered(basis: np.ndarray) -> dict[int, np.ndarray]:
    return dict(enumerate(basis.T, start=1))


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")
    return value


def _spline_options(df: int | None, knots: Sequence[float] | None, degree: int, free: int) -> dict[str, Any]:
    inner = _whole("df", free if df is None else df, free, 50) - free
    return {"inner": inner, "knots": None if knots is None else [float(k) for k in knots], "degree": degree}


@dataclass(frozen=True)
class Transform:
    options: Callable[..., dict[str, Any]]
    learn: Callable[..., Learned]
    apply: Callable[..., Any]


_CATEGORY = Transform(lambda ref=None: {"ref": ref}, _learn_levels, _category)
TRANSFORMS = {
    "C": _CATEGORY,
    "factor": _CATEGORY,
    "center": Transform(dict, _learn_moments, lambda x, learned: x - learned["mean"]),
    "scale": Transform(dict, _learn_moments, lambda x, learned: (x - learned["mean"]) / learned["sd"]),
    "poly": Transform(
        lambda degree=1, raw=False: {"degree": _whole("degree", degree, 1, MAX_DEGREE), "raw": bool(raw)},
        _learn_polynomial,
        _polynomial,
    ),
    "bs": Transform(
        lambda df=None, knots=None, degree=3: _spline_options(df, knots, _whole("degree", degree, 1, 5), degree),
        _learn_knots,
        _b_spline,
    ),
    "ns": Transform(lambda df=None, knots=None: _spline_options(df, knots, 3, 1), _learn_knots, _natural_spline),
}
