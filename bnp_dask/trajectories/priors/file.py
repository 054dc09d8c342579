"""The keys of a prior file."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from bnp_dask.toml import Positive, Table

Number = Annotated[float, Field(allow_inf_nan=False)]


class Normal(Table):
    """`{mean = 1, sd = 0.5}`, or `{fixed = 0}`."""

    mean: Number
    sd: Annotated[float, Field(ge=0, allow_inf_nan=False)]

    @model_validator(mode="before")
    @classmethod
    def _fixed(cls, given: Any) -> Any:
        return {"mean": given["fixed"], "sd": 0} if isinstance(given, dict) and list(given) == ["fixed"] else given


class Residual(Table):
    """A guess at the residual standard deviation, worth this many visits."""

    sd: Positive
    weight: Positive = 2


class Effects(Table):
    """A guess at the random effects' covariance, worth this many subjects, or its fixed value."""

    covariance: list[list[Number]]
    weight: Positive = 2
    fixed: bool = False


class ClassTarget(Table):
    terms: dict[str, Normal] = Field(default_factory=dict)
    residual: Residual | None = None
    log_dispersion: Normal | None = None
    log_odds_of_zero: Normal | None = None

    @property
    def shapes(self) -> dict[str, Normal]:
        return {name: given for name, given in self if isinstance(given, Normal)}


class Target(ClassTarget):
    random: Effects | None = None


class PriorFile(Table):
    alpha: Positive = 1.0
    targets: dict[str, Target] = Field(default_factory=dict)
    classes: dict[int, dict[str, ClassTarget]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _numbered_from_one(self) -> PriorFile:
        if sorted(self.classes) != list(range(1, len(self.classes) + 1)):
            raise ValueError("classes must be numbered 1, 2, 3 and so on, with no gap")
        return self
