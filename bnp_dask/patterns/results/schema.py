"""Everything that a run of patterns stores, with its dimensions and meaning."""

from typing import TYPE_CHECKING, Any, TypedDict

from bnp_dask.runs.schema import Attribute, Variable, axes
from bnp_dask.runs.summary import FitSummary, RunSummary

if TYPE_CHECKING:
    import xarray as xr


class DiagnosticsSummary(TypedDict):
    r_hat: float
    """The worst, over the log density and the reported patterns."""
    ess: float
    """The least."""
    covers: str
    """The chains and children that those two refer to, in words."""
    inherited: bool
    """Whether they are an earlier fit's."""
    sweeps: int
    halves: int
    """The searches of random halves of the children, which `stability` is a share of. 0 if it is one of draws."""
    patterns_in_a_draw: float
    """The median, with those that are not reported."""
    stability: list[float]
    log_density: float
    """Per held-out count."""
    coverage_90: float


class Hyperprior(TypedDict):
    median: float
    spread: float


class Findings(FitSummary):
    diagnostics: DiagnosticsSummary
    rare_tasks: int
    """Left out, since too few children have them."""
    priors: dict[str, Hyperprior]
    n_tasks: int
    floor: int
    chains_ran_at: int
    """The cohort's size when several chains last ran on it."""


class PatternSummary(RunSummary, Findings):
    pass


def summary_of(tree: xr.DataTree) -> PatternSummary:
    return tree.attrs["summary"]


_DRAW, _LOADING, _PATTERN = ("chain", "draw"), ("component", "task"), ("component",)
_AXES = {"component": "A pattern's id", "task": "A task"}

# The reported patterns' draws, as ArviZ reads them. A pattern that a draw lacks is 0 there.
DRAWN_IDS, DRAWN_TASKS, CHAIN, DRAW = axes("posterior", **_AXES, chain="A chain", draw="A stored draw")
DRAWN_PREVALENCE = Variable("posterior", "prevalence", (*_DRAW, "component"), "The share of children with a pattern")
DRAWN_LOADINGS = Variable("posterior", "loadings", (*_DRAW, "task", "component"), "Extra learn units, w")
DRAWN_BACKGROUND = Variable("posterior", "background", (*_DRAW, "task"), "The rate that everyone has, b")
DRAWN_DISPERSION = Variable("posterior", "dispersion", (*_DRAW, "task"), "The shape of the noise, r")
DRAWN_STRUGGLE = Variable("posterior", "struggle", (*_DRAW, "task"), "The odds of a struggle")
DRAWN_HYPERPARAMETERS = {
    name: Variable("posterior", name, _DRAW, meaning)
    for name, meaning in {
        "concentration": "The Indian buffet's concentration",
        "loading_shape": "The gamma shape of the loadings",
        "loading_mean": "Their mean, over tasks",
        "task_shape": "The gamma shape of the reciprocals of the tasks' mean loadings",
        "background_shape": "The gamma shape of the background",
        "background_mean": "Its mean",
        "strength_shape": "The gamma shape of the strengths",
        "level_shape": "The precision of the children's log paces",
        "dispersion_median": "The median of the dispersions",
        "dispersion_spread": "The standard deviation of their logarithms",
        "struggle_median": "The median of the odds of a struggle",
        "struggle_spread": "The standard deviation of their logarithms",
        "site_shape": "The precision of the sites' log paces",
        "site_task_shape": "The gamma shape of the sites' scales for each task",
    }.items()
}
OF_THE_NOISE = (
    DRAWN_DISPERSION,
    DRAWN_STRUGGLE,
    *(field for name, field in DRAWN_HYPERPARAMETERS.items() if name.startswith(("dispersion", "struggle"))),
)
"""Absent under the Poisson likelihood."""

# Whole draws, chain after chain, for forecasts. Column 0 is the background, and a column with no users is padding.
LOADINGS = Variable("draws", "loadings", ("sample", "task", "column"), "The background, and every pattern's loadings")
PREVALENCE = Variable("draws", "prevalence", ("sample", "column"), "The probability that a child has the column")
USERS = Variable("draws", "users", ("sample", "column"), "The children who have it")
LABELS = Variable("draws", "labels", ("sample", "column"), "Follows a pattern along its chain")
DISPERSION = Variable("draws", "dispersion", ("sample", "task"), "The shape of the noise")
TASK_RATES = Variable("draws", "task_rates", ("sample", "task"), "The reciprocal of a task's mean loading")
HYPER = Variable("draws", "hyper", ("sample", "name"), "The hyperparameters")
STRUGGLE = Variable("draws", "struggle", ("sample", "task"), "The odds of a struggle")
SITE_PACES = Variable("draws", "site_paces", ("sample", "site"), "The median pace of a site's children")
PACE_SLOPES = Variable("draws", "pace_slopes", ("sample", "covariate"), "On the covariates' inner columns")
SITE_SCALES = Variable("draws", "site_scales", ("sample", "site", "task"), "A site's own scale for a task")
COLUMNS = Variable("draws", "columns", ("sample", "reported"), "A reported pattern's column, or -1")
TASKS: Attribute[list[str]] = Attribute("draws", "tasks", "The fitted tasks' names")
FLOOR: Attribute[int] = Attribute("draws", "floor", "Taken from every count")
STATED_FLOOR: Attribute[int] = Attribute("draws", "stated_floor", "A finished count below it is an error")
SITE_NAMES: Attribute[list[str]] = Attribute("draws", "sites", "The labels of `site`")
SITE_SIZES: Attribute[list[int]] = Attribute("draws", "site_sizes", "Their children")
COVARIATES: Attribute[dict[str, Any]] = Attribute("draws", "covariates", "The fields of `Covariates`")
PACED: Attribute[bool] = Attribute("draws", "paced", "Whether a child's level scales their patterns too")
POISSON: Attribute[bool] = Attribute("draws", "poisson", "Whether the likelihood is Poisson")
N_CHAINS: Attribute[int] = Attribute("draws", "chains", "How many chains share the samples")
HYPER_NAMES: Attribute[list[str]] = Attribute("draws", "names", "The labels of `HYPER`")

