"""Single subjects' visits by class. It is about people, so no report holds it."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bnp_dask.report.common import marks
from bnp_dask.report.common.canvas import INK, Chart, Panel
from bnp_dask.report.common.names import labels
from bnp_dask.report.trajectories.curves import MAX_PANELS, class_means, name_target
from bnp_dask.runs.per_subject import LABEL
from bnp_dask.runs.queries import read_as
from bnp_dask.runs.run import Run

MOST_IN_A_CLASS = 100


def individuals(run: Run, tree: xr.DataTree, time: str | None = None) -> Chart:
    (setting, grids, curves), store = class_means(tree, None, time), run.require_subjects()
    if setting.time is None:
        return Chart("There are no curves to draw without a time axis.")
    recipe, classes = setting.recipe, store.read(slice(0, store.n_subjects), (), ids=False).per_subject[LABEL]
    shuffled = np.random.default_rng(0).permutation(len(classes))
    lines, names = [], labels(tree)
    for key in run.ids:
        chosen = np.sort(shuffled[classes[shuffled] == key][:MOST_IN_A_CLASS])
        block = read_as(store.read(chosen), recipe.no_rows(), recipe.traits)
        frame = recipe.frame(block)
        visits = np.column_stack([frame[setting.time].to_numpy(float), recipe.target_values(frame)])
        lines.append([own[np.argsort(own[:, 0])] for own in np.split(visits, block.offsets[1:-1])])

    def draw(k: int, d: int, axes: Axes) -> None:
        seen = [own[:, [0, 1 + d]] for own in lines[k]]
        paths = [points[np.isfinite(points).all(axis=1)] for points in seen]
        axes.add_collection(LineCollection(paths, colors=marks.colour(k), linewidths=0.5, alpha=0.4))
        axes.plot(grids[k], curves[k][0, d], color=INK, linewidth=2)
        everyone = np.concatenate([own[:, [0, 1 + d]] for of_class in lines for own in of_class])
        axes.update_datalim(everyone[np.isfinite(everyone).all(axis=1)])
        axes.autoscale_view()
        name_target(axes, setting, recipe.targets[d], names[run.ids[k]])

    places = [(k, d) for d in range(len(recipe.targets)) for k in range(len(run.ids))][:MAX_PANELS]
    caption = f"Up to {MOST_IN_A_CLASS} subjects of each class, chosen at random, with its mean."
    return Chart(caption, [Panel(names[run.ids[k]], partial(draw, k, d)) for k, d in places])
