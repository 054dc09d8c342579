"""Every setting of a fit, declared once: the command's flags, the study file's keys and Python's arguments.

Only the standard library is imported here, so that `--help` is quick.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bnp_storage.errors import InputError

AUTO, NONE = "auto", "none"


def as_texts(given: Any) -> tuple[str, ...]:
    """A flag's repeated values, from one, from several, or from a mapping by target."""

    def parts(value: Any) -> list[str]:
        several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return ["" if part is None else str(part) for part in several]

    if isinstance(given, Mapping):
        return tuple(f"{target}={','.join(parts(value))}" for target, value in given.items())
    return () if given is None else tuple(parts(given))


def as_repeated(flag: str, given: Any) -> tuple[str, ...]:
    """Where a column may have several values, each is a flag of its own."""
    if flag in ("where", "missing", "real") and isinstance(given, Mapping):
        return tuple(f"{column}={value}" for column, values in given.items() for value in as_texts(values))
    return as_texts(given)


def _lists(flag: str, pairs: tuple[str, ...], form: str) -> dict[str, list[str]]:
    split = [pair.partition("=") for pair in pairs]
    if wrong := [pair for pair, (target, _, rest) in zip(pairs, split, strict=True) if not (target and "," in rest)]:
        raise InputError(f"--{flag} {wrong[0]} must be TARGET={form}.")
    return {target.strip(): [part.strip() for part in rest.split(",")] for target, _, rest in split}


def _at_least(name: str, value: float | None, least: float, most: float = float("inf")) -> None:
    if value is not None and not least <= value <= most:
        allowed = f"at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise InputError(f"--{name} is {value}, but it must be {allowed}.")


def _needs(settings: object, **needs: str) -> None:
    for name, other in needs.items():
        if getattr(settings, name) and not getattr(settings, other):
            raise InputError(f"--{name} needs --{other}.".replace("_", "-"))


@dataclass(frozen=True, kw_only=True)
class PatternSettings:
    seed: int = 0
    """Seed of the random streams."""
    prior: str | None = None
    """A TOML file of priors, or an earlier run to start from."""
    chains: int = 4
    """Chains of exact sampling, which must agree for the fit to converge."""
    floor: int | None = None
    """The least count that mastery takes. By default what an event log's mastery rule, or the counts, imply."""
    likelihood: Literal["negative-binomial", "poisson"] = "negative-binomial"
    """Noise of the counts. Poisson explains any extra spread with false patterns."""
    background: bool = True
    """Beside the patterns, give each task a background rate, each child a pace and each site its own scales."""
    covariates: str | None = None
    """Subject variables that scale a child's pace, such as "age + hours"."""
    compare: tuple[str, ...] = ()
    """Subject variables to compare between the patterns and subgroups. They have no part in the fit."""
    adjust: str | None = None
    """Subject variables to hold equal in those comparisons, such as "age + sex"."""
    max_sweeps: int | None = None
    """Most sweeps of exact sampling, if the chains do not agree sooner. By default the size decides."""

    def __post_init__(self) -> None:
        _at_least("seed", self.seed, 0, 2**32 - 1)
        _at_least("chains", self.chains, 1, 64)
        _at_least("floor", self.floor, 0)
        _at_least("max-sweeps", self.max_sweeps, 120)
        if self.likelihood not in ("negative-binomial", "poisson"):
            raise InputError(f"--likelihood is {self.likelihood}. Use negative-binomial or poisson.")
        _needs(self, covariates="background", adjust="compare")


