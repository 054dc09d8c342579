"""Everything that a run of trajectories stores, with its dimensions and meaning."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from bnp_dask.runs.schema import Attribute, Variable, axes
from bnp_dask.runs.summary import FitSummary, RunSummary

if TYPE_CHECKING:
    import xarray as xr


class DroppedRows(TypedDict):
    missing_predictor: int
    no_target: int
    by_predictor: dict[str, int]


class Diagnostics(TypedDict):
    bic: float
    icl: float
    waic: float
    waic_se: float
    entropy: float
    parameters: int


class JointFindings(TypedDict):
    effective_subjects: float
    """Kish's, under the sampling weights."""
    events: dict[str, int]
    """By cause."""
    edges: list[float]
    """Of the hazards' intervals."""


class Findings(FitSummary):
    joint: JointFindings | None
    """If the classes were refitted with weights, predictors or events. The criteria are of the visits alone."""
    n_bands: int
    time: str | None
    """The predictor that is the time axis."""
    random: dict[str, str]
    """By target, its random effects as a formula, or "none" if it has none."""
    log_evidence: float
    """What the fit maximises."""
    elbo: float | None
    """The same, where it is a lower bound."""
    log_likelihood: float
    """The marginal one at the posterior means, in the data's units."""
    alpha: float
    targets: dict[str, str]
    """Whether each is continuous, binary, count, ordinal, bounded or skewed."""
    families: dict[str, str]
    family_source: dict[str, str]
    """By target: "named", "column", "evidence" (among those that the column allows) or "kept" from an earlier run."""
    counts_as_one: dict[str, str]
    """By binary target."""
    observed: dict[str, int]
    """Each target's values."""
    dropped_rows: DroppedRows
    subjects_without_data: int
    subjects_set_aside: int
    diagnostics: Diagnostics
    searched_at: int
    """The cohort's size at its last full search."""


class TrajectorySummary(RunSummary, Findings):
    pass


def summary_of(tree: xr.DataTree) -> TrajectorySummary:
    return tree.attrs["summary"]


class StoredOutcome(TypedDict):
    name: str
    family: str
    levels: list[str]
    learned: dict[str, Any]
    """The family's other fields."""
    terms: list[str]
    random_terms: list[str]
    observed: int


class Range(TypedDict):
    mean: float
    low: float
    high: float


_DRAW, _COEFFICIENT = ("chain", "draw"), ("component", "target", "term")
_AXES = {"component": "A class's id", "target": "A target", "term": "A column of the design matrix"}

DRAW_AXES = axes("posterior", **_AXES, chain="The one chain", draw="An independent draw")
DRAW_CONTINUOUS, DRAW_DISCRETE, DRAW_EFFECT, DRAW_OTHER_EFFECT, DRAW_SHAPE = axes(
    "posterior",
    continuous="A target with normal noise",
    discrete="Any other target",
    effect="A random effect",
    effect_b="A second random effect",
    parameter="A target and one of its family's own parameters",
)
DRAWN_COEFFICIENTS = Variable("posterior", "coefficients", (*_DRAW, *_COEFFICIENT), "Coefficients")
DRAWN_SHARES = Variable("posterior", "shares", (*_DRAW, "component"), "Each class's share of subjects")
DRAWN_RESIDUAL_SD = Variable("posterior", "residual_sd", (*_DRAW, "component", "continuous"), "Residual spread")
DRAWN_EFFECTS = Variable(
    "posterior",
    "effect_covariance",
    (*_DRAW, "continuous", "effect", "effect_b"),
    "The random effects' mean covariance",
)
DRAWN_CLASS_EFFECTS = Variable(
    "posterior",
    "class_effect_covariance",
    (*_DRAW, "component", "continuous", "effect", "effect_b"),
    "The same by class, if it differs between them",
)
DRAWN_LINK_EFFECTS = Variable(
    "posterior",
    "link_effect_covariance",
    (*_DRAW, "component", "discrete", "effect", "effect_b"),
    "The random effects' covariance on the scale of the link",
)
DRAWN_SHAPES = Variable(
    "posterior", "family_parameters", (*_DRAW, "component", "parameter"), "Dispersions, extra zeros and thresholds"
)

COMPONENT_AXES = axes("components", **_AXES)
MEAN = Variable("components", "mean", _COEFFICIENT, "A coefficient's posterior mean")
SD = Variable("components", "sd", _COEFFICIENT, "Its posterior standard deviation")
SHARED = Variable("components", "shared", ("term",), "Whether all classes have one coefficient")
CONFUSION = Variable("components", "confusion", ("assigned", "component"), "Summed probabilities, by likeliest class")
CERTAINTY = Variable("components", "certainty", ("band",), "Subjects, by the probability of their likeliest class")