# The factor analysis of the log counts, if forecasts take it in.
FACTOR_UNITS = Variable("factors", "units", ("site", "task"), "What a count is divided by. The last site is any other")
FACTOR_LOADINGS = Variable("factors", "loadings", ("task", "factor"), "The mean, and then each factor's slope")
FACTOR_NOISE = Variable("factors", "noise", ("task",), "The variance that is left")
FACTOR_SLOPES = Variable("factors", "pace_slopes", ("covariate",), "What the covariates add to a log unit")
OF_THE_FACTORS = (FACTOR_UNITS, FACTOR_LOADINGS, FACTOR_NOISE, FACTOR_SLOPES)

IDS, TASK_AXIS = axes("components", **_AXES)
MEAN = Variable("components", "mean", _LOADING, "A loading's posterior mean")
LOWER = Variable("components", "lower", _LOADING, "The bottom of its 95% interval")
UPPER = Variable("components", "upper", _LOADING, "The top of its 95% interval")
PREVALENCE_MEAN = Variable("components", "prevalence_mean", _PATTERN, "A prevalence's posterior mean")
PREVALENCE_LOWER = Variable("components", "prevalence_lower", _PATTERN, "The bottom of its 95% interval")
PREVALENCE_UPPER = Variable("components", "prevalence_upper", _PATTERN, "The top of its 95% interval")
STABILITY = Variable("components", "stability", _PATTERN, "The share of halves of the children that show the pattern")
R_HAT = Variable("components", "r_hat", _PATTERN, "The worse of its prevalence's and its total loading's")
ESS = Variable("components", "ess", _PATTERN, "The lesser of their effective sample sizes")
SPREAD = Variable(
    "components", "spread", ("estimate", "component"), "Of each loading and the prevalence, times √children"
)
FINISHED = Variable("components", "finished", ("task", "group"), "Children who finished it: all, then by pattern")
BACKGROUND = Variable("components", "background", ("task",), "The background's posterior mean")

LOG_DENSITY_TRACE = Variable("chains", "log_density", _DRAW, "The log density per count")
PATTERNS_TRACE = Variable("chains", "patterns", _DRAW, "The number of patterns")
CHAIN_SUBJECTS: Attribute[int] = Attribute("chains", "n_subjects", "The children that the chains ran on")
SWEEPS: Attribute[int] = Attribute("chains", "sweeps", "Exact sweeps of each chain")
OVERALL: Attribute[list[float]] = Attribute("chains", "overall", "The log density's R-hat and effective sample size")

(SUBGROUP_IDS,) = axes("subgroups", subgroup="A subgroup's id")
SUBGROUP_NAMES: Attribute[dict[str, int]] = Attribute("subgroups", "names", "The id of every subgroup so far")
COMBINATIONS = Variable("subgroups", "combinations", ("subgroup", "component"), "Whether a subgroup has a pattern")
SUBGROUP_SIZES = Variable("subgroups", "size", ("subgroup",), "Its children")
EXACT_SIZES = Variable("subgroups", "exact", ("subgroup",), "Those with exactly its patterns")

(SITES,) = axes("sites", site="A site with enough children to show")
SITE_SHARES = Variable("sites", "shares", ("site", "component"), "The share of its children with a pattern")

(COUNTED_SITES,) = axes("tasks", site="A site, or the smallest ones together")
OBSERVED = Variable("tasks", "observed", ("site", "task"), "Children with a count")
IN_PROGRESS = Variable("tasks", "in_progress", ("site", "task"), "Those whose task is unfinished")
SUBJECTS = Variable("tasks", "subjects", ("site",), "All children")

(COVERAGES,) = axes("checks", coverage="An interval's stated coverage")
COVERED = Variable("checks", "covered", ("coverage",), "The share of held-out counts inside it")
BINS = Variable("checks", "bins", ("sum", "band"), "Cells, and the sums of their forecasts, counts and squared counts")
HELD_OUT_CELLS: Attribute[int] = Attribute("checks", "cells", "How many counts were held out")
HELD_OUT_LOG_DENSITY: Attribute[float] = Attribute("checks", "log_density", "Their mean log density")


UNSETTLED = "The chains do not fully agree"
"""Begins a caution that the report gives in plainer words."""
