"""The first screen of a patterns report, in plain words."""

import numpy as np
import xarray as xr

from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.tables import supported_loadings
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common import marks
from bnp_dask.report.common.document import Group, Opening
from bnp_dask.report.common.names import called, labels
from bnp_dask.report.common.sketch import Stroke, thumbnail
from bnp_dask.report.patterns.charts import task_areas
from bnp_dask.report.patterns.names import descriptions
from bnp_dask.report.patterns.sections import STABLE, pattern_table, trials, unsettled
from bnp_dask.wording import counted, percent, span

MAX_BARS = 40


def _groups(tree: xr.DataTree, syllabus: Syllabus | None) -> list[Group]:
    patterns, meanings, names = pattern_table(tree), descriptions(tree, syllabus), labels(tree)
    extra = supported_loadings(tree)[task_areas(tree, syllabus).index].to_numpy()
    bars = np.maximum.reduceat(extra, np.arange(0, extra.shape[1], -(-extra.shape[1] // MAX_BARS)), axis=1)
    return [
        Group(
            names[row.component],
            f"In {percent(row.prevalence)} of children ({span(row.lower, row.upper, percent)}).",
            meanings[row.component],
            thumbnail([Stroke("bars", np.arange(len(heights)), heights, marks.BLUE)]),
            row.stability < STABLE or is_unsettled,
        )
        for row, heights, is_unsettled in zip(patterns.itertuples(), bars, unsettled(tree), strict=True)
    ]


def _sureness(tree: xr.DataTree) -> tuple[list[str], list[str]]:
    """What is in doubt, and what to do about it."""
    summary, patterns, sure, advice = schema.summary_of(tree), pattern_table(tree), [], []
    ids, moving = patterns["component"], unsettled(tree)
    if len(shaky := ids[patterns["stability"] < STABLE]):
        which = "the patterns" if len(shaky) == len(ids) > 1 else called(tree, shaky)
        sure.append(f"Under {STABLE:.0%} of {trials(summary)} found {which} again.")
        advice.append("Before you act on a pattern that is in doubt, check that it comes back with more children.")
    elif len(ids):
        least = patterns["stability"].min()
        sure.append(
            f"Each pattern came back in {'all' if least == 1 else f'{percent(least)} or more of'} {trials(summary)}."
        )
    if not summary["converged"]:
        which = "each pattern" if moving.all() else called(tree, ids[moving])
        what = f"how many children have {which}" if moving.any() else "the finer detail, below these patterns"
        sure.append(f"The fit had not settled when it stopped: separate runs of it disagree on {what}.")
        advice.append(
            "Rely on which tasks go together, and read shares as rough. A higher --max-sweeps may settle them."
        )
    if schema.HELD_OUT_CELLS.read(tree):
        held = percent(summary["diagnostics"]["coverage_90"])
        sure.append(f"Forecast ranges that should hold 90% of counts held {held} of those that were hidden.")
    return sure, advice


def opening(tree: xr.DataTree, syllabus: Syllabus | None = None) -> Opening:
    summary, (sure, advice) = schema.summary_of(tree), _sureness(tree)
    count, children = summary["n_components"], counted(summary["n_subjects"], "child")
    meaning = "A pattern is a set of tasks that take the same children longer to master."
    found = f"{counted(count, 'learning pattern')} in {children}. {meaning} A child can have several, or none."
    if not count:
        found = f"No learning pattern recurs in these {children}. {meaning} More data could still reveal one."
    cautions = [caution for caution in summary["cautions"] if not caution.startswith(schema.UNSETTLED)]
    if (absent := 1 - summary["n_observations"] / (summary["n_subjects"] * summary["n_tasks"])) >= 0.05:
        cautions.append(
            f"{percent(absent)} of the children's tasks have no count. The model assumes that this says "
            "nothing about how hard they would have been, which fails if children are kept from tasks too "
            "hard for them."
        )
    if count:
        cautions.append("A pattern describes counts. It is not a diagnosis, and it does not show a cause.")
    groups = _groups(tree, syllabus) if count else []
    return Opening(found, " ".join(sure), cautions, groups=groups, advice=" ".join(advice))