@dataclass(frozen=True, kw_only=True)
class TrajectorySettings:
    formula: str
    """Targets and predictors, such as "y1 + y2 ~ age + I(age**2)"."""
    random: str | None = AUTO
    """Terms in which each subject has an effect of their own, such as "1 + age"; none; or auto, by the evidence."""
    time: str | None = None
    """The time axis. By default a predictor that varies within subjects."""
    shared: str | None = None
    """Predictors whose coefficients are the same in every class, such as "sex"."""
    components: int | None = None
    """Fix the number of classes, whether or not they are distinct. By default the distinct ones are found."""
    residual_variance: Literal["class", "common"] = "class"
    """Whether each class has a residual variance, dispersion and share of extra zeros of its own."""
    random_variance: Literal["common", "class"] = "common"
    """Whether each class has a covariance of the random effects of its own."""
    family: tuple[str, ...] = ()
    """TARGET=NAME, or one NAME for all: gaussian, binary, poisson, negbin, zip, zinb, ordinal, censored or monotone.
    By default the column and the evidence decide."""
    bounds: tuple[str, ...] = ()
    """TARGET=LOW,HIGH: the floor and ceiling of a censored target. Either may be empty."""
    levels: tuple[str, ...] = ()
    """TARGET=A,B,C: the values of an ordinal target, from low to high."""
    binary: tuple[str, ...] = ()
    """Targets with two values to treat as binary. Those of 0/1, true/false or yes/no are recognised."""
    continuous: tuple[str, ...] = ()
    """Targets to treat as Gaussian, whatever they hold."""
    time_unit: Literal["years", "months", "weeks", "days"] = "years"
    """The unit in which a date column in a formula is counted."""
    time_origin: str | None = None
    """A date column, such as the date of birth, to count dates from. By default each subject's first visit."""
    membership: str | None = None
    """Subject variables that predict the class, such as "age + sex". They never change the number of classes."""
    weights: str | None = None
    """The column of each subject's sampling weight."""
    event: str | None = None
    """The column that says how follow-up ended: 0 or no for censored, and another value for each cause."""
    event_time: str | None = None
    """When it ended, on the scale of the time axis: a column, or a calculation such as "days / 365.25"."""
    censored: tuple[str, ...] = ()
    """The values of the event's column that mean no event, if not the usual ones."""
    entry: str | None = None
    """When each subject came under observation. By default at their first visit."""
    hazard: str | None = None
    """Subject variables that multiply the hazard in every class, such as "age + arm"."""
    compare: tuple[str, ...] = ()
    """Subject variables to compare between the classes. They have no part in the fit."""
    adjust: str | None = None
    """Subject variables to hold equal in those comparisons, such as "age + sex"."""
    alpha: float | None = None
    """The Dirichlet process's concentration. By default 1, or the prior file's."""
    seed: int = 0
    """Seed of the posterior draws and the subsamples. The search itself is deterministic."""
    prior: str | None = None
    """A TOML file of priors, or an earlier run whose classes become the prior."""

    def __post_init__(self) -> None:
        _at_least("seed", self.seed, 0, 2**32 - 1)
        _at_least("components", self.components, 1, 50)
        _at_least("alpha", self.alpha, 1e-6)
        if self.time_unit not in ("years", "months", "weeks", "days"):
            raise InputError(f"--time-unit is {self.time_unit}. Use years, months, weeks or days.")
        for name, value in (("residual-variance", self.residual_variance), ("random-variance", self.random_variance)):
            if value not in ("class", "common"):
                raise InputError(f"--{name} is {value}. Use class or common.")
        self.families([])
        _needs(self, event="event_time", adjust="compare")
        _needs(self, **dict.fromkeys(("event_time", "censored", "entry", "hazard"), "event"))

    @property
    def chooses_effects(self) -> bool:
        return self.random == AUTO

    @property
    def random_terms(self) -> str | None:
        """Those that the user has named."""
        return None if self.random in (AUTO, NONE) else self.random

    @property
    def given_bounds(self) -> dict[str, tuple[float | None, float | None]]:
        found = {}
        for target, ends in _lists("bounds", self.bounds, "LOW,HIGH").items():
            try:
                low, high = (float(end or far) for end, far in zip(ends, ("-inf", "inf"), strict=True))
            except ValueError:
                low = high = math.nan
            if not low < high or (math.isinf(low) and math.isinf(high)):
                raise InputError(f"--bounds for {target} must be a number and a higher one. One may be empty, as in 0,")
            found[target] = (None if math.isinf(low) else low, None if math.isinf(high) else high)
        return found

    @property
    def given_levels(self) -> dict[str, list[str]]:
        found = _lists("levels", self.levels, "A,B,C")
        if wrong := [target for target, levels in found.items() if len(set(levels) - {""}) < len(levels)]:
            raise InputError(f"--levels for {wrong[0]} must name each value once.")
        return found

    def families(self, targets: list[str]) -> dict[str, str]:
        """Those that the user has chosen, by target. Bounds make a target censored."""
        pairs = [(target.strip(), name.strip().lower()) for target, _, name in (p.rpartition("=") for p in self.family)]
        pairs += [(target, "gaussian") for target in self.continuous] + [(target, "binary") for target in self.binary]
        pairs += [(target, "censored") for target in self.given_bounds]
        named = dict(pairs)
        if clash := [(target, name) for target, name in pairs if name != named[target]]:
            target, name = clash[0]
            raise InputError(f"{target or 'Every target'} cannot be both {name} and {named[target]}. Choose one.")
        named = (dict.fromkeys(set(targets) - set(self.given_levels), named.pop("")) if "" in named else {}) | named
        if clash_of_levels := [t for t in self.given_levels if named.get(t, "ordinal") not in ("ordinal", "binary")]:
            raise InputError(f"--levels applies to ordinal and binary targets, and {clash_of_levels[0]} is neither.")
        return named


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where a fit runs. None of this changes its answer."""

    workers: int | None = None
    """1 is one thread in this process; more starts a local Dask cluster. By default the size decides."""
    scheduler: str | None = None
    """Address of your own Dask scheduler. Its workers must be able to read and write the run folder."""
    checkpoint_seconds: float = 30
    """Time between checkpoints."""
    performance_report: bool = False
    """Save Dask's performance report in the run folder, if the fit runs on a cluster."""

    def __post_init__(self) -> None:
        _at_least("workers", self.workers, 1)
        _at_least("checkpoint-seconds", self.checkpoint_seconds, 0)
        if self.workers and self.scheduler:
            raise InputError("Give either --workers or --scheduler, not both.")
