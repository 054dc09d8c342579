"""Every figure by its name, for the command and for the estimators. Matplotlib is loaded only when one is drawn."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from bnp_dask.models import PATTERNS, TRAJECTORIES
from bnp_dask.runs import outputs
from bnp_dask.runs.run import Run
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.labels import listed

if TYPE_CHECKING:
    from bnp_dask.report.common.canvas import Chart
    from bnp_dask.report.common.pages import Reading

INDIVIDUALS = "individuals"
_COMMON = {"sites": "common.sites:site_shares", "relations": "common.relations:relation_chart"}
FIGURES = {
    PATTERNS.name: _COMMON
    | {
        "tasks": "patterns.charts:heat_map syllabus",
        "missing": "patterns.charts:missing syllabus",
        **{name: f"patterns.charts:{name}" for name in ("prevalence", "pace", "subgroups", "calibration", "traces")},
    },
    TRAJECTORIES.name: _COMMON
    | {
        "curves": "trajectories.curves:class_curves at time",
        "centiles": "trajectories.continuum:centiles at time",
        "bands": "trajectories.continuum:band_curves at time",
        "membership": "trajectories.joint:odds_chart",
        "survival": "trajectories.joint:survival_chart",
        "hazards": "trajectories.joint:hazard_chart",
        "evidence": "trajectories.evidence:criteria_chart",
        "evidence-curves": "trajectories.evidence:curves_by_count",
        "classification": "trajectories.charts:classification",
        "residuals": "trajectories.charts:residuals",
        INDIVIDUALS: "trajectories.individuals:individuals time",
    },
}
"""Each one's function, and the fields of `Reading` that it takes."""


def chart_of(run: Run, name: str, reading: Reading) -> Chart:
    from bnp_dask.report.page import tree_of

    if name not in FIGURES[run.model]:
        raise InputError(f"There is no figure '{name}'. A run of {run.model} has: {listed(FIGURES[run.model])}.")
    function, *options = FIGURES[run.model][name].split()
    given = [run] * (name == INDIVIDUALS) + [tree_of(run, reading), *(getattr(reading, one) for one in options)]
    return resolve_name(f"bnp_dask.report.{function}")(*given)


def write_figure(run: Run, name: str, out: files.Address, reading: Reading) -> None:
    outputs.check_output(out, reading.source)
    if not (chart := chart_of(run, name, reading)).panels:
        raise InputError(chart.caption)
    image = chart.image(out)
    if name == INDIVIDUALS:
        outputs.note_output(out, [run])
    files.write_bytes(out, image)
