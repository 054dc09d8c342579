"""`bnp-dask fit`."""

from typing import Annotated

from cyclopts import App, Parameter

from bnp_dask.cli.help import FOR_COUNTS, FOR_VISITS
from bnp_dask.cli.shared import (
    DEFAULT_COMPUTE,
    DEFAULT_LAYOUT,
    ComputeFlags,
    JsonFlag,
    LayoutFlags,
    Switch,
    say,
    show_run,
)
from bnp_dask.models import Settings, model_for
from bnp_dask.report.drawer import drawer
from bnp_dask.settings import Compute, PatternSettings, TrajectorySettings
from bnp_storage.layout import Layout

fit = App(name="fit", help="Fit a model, and write a run folder.")
_MODEL = Parameter(name="*", group="The model")
_DEFAULT_PATTERNS = PatternSettings()


def _fit(
    settings: Settings,
    data: list[str],
    out: str,
    layout: Layout,
    compute: Compute,
    warm: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    with drawer(model_for(settings).name) as render:
        from bnp_dask import api
        from bnp_dask.engine.progress import Progress
        from bnp_dask.runs.run import REPORT, Run

        job = api.job_for(settings, Run(warm) if warm else None)
        run = api.fit(job, data[0] if len(data) == 1 else data, out, layout, compute, Progress(), overwrite, render)
    show_run(run, as_json)
    say(f"Report: {run.path(REPORT)}")


@fit.command(help_formatter=FOR_COUNTS)
def patterns(
    data: list[str],
    /,
    *,
    out: str,
    settings: Annotated[PatternSettings, _MODEL] = _DEFAULT_PATTERNS,
    layout: LayoutFlags = DEFAULT_LAYOUT,
    compute: ComputeFlags = DEFAULT_COMPUTE,
    warm: str | None = None,
    overwrite: Switch = False,
    as_json: JsonFlag = False,
) -> None:
    """Find learning patterns in children-by-tasks counts.

    Args:
        data: Table files, or a cohort.
        out: The run folder. Repeating an interrupted fit resumes it.
        warm: An earlier run to start from. Its patterns keep their ids.
        overwrite: Replace a finished run in that folder.
    """
    _fit(settings, data, out, layout, compute, warm, overwrite, as_json)


@fit.command(help_formatter=FOR_VISITS)
def trajectories(
    data: list[str],
    /,
    *,
    out: str,
    settings: Annotated[TrajectorySettings, _MODEL],
    layout: LayoutFlags = DEFAULT_LAYOUT,
    compute: ComputeFlags = DEFAULT_COMPUTE,
    warm: str | None = None,
    overwrite: Switch = False,
    as_json: JsonFlag = False,
) -> None:
    """Find classes of trajectories over repeated visits.

    Args:
        data: Table files, or a cohort.
        out: The run folder. Repeating an interrupted fit resumes it.
        warm: An earlier run to start from. Its classes keep their ids.
        overwrite: Replace a finished run in that folder.
    """
    _fit(settings, data, out, layout, compute, warm, overwrite, as_json)
