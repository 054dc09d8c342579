"""Simulated cohorts whose structure is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bnp_dask.settings import as_texts
from bnp_storage.errors import InputError

if TYPE_CHECKING:
    from bnp_dask.trajectories.outcomes.family import Family

STRENGTH_SHAPE = 5
EXPOSURE, EXPOSURES = "exposure", (0.5, 2)
MAX_LOG_COUNT = 25


@dataclass(frozen=True)
class SimulatedPatterns:
    counts: pd.DataFrame
    loadings: pd.DataFrame
    """Tasks by patterns."""
    members: pd.DataFrame
    """Children by patterns: who has which."""
    background: np.ndarray
    """By task."""


@dataclass(frozen=True)
class SimulatedTrajectories:
    visits: pd.DataFrame
    coefficients: np.ndarray
    """(class, target, term), for 1, time and time squared, on the scale of each target's link."""
    classes: pd.Series
    formula: str
    """That of the model which made them."""


class Planted(NamedTuple):
    """A target's linear predictor is `origin` plus `unit` times a curve that is made for noise with a spread of 1."""

    family: Family
    origin: float
    unit: float
    noise: np.ndarray


def _planted(name: str) -> Planted:
    from bnp_dask.trajectories.families import FAMILIES  # It loads the kernels, which other cohorts can spare.

    if name not in FAMILIES:
        raise InputError(f"--family {name} is unknown. There are: {', '.join(FAMILIES)}.")
    kind = FAMILIES[name]
    known: dict[str, tuple[dict[str, Any], float, float]] = {
        "binary": ({"levels": ("0", "1")}, 0, 1),
        "ordinal": ({"levels": tuple("12345"), "anchor": 1}, 0.8, 1),
        "censored": ({"floor": 0, "ceiling": 60}, 15, 10),
        "monotone": ({"high": 1e4, "shifts": (0.01,), "anchor": 10, "weights": (0, 1, 0)}, 10, 4),  # a logarithm
    }
    fields, origin, unit = known.get(name, ({}, 1.6, 0.4) if kind.takes_exposure else ({}, 0, 1))
    family = kind(**fields)
    return Planted(family, origin, unit, family.typical_noise + 2 * np.log(unit) * family.has_residual)


def _names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{number:0{len(str(count))}d}" for number in range(1, count + 1)])


def _with_sites(table: pd.DataFrame, owners: np.ndarray, sites: int) -> pd.DataFrame:
    if sites > 1:
        table.insert(1, "site", pd.Categorical.from_codes(owners % sites, _names("site", sites)))
    return table