SUMS, RESIDUAL_BINS = axes("checks", sum="What is summed over a bin's visits", residual="The middle of a bin")
OBSERVED = Variable("checks", "observed", ("sum", "component", "target", "time"), "Targets over time, by class")
RESIDUALS = Variable("checks", "residuals", ("sum", "target", "time"), "Standardised residuals over time")
HISTOGRAM = Variable("checks", "histogram", ("target", "residual"), "Visits, by their standardised residual")
MOMENTS_SEEN = Variable("checks", "moments", ("power", "target"), "Each target's visits, total and total of squares")
FOLLOW_UP = Variable("checks", "follow_up", ("component", "end"), "The times between which a class's visits lie")
PAIRS = Variable("checks", "pairs", ("target",), "Pairs of visits within a subject")
CORRELATION = Variable("checks", "correlation", ("target",), "The mean product of their residuals")
TIME: Attribute[str | None] = Attribute("checks", "time", "The predictor on the time axis")
RANGES: Attribute[dict[str, Range]] = Attribute("checks", "predictors", "Of each numeric predictor, rounded outwards")

# One flat array holds the model, since Zarr spends longer on each array than on all these numbers.
VALUES = Variable("inner", "values", ("entry",), "The arrays that `shapes` lists, one after another")
SHAPES: Attribute[list[list[Any]]] = Attribute("inner", "shapes", "Each array's name and shape")
RECIPE: Attribute[dict[str, Any]] = Attribute("inner", "recipe", "`RECIPE_KEYS`: the formulas, and what they learned")
RECIPE_KEYS = ("formula", "random", "shared", "time_unit", "time_origin", "kinds", "learned", "constant", "traits")
JOINT: Attribute[dict[str, Any] | None] = Attribute("inner", "joint", "The submodels, and their entries by class")
FRAILTY: Attribute[dict[str, Any]] = Attribute("inner", "frailty", "The hazards that give a subject's own risk")
OUTCOMES: Attribute[list[StoredOutcome]] = Attribute("inner", "outcomes", "Each target's family and terms")


class Entry(NamedTuple):
    """An array within `VALUES`, in inner units. An outcome's has its position and a slash before its name."""

    name: str
    dims: tuple[str, ...]
    meaning: str


_K, _TERMS, _EFFECTS = ("band",), ("term", "term"), ("effect", "effect")
LOG_SHARES = Entry("log_shares", _K, "E log share")
COUNTS = Entry("counts", _K, "Expected subjects")
CLASSES = Entry("classes", _K, "The position of its class")
IS_SHARED = Entry("shared", ("term",), "1 if all classes have one coefficient")
TO_USER = Entry("to_user", _TERMS, "Takes inner coefficients to the user's")
RANDOM_TO_USER = Entry("random_to_user", _EFFECTS, "The same for the random effects")
CENTRE = Entry("centre", ("term",), "The pooled regression, in the user's units")
SCALE = Entry("scale", (), "Its residual spread")
CORRECTED = Entry("corrected_covariance", _K + _TERMS, "The coefficients', with doubt about membership")
OF_CLASSES = Entry("class_covariance", ("class", *_TERMS), "The same for the average over a class's bands")
MOMENTS = {
    "coefficients": (
        Entry("coefficient_mean", (*_K, "term"), "E w"),
        Entry("coefficient_covariance", _K + _TERMS, "The variational covariance of w"),
    ),
    "residual": (Entry("residual_precision", _K, "E λ"), Entry("residual_log_precision", _K, "E log λ")),
    "shape": (
        Entry("shape_mean", (*_K, "entry"), "A dispersion, odds of extra zeros or thresholds' gaps, as logarithms"),
        Entry("shape_covariance", (*_K, "entry", "entry"), "Their variational covariance"),
    ),
    "effects": (Entry("effect_precision", _K + _EFFECTS, "E Σ^-1"), Entry("effect_log_det", _K, "E log det Σ^-1")),
}
"""By parameter, in the order of its `Moments`' fields."""
STRENGTHS = {
    "residual": Entry("residual_shape", _K, "The shape of λ's gamma factor"),
    "effects": Entry("effect_dof", _K, "The degrees of freedom of Σ's factor; infinite if Σ is fixed"),
}
