"""One record for each model: all that the rest of the code knows of it.

A record names its model's code and does not import it, so `--help` loads no numerical library, and one model
never loads the other's. Code below the models reads only a record's facts.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from bnp_dask.settings import PatternSettings, TrajectorySettings

Settings = PatternSettings | TrajectorySettings
Part = Literal["job", "queries", "overview", "pages"]


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    settings: type[Settings]
    kind: str
    """Of the cohort that it needs."""
    exports: tuple[str, ...]
    """The kinds of table from which a study makes such a cohort."""
    noun: str
    plural: str
    """What one component is called, and several."""
    group_noun: str
    """What a subject's one group is called."""
    label_column: str
    """The column of `members.csv` that names that group."""
    exclusive: bool
    """Whether a subject belongs to exactly one component, or may have any number."""
    tables: dict[str, str]
    """Each CSV file that a run may have besides `members.csv`, without its ending, and what a row is."""
    printed: dict[str, list[str]]
    """The tables that the command prints, with their columns. A notebook shows the first."""
    code: dict[Part, str]
    """As `module:name`: its `Job`, and the modules that the protocols `Queries`, `Overview` and `Pages` describe."""

    def load(self, part: Part) -> Any:
        return resolve_name(self.code[part])


_RELATIONS = {"relations": "A variable's mean in a group", "contrasts": "Its difference between two groups"}
_RATIO = ("ratio", "ratio_lower", "ratio_upper", "p_value")

PATTERNS = Model(
    name="patterns",
    settings=PatternSettings,
    kind="counts",
    exports=("counts", "events"),
    noun="pattern",
    plural="patterns",
    group_noun="subgroup",
    label_column="subgroup",
    exclusive=False,
    tables={
        "components": "A pattern's loading on a task",
        "patterns": "A pattern",
        "subgroups": "A common combination of patterns",
        "pace": "A covariate's effect on the pace",
        **_RELATIONS,
    },
    printed={"patterns": ["component", "prevalence", "stability", "hardest_tasks"], "pace": ["term", *_RATIO]},
    code={
        "job": "bnp_dask.patterns.job:PatternJob",
        "queries": "bnp_dask.patterns.queries:",
        "overview": "bnp_dask.patterns.results.overview:",
        "pages": "bnp_dask.report.patterns.pages:",
    },
)
TRAJECTORIES = Model(
    name="trajectories",
    settings=TrajectorySettings,
    kind="visits",
    exports=("visits",),
    noun="class",
    plural="classes",
    group_noun="class",
    label_column="component",
    exclusive=True,
    tables={
        "components": "A class's coefficient for a target and term",
        "classes": "A class",
        "bands": "A band's coefficient for a target and term",
        "curves": "A class's mean of a target at a time",
        "centiles": "A centile of a class's subjects at a time",
        "effects": "A subject's own coefficients",
        "separation": "Two neighbouring classes, if their number was fixed",
        "variances": "A residual spread, or an entry of the random effects' covariance",
        "evidence": "A number of classes that was tried",
        "evidence_classes": "A class of such a number",
        "evidence_curves": "Its mean of a target at a time",
        "sites": "A class's share of a site",
        "validation": "A site that was left out",
        "membership": "A predictor's log odds of a class",
        "survival": "A class's chance of no event by a time",
        "incidence": "A class's chance of one cause by a time",
        "hazards": "A hazard ratio for a cause",
        **_RELATIONS,
    },
    printed={
        "classes": ["component", "size", "share", "lower", "upper", "average_probability", "bands", "recurrence"],
        "separation": ["component", "neighbour", "verdict", "distance", "noise_ratio"],
        "membership": ["component", "term", *_RATIO],
        "hazards": ["cause", "term", *_RATIO],
        "evidence": ["classes", "distinct", "log_evidence", "bic", "icl", "chosen"],
    },
    code={
        "job": "bnp_dask.trajectories.job:TrajectoryJob",
        "queries": "bnp_dask.trajectories.queries:",
        "overview": "bnp_dask.trajectories.results.overview:",
        "pages": "bnp_dask.report.trajectories.pages:",
    },
)
MODELS = {model.name: model for model in (PATTERNS, TRAJECTORIES)}


def model_for(settings: Settings) -> Model:
    return next(model for model in MODELS.values() if isinstance(settings, model.settings))