def simulate_patterns(
    subjects: int = 500,
    tasks: int = 60,
    components: int = 6,
    *,
    missing: float = 0.3,
    dispersion: float | None = 5.0,
    scale: float = 1.0,
    prevalence: list[float] | None = None,
    sites: int = 1,
    seed: int = 0,
) -> SimulatedPatterns:
    """Each pattern makes a sixth of the tasks harder. Cells are missing at random; no `dispersion` is Poisson."""
    if min(subjects, tasks, sites) < 1 or components < 0 or not 0 <= missing < 1 or scale <= 0 or (dispersion or 1) < 0:
        raise InputError("Sizes, --scale and --dispersion must be positive, and --missing from 0 to below 1.")
    rng = np.random.default_rng(seed)
    hard = rng.random((tasks, components)).argsort(axis=0) < max(3, tasks // 6)
    loadings = scale * hard * rng.uniform(5, 16, hard.shape)
    members = rng.random((subjects, components)) < (prevalence or rng.uniform(0.12, 0.4, components))
    strengths, background = (
        members * rng.gamma(STRENGTH_SHAPE, 1 / STRENGTH_SHAPE, members.shape),
        scale * rng.uniform(0.7, 2, tasks),
    )
    parts = []
    for start in range(0, subjects, step := max(1, 2**22 // tasks)):
        rates = strengths[start : start + step] @ loadings.T + background
        children, seen = np.nonzero(rng.random(rates.shape) >= missing)
        noise = rng.gamma(dispersion, 1 / dispersion, len(seen)) if dispersion else 1
        parts.append(np.array([start + children, seen, rng.poisson(rates[children, seen] * noise)], np.int32))
    children, seen, counts = np.hstack(parts)
    ids, names, numbers = _names("child", subjects), _names("task", tasks), range(1, components + 1)
    table = pd.DataFrame(
        {
            "subject": pd.Categorical.from_codes(children, ids),
            "task": pd.Categorical.from_codes(seen, names),
            "count": counts,
        }
    )
    return SimulatedPatterns(
        _with_sites(table, children, sites),
        pd.DataFrame(loadings, names, numbers),
        pd.DataFrame(members, ids, numbers),
        background,
    )


def simulate_trajectories(
    subjects: int = 500,
    visits: int = 5,
    components: int = 3,
    *,
    targets: int | None = None,
    binary: int = 0,
    family: str | Sequence[str] = (),
    exposure: bool = False,
    separation: float = 3.0,
    random_sd: float = 0.0,
    missing: float = 0.0,
    sites: int = 1,
    seed: int = 0,
) -> SimulatedTrajectories:
    """Quadratic curves over 4 years at irregular times, with a residual spread of 1.

    Normal targets are y1, y2, ... (two by default, or none beside a `family`), and `binary` ones, which have no random
    effects, b1, b2, ... Each `family` adds a target such as negbin1, whose counts `exposure` scales by a column of that
    name. Neighbouring classes are `separation` apart halfway through. `random_sd` is the spread of each subject's own
    level, and four times that of their slope.
    """
    kinds = [name.strip().lower() for name in as_texts(family)]
    planted = {f"{name}{kinds[: i + 1].count(name)}": _planted(name) for i, name in enumerate(kinds)}
    targets = 2 * (not planted) if targets is None else targets
    rng, count = np.random.default_rng(seed), targets + binary + len(planted)
    if min(subjects, visits, components, sites, count) < 1 or min(targets, binary) < 0 or not 0 <= missing < 1:
        raise InputError("Sizes must be positive, and --missing from 0 to below 1.")
    if exposure and not any(one.family.takes_exposure for one in planted.values()):
        raise InputError("--exposure applies to counts. Add one, as in --family negbin.")
    levels = (np.arange(components) - (components - 1) / 2) * separation / np.sqrt(count)
    middle = np.column_stack([levels, *(rng.permutation(levels) for _ in range(count - 1))])
    slope, bend = rng.normal(0, 0.5, middle.shape), rng.normal(0, 0.1, middle.shape)
    coefficients = np.stack([middle - 2 * slope + 4 * bend, slope - 4 * bend, bend], axis=-1)
    shares = np.linspace(2, 1, components)
    classes, owners = (
        rng.choice(components, subjects, p=shares / shares.sum()),
        np.repeat(np.arange(subjects), visits),
    )
    time = (4 * (np.tile(np.arange(visits), subjects) + rng.random(len(owners))) / visits).round(3)
    ids = _names("subject", subjects)
    table = pd.DataFrame({"subject": pd.Categorical.from_codes(owners, ids), "time": time})
    if exposure:
        table[EXPOSURE] = rng.uniform(*EXPOSURES, len(table)).round(2)
    names = [*(f"y{d + 1}" for d in range(targets)), *(f"b{d + 1}" for d in range(binary)), *planted]
    for d, name in enumerate(names):
        spread = random_sd * (d < targets or name in planted)
        own = coefficients[classes, d] + spread * rng.normal(size=(subjects, 3)) * [1, 0.25, 0]
        line = np.polynomial.polynomial.polyval(time, own[owners].T, tensor=False)
        if one := planted.get(name):
            values = _sample(one, line, np.log(np.asarray(table.get(EXPOSURE, 1.0))), rng)
            coefficients[:, d] = one.unit * coefficients[:, d] + [one.origin, 0, 0]
        else:
            values = line + rng.normal(size=len(line)) if d < targets else rng.random(len(line)) < expit(line)
        table[name] = np.where(rng.random(len(line)) < missing, np.nan, np.round(values.astype(float), 4))
    formula = " + ".join(names) + " ~ time + I(time**2)" + f" + offset(log({EXPOSURE}))" * exposure
    return SimulatedTrajectories(_with_sites(table, owners, sites), coefficients, pd.Series(classes + 1, ids), formula)


def _sample(planted: Planted, line: np.ndarray, offset: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    family, linear = planted.family, planted.origin + planted.unit * line
    if family.takes_exposure and linear.max() > MAX_LOG_COUNT:
        raise InputError("The counts would be too large. Lower --separation, --components or --random-sd.")
    return family.sample(linear + family.takes_exposure * offset, planted.noise, rng)
