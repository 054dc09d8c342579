"""Each pattern in words: by its area of the syllabus if it keeps to one or two, and else by its hardest tasks."""

from collections import Counter

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.patterns.results.tables import supported_loadings
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.wording import counted, joined, short, whole
from bnp_storage.tables.tasks import WITHIN

MOSTLY = 0.8
"""Of a pattern's extra learn units."""


def _areas(tasks: pd.Index, syllabus: Syllabus | None) -> pd.Series:
    """A task's program stands in for an area."""
    listed = syllabus.areas if syllabus else {}
    return pd.Series([listed.get(task) or task.partition(WITHIN)[0] * (WITHIN in task) for task in tasks], tasks)


def _main_areas(extra: pd.Series, areas: pd.Series) -> list[str]:
    shares = extra.groupby(areas).sum().drop("", errors="ignore").nlargest(2).cumsum() / max(extra.sum(), 1e-9)
    return list(shares.index[: 1 + np.argmax(shares >= MOSTLY)]) if (shares >= MOSTLY).any() else []


def names(tree: xr.DataTree, syllabus: Syllabus | None) -> dict[int, str]:
    loadings, found = supported_loadings(tree), {}
    areas = _areas(loadings.columns, syllabus)
    main = {key: joined(short(area, 24) for area in _main_areas(extra, areas)) for key, extra in loadings.iterrows()}
    for key, extra in loadings.iterrows():
        others = int((extra > 0).sum()) - 1
        by_task = short(str(extra.idxmax()), 32) + f" and {others} more" * (others > 0)
        found[int(key)] = main[key] if main[key] and Counter(main.values())[main[key]] == 1 else by_task
    return found


def descriptions(tree: xr.DataTree, syllabus: Syllabus | None) -> dict[int, str]:
    loadings, found = supported_loadings(tree), {}
    areas = _areas(loadings.columns, syllabus)
    for key, extra in loadings.iterrows():
        own, main = extra[extra > 0], _main_areas(extra, areas)
        inside, whole_area = int(areas[own.index].isin(main).sum()), int(areas.isin(main).sum())
        if main:
            tasks = f"{'all' if inside == whole_area else f'{inside} of'} {'the ' * (inside < whole_area)}"
            tasks += f"{counted(whole_area, 'task')} of {joined(main)}"
            tasks += f", and {counted(len(own) - inside, 'other')}" if len(own) > inside else ", and no other"
        else:
            hardest = [f"“{short(task, 40)}”" for task in own.nlargest(3).index]
            tasks = f"{counted(len(own), 'task')}, above all {joined(hardest)}" if len(own) > 3 else joined(hardest)
        found[int(key)] = f"About {whole(own.mean())} extra learn units on {tasks}." if len(own) else ""
    return found
