"""A site that keeps its rows has a runner and a folder of its own. `flows/test_flow.py` has real clusters."""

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


def test_classes_of_several_bands_are_the_pooled_ones_and_own_coefficients_stay(lopsided, banded, tmp_path):
    east, west = (
        sites_of(ingest("visits", rows, tmp_path / site))[0] for site, rows in lopsided.visits.groupby("site")
    )
    centre, kept = tmp_path / "centre", tmp_path / "kept"
    homes = {POOLED: Home(InProcess(), str(centre)), "west": Home(InProcess(), str(kept))}
    job, cohort = api.job_for(TrajectorySettings(formula="y ~ time")), Cohort([east, replace(west, home="west")])
    run = fit_cohort(job, cohort, homes, Layout(), 1e9, Progress(shown=False), api.render_report)
    assert {path.name for path in kept.glob("*.csv")} == {"members.csv", "effects.csv"}
    for name in run.tree["tables"].attrs:
        pd.testing.assert_frame_equal(pd.read_csv(centre / f"{name}.csv"), table(banded, name))
    for name in ("members", "effects"):
        parts = [pd.read_csv(folder / f"{name}.csv") for folder in (centre, kept)]
        assert [np.unique(part["site"]).tolist() for part in parts] == [["east"], ["west"]]
        pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), table(banded, name))
