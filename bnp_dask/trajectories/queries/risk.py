"""Each subject's chance of the event within a horizon, given their visits so far."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import key_columns
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.inference.local_step import reduce_rows
from bnp_dask.trajectories.joint.frailty import Courses, Frailty
from bnp_dask.trajectories.queries.new_data import as_fitted
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_storage.errors import InputError
from bnp_storage.stores.block import Block


def risks(run: Run, blocks: Iterable[Block], horizons: Sequence[float], at: float | None) -> Iterator[pd.DataFrame]:
    """From time `at`, with later visits unseen; by default from when each subject was last known to have no event.

    A subject whose event came by then, or who had not yet entered, has no risk.
    """
    posterior = Posterior.from_tree(run.tree)
    design, joint = posterior.design, posterior.design.joint
    if joint is None or (follow_up := joint.submodels.follow_up) is None:
        raise InputError(f"A risk needs a fit with --event and --event-time, and {run.address} had none.")
    if not len(horizons) or not all(0 < horizon < np.inf for horizon in horizons):
        raise InputError("--horizon must be a length of time above 0, on the scale of the time axis.")
    frailty, time = Frailty.from_json(schema.FRAILTY.read(run.tree)), joint.submodels.time

    def of_block(block: Block) -> pd.DataFrame:
        timeline = design.recipe.timeline(block := as_fitted(block, design), time, block.error)
        subjects, recorded = joint.submodels.subjects(block, timeline), follow_up.table(timeline)
        latest = np.fmax.reduce([timeline.last, recorded["exit"], subjects.entry + follow_up.lead])
        start = latest if at is None else np.full(len(block), float(at))
        if at is not None and time:
            block = block.keep_rows(~(design.recipe.frame(block)[time] > at).to_numpy())
        courses = Courses.of(reduce_rows(design.plain.rows(block), design), design, posterior.model, subjects)
        over = (recorded["event"].to_numpy() <= start) | (start < subjects.entry)
        found = np.stack([frailty.risks(joint, courses, subjects, start, horizon) for horizon in horizons], axis=1)
        found[over] = np.nan
        rows, ahead = np.repeat(np.arange(len(block)), len(horizons)), np.tile(horizons, len(block))
        by_cause = {f"risk_{cause}": found[..., c].ravel() for c, cause in enumerate(follow_up.causes)}
        columns = {"time": start[rows], "horizon": ahead, "risk": found.sum(axis=-1).ravel()}
        columns |= by_cause if len(by_cause) > 1 else {}
        return pd.DataFrame(
            key_columns(block, rows) | columns | {"beyond_follow_up": start[rows] + ahead > follow_up.edges[-1]}
        )

    return queries.in_parallel(of_block, blocks)
