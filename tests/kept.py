"""A fit in which one site keeps its rows, beside the pooled one."""

from dataclasses import replace

import numpy as np
import pandas as pd
from growth import table

from bnp_dask import api
from bnp_dask.engine.loop import Home
from bnp_dask.engine.progress import Progress
from bnp_dask.engine.runner import InProcess
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.fit.pipeline import fit_cohort
from bnp_dask.settings import TrajectorySettings
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout


def assert_is_the_pooled_fit(pooled, visits, runner, folder, **flags):
    """With the west's rows kept behind this runner."""
    east, west = (sites_of(ingest("visits", rows, folder / site))[0] for site, rows in visits.groupby("site"))
    centre, kept = folder / "centre", folder / "kept"
    homes = {POOLED: Home(InProcess(), str(centre)), "west": Home(runner, str(kept))}
    job, cohort = api.job_for(TrajectorySettings(**flags)), Cohort([east, replace(west, home="west")])
    run = fit_cohort(job, cohort, homes, Layout(), 1e9, Progress(shown=False), api.render_report, None)
    assert {path.name for path in kept.glob("*.csv")} == {"members.csv", "effects.csv"}
    for name in run.tree["tables"].attrs:
        pd.testing.assert_frame_equal(pd.read_csv(centre / f"{name}.csv"), table(pooled, name))
    for name in ("members", "effects"):
        parts = [pd.read_csv(place / f"{name}.csv") for place in (centre, kept)]
        assert [np.unique(part["site"]).tolist() for part in parts] == [["east"], ["west"]]
        pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), table(pooled, name))
